"""The searcher that asks the bayesian-optimization library."""

import random
import warnings
from collections.abc import Mapping
from numbers import Real
from typing import Any

from waypost._policies.searchers.library import LibrarySearcher, Values
from waypost._policies.searchers.scales import Scale, checked_number
from waypost._space import points as given_points
from waypost._space.domains import Choice, Numeric, uniform
from waypost._space.parameters import first_parameter, is_grid, joined, map_members, places_in
from waypost._space.templates import opened_space
from waypost._util import checks
from waypost._util.errors import UsageError

_UTILITY = {"kind": "ucb", "kappa": 2.576, "xi": 0.0}
_PATIENCE = 5
_DRAWS_FOR_A_NEW_CONFIG = 100


class BayesOptSearch(LibrarySearcher):
    """The Gaussian process of bayesian-optimization, over the numbers of param_space or `space`.

    In `space`, a range may be (low, high). `utility_kwargs` has a "kind", which is "ucb", "ei" or
    "poi", and its "kappa" or "xi". The first `random_search_steps` trials are random. With
    `skip_duplicate`, so is one that would repeat a config, to `repeat_float_precision` digits of
    each range. It first learns from the trials of `analysis`, which `tune.run` returned.
    """

    _module, _extra = "bayes_opt", "bayesopt"
    _understood_tools = ()

    def __init__(
        self,
        space: Mapping[str, Any] | None = None,
        metric: str | None = None,
        mode: str | None = None,
        points_to_evaluate: list[dict[str, Any]] | None = None,
        utility_kwargs: Mapping[str, Any] | None = None,
        random_state: int | None = 42,
        random_search_steps: int = 10,
        verbose: int = 0,
        patience: int = _PATIENCE,
        skip_duplicate: bool = True,
        analysis: Any = None,
        repeat_float_precision: int = 5,
    ) -> None:
        checks.instance("space", space, Mapping, "a dict such as {'x': (0, 1)}")
        checks.instance("utility_kwargs", utility_kwargs, Mapping, "a dict")
        self._utility: dict[str, Any] = {**_UTILITY, **(utility_kwargs or {})}
        for key in self._utility:
            checks.one_of("A key of utility_kwargs", key, *_UTILITY)
        checks.one_of("The kind in utility_kwargs", self._utility["kind"], "ucb", "ei", "poi")
        self._startup = checks.whole("random_search_steps", random_search_steps, 0)
        self._skips_repeats = checks.flag("skip_duplicate", skip_duplicate)
        self._digits = checks.whole("repeat_float_precision", repeat_float_precision, 0)
        if verbose:
            checks.ignored("verbose", "BayesOptSearch prints nothing. Use RunConfig(verbose=).")
        if patience != _PATIENCE:
            checks.ignored(
                "patience",
                "patience has no effect, as BayesOptSearch runs all of num_samples. To end a "
                "search that has converged, use ExperimentPlateauStopper.",
            )
        ranges = space and given_points.nested(_with_ranges(dict(space)), {})
        super().__init__(ranges, metric, mode, points_to_evaluate, random_state)
        if not hasattr(self._library(), "acquisition"):  # Ray asks for release 1.4.
            raise UsageError(
                "BayesOptSearch needs a newer release of its library. Run: "
                "pip install --upgrade bayesian-optimization"
            )
        for trial in () if analysis is None else analysis.trials:
            self.add_evaluated_point(trial.config, trial.last_result, trial.status == trial.ERROR)

    def _take_space(self, space: Any) -> bool:
        self._space, self._scales = opened_space(space), {}
        for name, value in places_in(self._space, ""):
            if isinstance(value, Numeric):
                self._scales[name] = Scale(value)
            is_normal = name in self._scales and self._scales[name].is_normal
            if isinstance(value, Choice) or is_grid(value) or is_normal:
                raise UsageError(
                    f"BayesOptSearch takes only numbers with bounds, and '{name}' is "
                    f"{value!r:.80}. Use a range, or GPSearch with any distribution."
                )
        return bool(self._scales)

    def _layout(self) -> dict[str, Any]:
        return dict.fromkeys(self._scales)

    def _values_in(self, point: dict[str, Any]) -> Values:
        given = places_in(self._in_shape(point), "")
        return {name: checked_number(name, value) for name, value in given if name in self._scales}

    def _completed(self, values: Values, seed: int) -> Values:
        draws = random.Random(seed)
        return {name: each.value_at(draws.random()) for name, each in self._scales.items()} | values

    def _propose(self, seed: int) -> Values:
        if self._expected is not None:  # A resume need not fit the model for each trial again.
            return self._completed(self._values_in(self._expected), seed)
        has_score = any(each.loss is not None for each in self._attempts)
        is_modelled = has_score and len(self._attempts) >= self._startup
        values = self._ask_library(seed) if is_modelled else self._completed({}, seed)
        tried = {self._place(each.values) for each in self._attempts}
        for draw in range(_DRAWS_FOR_A_NEW_CONFIG if self._skips_repeats else 0):
            if self._place(values) not in tried:
                break
            values = self._completed({}, seed + draw + 1)
        return values

    def _ask_library(self, seed: int) -> Values:
        from sklearn.gaussian_process.kernels import Matern

        library, utility = self._library(), self._utility
        if utility["kind"] == "ucb":
            function = library.acquisition.UpperConfidenceBound(kappa=utility["kappa"])
        elif utility["kind"] == "ei":
            function = library.acquisition.ExpectedImprovement(xi=utility["xi"])
        else:
            function = library.acquisition.ProbabilityOfImprovement(xi=utility["xi"])
        bounds = dict.fromkeys(self._scales, (0.0, 1.0))
        optimizer = library.BayesianOptimization(
            None, bounds, acquisition_function=function, random_state=seed, verbose=0
        )
        # Within the library's own bounds, the fit often ends at a length scale near 0, where no
        # trial says anything about its neighbours.
        optimizer.set_gp_params(kernel=Matern(0.3, (0.01, 100), nu=2.5))
        losses: dict[tuple[float, ...], list[float]] = {}
        for each in self._attempts:
            scores = losses.setdefault(self._positions(each.values), [])
            scores += [] if each.loss is None else [each.loss]
        # Running and failed trials count as the worst, so that the next one goes elsewhere.
        worst = max(loss for scores in losses.values() for loss in scores)
        for positions, scores in losses.items():
            loss = sum(scores) / len(scores) if scores else worst
            optimizer.register(dict(zip(bounds, positions, strict=True)), -loss)
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # scikit-learn's, about the fit of the kernel.
            best = optimizer.suggest()
        return {name: scale.value_at(best[name]) for name, scale in self._scales.items()}

    def _positions(self, values: Values) -> tuple[float, ...]:
        return tuple(scale.position_of(values[name]) for name, scale in self._scales.items())

    def _place(self, values: Values) -> tuple[float, ...]:
        return tuple(round(each, self._digits) for each in self._positions(values))

    def _config_of(self, values: Values) -> Any:
        def fill(space: Any, name: str) -> Any:
            if isinstance(space, Numeric):
                return values[name]
            if not isinstance(space, dict | list | tuple) or first_parameter(space) is None:
                return space
            return map_members(space, lambda key, member: fill(member, joined(name, key)))

        return fill(self._space, "")


def _with_ranges(space: Any) -> Any:
    """The space with a distribution for each (low, high)."""
    if isinstance(space, dict) and not is_grid(space):
        return {key: _with_ranges(member) for key, member in space.items()}
    is_pair = isinstance(space, list | tuple) and len(space) == 2
    return uniform(*space) if is_pair and all(isinstance(end, Real) for end in space) else space
