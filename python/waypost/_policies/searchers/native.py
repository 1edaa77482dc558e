"""The searchers that run inside the engine. Outside a Tuner they drive the same samplers."""

import math
import os
import random
from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any, ClassVar, NamedTuple, cast

from waypost import _core
from waypost._core import Tagged
from waypost._policies.searchers.base import EngineSearcher, EvaluatedPoint
from waypost._space import points as given_points
from waypost._space.codec import check_size, encode_space, locate, tags_in
from waypost._space.parameters import map_members, members_of
from waypost._space.templates import closed, opened_space
from waypost._util import checks, goal, log, metric_values, user_warnings
from waypost._util.classes import built_in, is_built_in
from waypost._util.errors import UsageError

# The values that a preset point leaves open use draws from this index, apart from the search's own.
_FIRST_PRESET_DRAW = 2**32


class NativeSearcher(EngineSearcher):
    _kind: ClassVar[str]
    # The points that wait for the first suggestion, since a Tuner may bring the space and the seed.
    _evaluated: "tuple[_Evaluated, ...]" = ()

    def __init__(
        self,
        space: Mapping[str, Any] | None = None,
        metric: str | Sequence[str] | None = None,
        mode: str | Sequence[str] | None = None,
        points_to_evaluate: Sequence[Mapping[str, Any]] | None = None,
        *,
        seed: int | None = None,
    ) -> None:
        checks.instance("space", space, Mapping, "a dict like param_space")
        metric, mode = goal.checked_objectives(metric, mode)
        checks.instance("points_to_evaluate", points_to_evaluate, list | tuple, "a list of dicts")
        for point in points_to_evaluate or ():
            if not isinstance(point, Mapping):
                raise UsageError(f"Each of points_to_evaluate must be a dict, not {point!r}.")
        super().__init__(metric, mode)
        self._points = [dict(point) for point in points_to_evaluate or ()]
        self._seed = checks.whole_or_none("seed", seed, 0)
        self._space = None
        self._search: _Search | None = None
        if space is not None:
            self._take_space(space)

    def set_search_properties(
        self, metric: Any, mode: Any, config: dict[str, Any], **spec: Any
    ) -> bool:
        metric, mode = goal.checked_objectives(metric, mode)
        self._constraints = tuple(goal.checked_constraints(spec.get("constraints")))
        self._metric = self._metric or metric
        self._mode = self._mode or mode
        if self._space is not None:
            offered = encode_space(opened_space(config))
            return bool(_comparable(offered) == _comparable(encode_space(self._space)))
        self._take_space(config)
        return True

    def suggest(self, trial_id: str) -> dict[str, Any]:
        return (self._search or self._start()).begin(trial_id, self._points)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if self._search is None or trial_id not in self._search.running:
            raise UsageError(
                f"{type(self).__name__} has no running trial {trial_id!r}. "
                "Complete each trial once, with the id that was given to suggest."
            )
        if self._learns:
            value = None if error or not result else self._value_in(result)
            self._search.sampler.end(self._search.running[trial_id], value, None)
        del self._search.running[trial_id]

    def _add_evaluated(self, point: EvaluatedPoint) -> None:
        """A pruned trial ranks below those with more steps, and below finished ones."""
        if not self._learns:
            message = f"{type(self).__name__} learns nothing from evaluated points. Use TPESearch."
            user_warnings.warn("points", message)
            return
        score = point.score
        if not isinstance(score, Mapping | list | tuple):
            score = _number("value", score)
        evaluated = _Evaluated(point.parameters, score, len(point.steps) if point.pruned else None)
        if self._search is None:
            self._evaluated += (evaluated,)
        else:
            self._search.learn([evaluated], self._metric, self._constraints)

    def _evaluated_points(
        self, space: dict[str, Any], metric: goal.Names, constraints: goal.Constraints
    ) -> list[dict[str, Any]]:
        known = self._search.sampler.evaluated() if self._search and self._learns else []
        if known and list(self._constraints) != constraints:
            raise UsageError("The searcher has run with other constraints. Make a new one.")
        return known + _encoded(self._evaluated, space, metric, constraints)

    def _points_to_run(self) -> int:
        return len(self._points)

    def _runs_in_engine(self) -> bool:
        return is_built_in(type(self))  # A subclass may override any method.

    def _describe(self) -> dict[str, Any]:
        return {"kind": self._kind, "seed": self._seed, "metric": self._metric, "mode": self._mode}

    def _take_space(self, space: Mapping[str, Any]) -> None:
        check_size(dict(space), "The searcher's space")
        space = opened_space(space)
        # Building a sampler raises if it does not support the space.
        _core.Sampler(self._describe(), encode_space(space), 0)
        self._space = space

    def _start(self) -> "_Search":
        name = type(self).__name__
        if self._space is None:
            raise UsageError(f"{name} has no space. Give it one, or give the Tuner a param_space.")
        if self._learns and (self._metric is None or self._mode is None):
            raise UsageError(f"{name} needs a metric and a mode. Give them to it or to TuneConfig.")
        seed = getattr(self, "_experiment_seed", None) if self._seed is None else self._seed
        self._search = _Search(
            self._describe() | ({"constraints": [*self._constraints]} if self._constraints else {}),
            self._space,
            random.SystemRandom().getrandbits(64) if seed is None else seed % 2**64,
        )
        self._search.learn(self._evaluated, self._metric, self._constraints)
        self._evaluated = ()
        return self._search

    def _value_in(self, result: dict[str, Any]) -> float | list[float | None] | None:
        names = _goal_metrics(self._metric, self._constraints)
        values: list[float | None] = []
        for name in names:
            if (value := metric_values.find(result, name)) is metric_values.ABSENT:
                log.warn_once(
                    f"A result has no '{name}', so {type(self).__name__} counts it as a failure."
                )
                return None
            values.append(_number(name, value))
        return values if len(names) > 1 else values[0]


