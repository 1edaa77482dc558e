"""The base of the searchers that ask a library for each config, given the trials so far."""

import importlib
import math
import random
from dataclasses import dataclass
from numbers import Real
from typing import Any, ClassVar

from waypost._policies.searchers.base import EvaluatedPoint, Searcher
from waypost._space import points as given_points
from waypost._space.templates import closed
from waypost._util import checks, metric_values
from waypost._util.errors import UsageError, WaypostError

# The values of the parameters that a config has, by their labels.
Values = dict[str, Any]


@dataclass
class Attempt:
    values: Values
    loss: float | None = None  # It is None while the trial runs, and if it has no finite score.
    is_running: bool = True


class LibrarySearcher(Searcher):
    """The library keeps no state, and each suggestion has its own seed, so a resume is exact."""

    _module: ClassVar[str]
    _extra: ClassVar[str]

    def __init__(self, space: Any, metric: Any, mode: Any, points: Any, seed: int | None) -> None:
        super().__init__(metric, mode)
        self._library()
        self._seed = checks.whole_or_none("The seed", seed, 0)
        self._points = checks.points(points)
        self._space: Any = None
        self._has_own_space = space is not None and space != {}
        self._attempts: list[Attempt] = []
        self._running: dict[str, Attempt] = {}
        self._evaluated: list[tuple[dict[str, Any], Any]] = []  # They wait for the space and mode.
        self._suggested = 0
        self._expected: dict[str, Any] | None = None
        if self._has_own_space:
            self._set_space(space)

    def set_search_properties(
        self, metric: Any, mode: Any, config: dict[str, Any], **spec: Any
    ) -> bool:
        self._metric, self._mode = self._metric or metric, self._mode or mode
        if spec.get("constraints") or isinstance(self._metric, list):
            raise UsageError(
                f"{type(self).__name__} takes one objective and no constraints. Use GPSearch."
            )
        if not self._has_own_space:
            self._set_space(config)
        return not self._has_own_space

    def suggest(self, trial_id: str) -> dict[str, Any]:
        name = type(self).__name__
        if self._space is None:
            raise UsageError(f"{name} has no space. Give it one, or give the Tuner a param_space.")
        if self._mode is None:
            raise UsageError(f"{name} needs a metric and a mode. Give them to it or to TuneConfig.")
        seed = self._experiment_seed if self._seed is None else self._seed
        seeds = random.Random(None if seed is None else f"{seed}/{self._suggested}")
        for parameters, score in self._evaluated:
            values = self._completed(self._values_in(parameters), seeds.getrandbits(31))
            self._attempts.append(Attempt(values, self._loss(score), is_running=False))
        self._evaluated.clear()
        if self._suggested < len(self._points):
            point = self._values_in(self._points[self._suggested])
            values = self._completed(point, seeds.getrandbits(31))
        else:
            values = self._propose(seeds.getrandbits(31))
        self._suggested += 1
        self._running[trial_id] = attempt = Attempt(values)
        self._attempts.append(attempt)
        return dict(closed(self._config_of(values)))

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if attempt := self._running.pop(trial_id, None):
            attempt.is_running = False
            attempt.loss = None if error else self._loss(result)

    def _add_evaluated(self, point: EvaluatedPoint) -> None:
        self._evaluated.append((point.parameters, point.score))

    def _loss(self, score: Any) -> float | None:
        if isinstance(score, dict):
            score = metric_values.find(score, self._metric or "_metric")
        if not (isinstance(score, Real) and math.isfinite(score)):
            return None
        return float(score) if self._mode == "min" else -float(score)

    def _set_space(self, space: Any) -> None:
        before, learnt = dict(vars(self)), self._layout() if self._attempts else None
        if not self._take_space(space):
            raise UsageError(
                f"{type(self).__name__} has nothing to search. Give it, or param_space, a "
                "distribution."
            )
        if learnt is not None and learnt != self._layout():
            vars(self).update(before)
            raise UsageError(
                f"This {type(self).__name__} has learnt a space with other parameters or choices. "
                "Make a new one for this search."
            )
        if isinstance(self._space, dict):
            given_points.warn_of_unknown_keys(self._points, self._space)
        for point in self._points:
            self._values_in(point)  # A bad one is refused before any trial has run.

    def _in_shape(self, point: dict[str, Any]) -> dict[str, Any]:
        return given_points.nested(point, self._space) if isinstance(self._space, dict) else point

    def _library(self) -> Any:
        try:
            return importlib.import_module(self._module)
        except ImportError as error:
            raise WaypostError(
                f"{type(self).__name__} needs {self._module} ({error}). Run: "
                f"pip install 'waypost[{self._extra}]'"
            ) from None

    def _expect(self, config: dict[str, Any] | None) -> None:
        self._expected = config

    def _forget_trials(self) -> None:
        self._attempts = [each for each in self._attempts if not each.is_running]
        self._running.clear()

    def _points_to_run(self) -> int:
        return len(self._points) - self._suggested

    def _take_space(self, space: Any) -> bool:
        """Set `_space`, and return whether it has a parameter."""
        raise NotImplementedError

    def _layout(self) -> dict[str, Any]:
        """What the values of earlier trials rely on. The bounds of a number may change."""
        raise NotImplementedError

    def _values_in(self, point: dict[str, Any]) -> Values:
        raise NotImplementedError

    def _completed(self, values: Values, seed: int) -> Values:
        """The values, and random ones for the parameters that they lack."""
        raise NotImplementedError

    def _propose(self, seed: int) -> Values:
        raise NotImplementedError

    def _config_of(self, values: Values) -> Any:
        raise NotImplementedError
