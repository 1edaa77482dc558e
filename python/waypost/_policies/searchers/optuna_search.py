"""The searcher that drives an Optuna study."""

import contextlib
import math
import random
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

from waypost._policies.searchers import optuna_space
from waypost._policies.searchers.base import EvaluatedPoint, Searcher
from waypost._space import points as given_points
from waypost._space.codec import stable_repr
from waypost._space.templates import closed, opened_like, opened_space
from waypost._util import checks, goal, metric_values, user_warnings
from waypost._util.errors import UsageError, WaypostError
from waypost._util.scalars import plain_scalar

_TRIAL_KEY = "waypost_trial"
_POINT_KEY = "waypost_point"


class OptunaSearch(Searcher):
    """Searches param_space, or `space`: a dict of Optuna's or our distributions, or a function.

    That function gets an Optuna trial to call `suggest_` on, and may return further values. Lists
    for `metric` and `mode` make it a search with several objectives. `evaluated_rewards` are the
    known scores of `points_to_evaluate`, which then do not run.
    """

    _understood_tools = ("Optuna",)
    # The points that wait for the study, since a Tuner may bring the space and the mode.
    _evaluated: tuple[EvaluatedPoint, ...] = ()
    _is_reseeded = False

    def __init__(
        self,
        space: Any = None,
        metric: str | list[str] | None = None,
        mode: str | list[str] | None = None,
        points_to_evaluate: list[dict[str, Any]] | None = None,
        sampler: Any = None,
        study_name: str | None = None,
        storage: Any = None,
        seed: int | None = None,
        evaluated_rewards: list[Any] | None = None,
    ) -> None:
        super().__init__(metric, mode)
        checks.instance(
            "sampler", sampler, _optuna().samplers.BaseSampler, "one of optuna.samplers"
        )
        if not (space is None or isinstance(space, Mapping) or callable(space)):
            raise UsageError(
                f"space must be a dict or a function of an Optuna trial, not {space!r}."
            )
        if sampler is not None and seed is not None:
            message = "OptunaSearch ignores seed= when it has a sampler. Seed that sampler instead."
            user_warnings.warn_of_input("searcher", message, "seed")
        space = opened_space(space) if isinstance(space, Mapping) else space
        self._space, self._has_own_space = space or None, bool(space)
        self._is_exhausted = False
        self._points = checks.points(points_to_evaluate)
        self._rewards = list(evaluated_rewards or [])
        if self._rewards and len(self._rewards) != len(self._points):
            raise UsageError("evaluated_rewards needs one score for each of points_to_evaluate.")
        self._sampler, self._seed = sampler, plain_scalar(seed)
        self._study_name, self._storage = study_name or "optuna", storage
        self._study: Any = None
        self._live: dict[str, Any] = {}
        self._stored: dict[str, Any] = {}  # The trials that an earlier run stored.
        self._expected: dict[str, Any] | None = None
        self._replays_alike = True

    @property
    def _ot_study(self) -> Any:
        """The Optuna study, under the name that Ray Tune scripts use."""
        if self._study is None:
            self._open_study()
        return self._study

    def set_search_properties(
        self, metric: Any, mode: Any, config: dict[str, Any], **spec: Any
    ) -> bool:
        self._metric, self._mode = self._metric or metric, self._mode or mode
        self._constraints = tuple(goal.checked_constraints(spec.get("constraints")))
        if self._constraints and not hasattr(_optuna().Trial, "set_constraint"):
            raise UsageError("Constraints need Optuna 5. Run: pip install --upgrade optuna")
        if self._has_own_space:
            return False
        config = opened_space(config)
        self._space = config if optuna_space.varies(config) else None
        return True

    def suggest(self, trial_id: str) -> dict[str, Any] | str:
        if self._is_exhausted and self._expected is None:
            return Searcher.FINISHED
        study, expected, key = self._ot_study, self._expected, f"{self._experiment_id}/{trial_id}"
        if stored := self._stored.pop(key, None):
            self._live[trial_id] = stored
            return self._closed(self._draw(_optuna().trial.FixedTrial(stored.params)))
        if expected is not None and not self._replays_alike:
            study.enqueue_trial(self._parameters_of(expected))
        self._seed_next_trial()
        trial = study.ask()
        config = self._draw(trial)
        if expected is not None and self._replays_alike and not self._agrees(config, expected):
            self._replays_alike = False
            study.tell(trial, state=_optuna().trial.TrialState.FAIL)
            study.sampler.reseed_rng()  # Its next draws may be those of the recorded trials.
            return self.suggest(trial_id)
        trial.set_user_attr(_TRIAL_KEY, key)
        self._live[trial_id] = trial
        return self._closed(config)

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        trial, values = self._live.get(trial_id), self._values(result)
        if isinstance(trial, _optuna().Trial) and values and len(values) == 1:
            with _without_warnings():  # A trial may report one step twice.
                trial.report(values[0], result.get("training_iteration", 0))

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if (trial := self._live.pop(trial_id, None)) is None:
            return
        states, values = _optuna().trial.TrialState, None if error else self._values(result or {})
        state = None if values else states.FAIL if error else states.PRUNED
        with _without_warnings():  # With NaN, Optuna fails the trial by itself.
            if values and self._constraints:
                self._set_constraints(trial, result or {})
            try:
                self._study.tell(trial.number, values, state, skip_if_finished=True)
            except RuntimeError as stop:
                # This is how a grid sampler says that it has no more points.
                if "Study.stop" not in str(stop):
                    raise
                self._is_exhausted = True

    def _set_constraints(self, trial: Any, result: dict[str, Any]) -> None:
        if not isinstance(trial, _optuna().Trial):  # An earlier run stored it.
            if trial.state.is_finished():
                return
            trial = _optuna().Trial(self._study, trial._trial_id)
        for name, excess in self._excesses(result).items():
            trial.set_constraint(name, excess)

    def _excesses(self, result: Mapping[str, Any]) -> dict[str, float]:
        bounds = [
            f"{name} {sign} {bound}"
            for name, low, high in self._constraints
            for sign, bound in ((">=", low), ("<=", high))
            if bound is not None
        ]
        return dict(zip(bounds, goal.violations(list(self._constraints), result), strict=True))

    def _add_evaluated(self, point: EvaluatedPoint) -> None:
        if self._study is None:
            self._evaluated += (point,)
        else:
            self._add_trial(point, {})

    def _add_trial(self, point: EvaluatedPoint, attributes: dict[str, str]) -> None:
        parameters, value, error, pruned, steps = point
        trials = _optuna().trial
        reported = value if isinstance(value, Mapping) else {}
        value = self._values(value) if isinstance(value, Mapping) else value
        values = list(value) if isinstance(value, list | tuple) else [value]
        try:
            self._draw(fixed := trials.FixedTrial(self._parameters_of(parameters)))
            trial = trials.create_trial(
                state=trials.TrialState["FAIL" if error else "PRUNED" if pruned else "COMPLETE"],
                values=None if error else values,
                params=fixed.params,
                distributions=fixed.distributions,
                intermediate_values=dict(enumerate(steps)),
                user_attrs=attributes,
                **({"constraints": self._excesses(reported)} if self._constraints else {}),
            )
        except ValueError as cause:
            raise UsageError(
                f"Optuna cannot take the evaluated point {parameters!r:.200}: {cause} Give it a "
                "value within the space for each parameter, or leave it out."
            ) from None
        self._study.add_trial(trial)

    def _open_study(self) -> None:
        if self._space is None:
            raise UsageError(
                "OptunaSearch has nothing to search. Give it, or param_space, a distribution."
            )
        if not self._mode:
            raise UsageError(
                "OptunaSearch needs a metric and a mode. Pass them to it or to TuneConfig."
            )
        modes = self._mode if isinstance(self._mode, list) else [self._mode]
        if len(modes) != len(self._metric_names()):
            raise UsageError("OptunaSearch needs one mode for each metric.")
        optuna = _optuna()
        directions = [f"{mode}imize" for mode in modes]
        study = optuna.create_study(
            storage=self._storage,
            sampler=self._sampler or self._default_sampler(0),
            pruner=optuna.pruners.NopPruner(),
            study_name=self._study_name,
            directions=directions,
            load_if_exists=True,
        )
        if (stored := [each.name.lower() for each in study.directions]) != directions:
            raise UsageError(
                f"The study '{self._study_name}' in that storage is set to {', '.join(stored)}, "
                f"and this search to {', '.join(directions)}. Give another study_name."
            )
        self._study = study
        self._find_stored_trials()
        try:
            if not self._stored:
                self._add_points()
        except UsageError:
            self._study = None  # Another attempt must not go on without the points.
            raise

    def _find_stored_trials(self) -> None:
        ours = f"{self._experiment_id}/"
        self._stored = {
            key: trial
            for trial in self._study.get_trials(deepcopy=False)
            if self._experiment_id
            and (key := trial.user_attrs.get(_TRIAL_KEY, "")).startswith(ours)
        }

    def _add_points(self) -> None:
        """Give the study the user's points, except those that a run which was killed has given."""
        if isinstance(self._space, dict):
            given_points.warn_of_unknown_keys(self._points, self._space)
        added = {each.user_attrs.get(_POINT_KEY) for each in self._study.get_trials(deepcopy=False)}
        rewarded = zip(self._points, self._rewards, strict=False)
        scored = [*self._evaluated, *(EvaluatedPoint(*each) for each in rewarded)]
        points: list[Any] = [*scored, *self._points[len(self._rewards) :]]
        for index, point in enumerate(points):
            attributes = {_POINT_KEY: f"{self._experiment_id}/{index}"}
            if self._experiment_id and attributes[_POINT_KEY] in added:
                continue
            if index < len(scored):
                self._add_trial(point, attributes)
            else:
                self._study.enqueue_trial(self._parameters_of(point), attributes)

    def _default_sampler(self, drawn: int) -> Any:
        seed = self._experiment_seed if self._seed is None else self._seed
        if seed is not None and drawn:
            seed = random.Random(f"{seed}/{drawn}").getrandbits(32)
        return _optuna().samplers.TPESampler(seed=seed and seed % 2**32)

    def _seed_next_trial(self) -> None:
        """A storage holds no random state, so keep the sampler from drawing its trials again."""
        if self._storage is None or self._is_reseeded:
            return
        trials = self._study.get_trials(deepcopy=False)
        drawn = sum(_TRIAL_KEY in trial.user_attrs for trial in trials)
        if self._sampler is None:
            # With a seed for each trial, a resumed search draws as an unbroken one does.
            self._study.sampler = self._default_sampler(drawn)
            return
        self._is_reseeded = True
        if drawn:
            self._sampler.reseed_rng()

    def _closed(self, config: dict[str, Any]) -> dict[str, Any]:
        return config if callable(self._space) else dict(closed(config))

    def _draw(self, trial: Any) -> dict[str, Any]:
        if not callable(self._space):
            return dict(optuna_space.draw(self._space, trial))
        further = self._space(trial)
        if not (further is None or isinstance(further, Mapping)):
            raise UsageError(f"The space function must return a dict or None, not {further!r}.")
        config: dict[str, Any] = {}
        for name, value in {**trial.params, **(further or {})}.items():
            *parents, key = name.split("/")
            place = config
            for parent in parents:
                place = place.setdefault(parent, {})
            place[key] = value
        return config

    def _parameters_of(self, config: dict[str, Any]) -> dict[str, Any]:
        if callable(self._space):
            return metric_values.flatten(config)
        by_path = {key: value for key, value in config.items() if "/" in str(key)}
        return by_path | optuna_space.parameters_of(self._space, opened_like(config, self._space))

    def _agrees(self, config: dict[str, Any], expected: dict[str, Any]) -> bool:
        drawn, wanted = self._parameters_of(config), self._parameters_of(expected)
        return all(_is_same(drawn[name], wanted.get(name)) for name in drawn)

    def _metric_names(self) -> list[str]:
        return self._metric if isinstance(self._metric, list) else [self._metric or "_metric"]

    def _values(self, result: Mapping[str, Any]) -> list[Any] | None:
        values = [metric_values.find(result, name) for name in self._metric_names()]
        return (
            None if any(each is metric_values.ABSENT or each is None for each in values) else values
        )

    def _expect(self, config: dict[str, Any] | None) -> None:
        self._expected = config

    def _join(self, experiment_id: str, seed: int) -> None:
        super()._join(experiment_id, seed)
        if self._study is not None:
            self._find_stored_trials()

    def _points_to_run(self) -> int:
        return len(self._points) - len(self._rewards)


def _is_same(first: Any, second: Any) -> bool:
    if isinstance(first, float) and isinstance(second, float):
        # Release 0.1 recorded Optuna's multiples of q with their binary noise.
        return math.isclose(first, second, rel_tol=1e-14, abs_tol=1e-15)
    return stable_repr(first) == stable_repr(second)


def _optuna() -> Any:
    try:
        import optuna
    except ImportError:
        raise WaypostError("OptunaSearch needs Optuna. Run: pip install optuna") from None
    return optuna


@contextlib.contextmanager
def _without_warnings() -> Iterator[None]:
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", UserWarning)
        yield