class ModelSearcher(NativeSearcher):
    """A searcher that learns from results, and may begin with what other searches learnt."""

    _learns = True
    _startup: int | None = None

    def _take_warm_start(self, given: Any) -> None:
        """A table is a DataFrame or a list of dicts. Any other list has several sources."""
        is_several = isinstance(given, list | tuple) and not (
            given and all(isinstance(row, Mapping) for row in given)
        )
        sources = [] if given is None else list(given) if is_several else [given]
        self._warm_start = tuple(os.fspath(s) if isinstance(s, os.PathLike) else s for s in sources)

    def _start(self) -> "_Search":
        if self._warm_start:
            raise UsageError(
                "warm_start= needs the searcher to run in the engine: give it to a Tuner, with no "
                "subclass, Repeater or batches. Otherwise use add_evaluated_point."
            )
        return super()._start()

    def _describe(self) -> dict[str, Any]:
        startup = {} if self._startup is None else {"n_startup_trials": self._startup}
        return {**super()._describe(), **startup}


@built_in
class TPESearch(ModelSearcher):
    """Proposes configs like those of the best trials so far, and unlike those of the rest.

    The first `n_startup_trials` to end are Sobol points. `space`, `metric`, `mode` and `seed`
    default to the Tuner's, and `points_to_evaluate` run first. Then come the best configs of
    `warm_start`, which is as in `AutoSearch`. Bergstra et al., "Algorithms for Hyper-Parameter
    Optimization", 2011.
    """

    _kind = "tpe"

    def __init__(
        self,
        space: Mapping[str, Any] | None = None,
        metric: str | Sequence[str] | None = None,
        mode: str | Sequence[str] | None = None,
        points_to_evaluate: Sequence[Mapping[str, Any]] | None = None,
        *,
        seed: int | None = None,
        n_startup_trials: int = 10,
        warm_start: Any = None,
    ) -> None:
        self._startup = checks.whole("n_startup_trials", n_startup_trials, 0)
        self._take_warm_start(warm_start)
        super().__init__(space, metric, mode, points_to_evaluate, seed=seed)


@built_in
class GPSearch(ModelSearcher):
    """Bayesian optimisation of the trials' last values, with a Gaussian process.

    The arguments are those of `TPESearch`. Without `n_startup_trials`, it chooses that number.
    """

    _kind = "gp"

    def __init__(
        self,
        space: Mapping[str, Any] | None = None,
        metric: str | Sequence[str] | None = None,
        mode: str | Sequence[str] | None = None,
        points_to_evaluate: Sequence[Mapping[str, Any]] | None = None,
        *,
        seed: int | None = None,
        n_startup_trials: int | None = None,
        warm_start: Any = None,
    ) -> None:
        self._startup = checks.whole_or_none("n_startup_trials", n_startup_trials, 0)
        self._take_warm_start(warm_start)
        super().__init__(space, metric, mode, points_to_evaluate, seed=seed)


@built_in
class AutoSearch(ModelSearcher):
    """Chooses the configs and, unless a scheduler is given, how far each one trains.

    A trial is fully trained when `time_attr` reaches `max_t`, and is ended there. Without `max_t`,
    the first trial to end shows the length. `cost` names a metric to economise in place of
    iterations, such as "time_total_s". `warm_start` is an earlier experiment's path or results, a
    table of configs and the metric, or a list of those. The other arguments are as in `TPESearch`.
    """

    _kind = "auto"

    def __init__(
        self,
        max_t: float | None = None,
        time_attr: str = "training_iteration",
        cost: str | None = None,
        warm_start: Any = None,
        *,
        metric: str | Sequence[str] | None = None,
        mode: str | Sequence[str] | None = None,
        points_to_evaluate: Sequence[Mapping[str, Any]] | None = None,
        seed: int | None = None,
    ) -> None:
        is_number = isinstance(max_t, Real) and not isinstance(max_t, bool)
        if max_t is not None and not (is_number and 0 < max_t < math.inf):
            raise UsageError(
                f"max_t must be a positive number, the length of a training, not {max_t!r:.60}."
            )
        if not isinstance(time_attr, str):
            raise UsageError(f"time_attr must be a metric's name, not {time_attr!r}.")
        checks.instance("cost", cost, str, "a metric's name, such as 'time_total_s'")
        self._limits = {"max_t": None if max_t is None else float(max_t), "time_attr": time_attr}
        self._cost = cost
        self._take_warm_start(warm_start)
        super().__init__(None, metric, mode, points_to_evaluate, seed=seed)

    def _describe(self) -> dict[str, Any]:
        return {**super()._describe(), **self._limits, "cost": self._cost}

    def _own_scheduler(self) -> dict[str, Any]:
        return {"kind": "auto", **self._limits}

    def _start(self) -> "_Search":
        if self._experiment_id is not None:
            user_warnings.warn_of_input(
                "searcher",
                "In a subclass, a Repeater or batches, AutoSearch sees only last results and "
                "stops no trial. Give it to the Tuner as it is, or use GPSearch with a scheduler.",
                "AutoSearch",
            )
        return super()._start()


@built_in
class SobolSearch(NativeSearcher):
    """Like random search, but the configs cover the space more evenly.

    Each point is run at every point of the grid. `space` and `seed` default to the Tuner's, and
    `points_to_evaluate` run first.
    """

    _kind = "sobol"
    _learns = False


class _Evaluated(NamedTuple):
    parameters: dict[str, Any]
    value: Any  # None for a failure.
    pruned_after: int | None


def _goal_metrics(metric: goal.Names, constraints: Sequence[list[Any]]) -> list[str]:
    return [*(goal.listed(metric) or ["_metric"]), *(row[0] for row in constraints)]


def _evaluated_value(value: Any, metric: goal.Names, constraints: Sequence[list[Any]]) -> Any:
    if value is None:
        return None
    names = _goal_metrics(metric, constraints)
    if isinstance(value, Mapping):
        values = [metric_values.find(value, name) for name in names]
    else:
        values = [] if constraints else list(value) if isinstance(value, list | tuple) else [value]
    if len(values) != len(names) or any(each is metric_values.ABSENT for each in values):
        raise UsageError(
            f"An evaluated point needs a value for each of {list(dict.fromkeys(names))}, and has "
            f"{value!r:.80}. Give a dict of those."
        )
    numbers = [_number(name, each) for name, each in zip(names, values, strict=True)]
    return numbers if len(names) > 1 else numbers[0]


def _encoded(
    points: Sequence[_Evaluated],
    space: dict[str, Any],
    metric: goal.Names,
    constraints: Sequence[list[Any]],
) -> list[dict[str, Any]]:
    """The points as the engine's settings hold them."""
    given_points.warn_of_unusable_values((point.parameters for point in points), space)
    return [
        {
            "config": encode_space(given_points.nested(point.parameters, space)),
            "value": _evaluated_value(point.value, metric, constraints),
            "pruned_after": point.pruned_after,
        }
        for point in points
    ]


class _Search:
    """A sampler with its running trials.

    A pickle holds the sampler's history, which is replayed.
    """

    def __init__(self, description: dict[str, Any], space: dict[str, Any], seed: int) -> None:
        self.space = space
        self.running: dict[str, int] = {}
        self._description = description
        self._seed = seed
        self._suggested = 0
        self._open()

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "sampler": self.sampler.history()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._open()
        self.sampler.replay(state["sampler"])

    def _open(self) -> None:
        encoded = encode_space(self.space)
        self.sampler = _core.Sampler(self._description, encoded, self._seed)
        self._needs_binding = bool(tags_in(encoded) & {"$object", "$computed"})

    def learn(
        self, points: Sequence[_Evaluated], metric: goal.Names, constraints: Sequence[list[Any]]
    ) -> None:
        for point in _encoded(points, self.space, metric, constraints):
            trial = self.sampler.add(point["config"])
            self.sampler.end(trial, point["value"], point["pruned_after"])

    def begin(self, trial_id: str, points: list[dict[str, Any]]) -> dict[str, Any]:
        if self._suggested < len(points):
            drawn = self._bound(self.sampler.propose(_FIRST_PRESET_DRAW + self._suggested))
            point = given_points.nested(points[self._suggested], self.space)
            given_points.warn_of_unknown_keys([point], self.space)
            config = given_points.overlaid(drawn, point, self.space)
            self.running[trial_id] = self.sampler.add(encode_space(config))
        else:
            self.running[trial_id], drawn = self.sampler.begin(self._suggested - len(points))
            config = self._bound(drawn) if self._needs_binding else drawn
        self._suggested += 1
        return cast(dict[str, Any], closed(config) if self._needs_binding else config)

    def _bound(self, value: Any) -> Any:
        """Resolve the space's objects.

        A `sample_from` is dropped from a dict, but kept in a list.
        """
        if isinstance(value, Tagged):
            return locate(self.space, value.payload["place"])
        if isinstance(value, dict):
            return {key: self._bound(each) for key, each in value.items() if not _is_computed(each)}
        if isinstance(value, list | tuple):
            return map_members(value, lambda _, member: self._bound(member))
        return value


def _is_computed(value: Any) -> bool:
    return isinstance(value, Tagged) and value.tag == "$computed"


def _comparable(encoded: Any) -> Any:
    if isinstance(encoded, Tagged):
        return encoded.tag, _comparable(encoded.payload)
    return {key: _comparable(member) for key, member in members_of(encoded)} or encoded


def _number(name: str, value: Any) -> float | None:
    if value is not None and (isinstance(value, str) or not hasattr(value, "__float__")):
        raise UsageError(f"'{name}' must be a number for the searcher to rank, not {value!r}.")
    return None if value is None else float(value)
