"""Rules for `RunConfig(stop=...)` that stop a trial, or the whole search."""

import math
import time
from collections import Counter, deque
from collections.abc import Callable, Collection
from datetime import timedelta
from typing import Any

from waypost import _core
from waypost._util import checks, metric_values
from waypost._util.errors import UsageError
from waypost._util.user_warnings import warn_of_input


class Stopper:
    """The base of the rules that stop a trial or the search.

    It sees each iteration once, and a resumed search shows it the earlier ones again.
    """

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        """Whether to stop this trial."""
        return False

    def stop_all(self) -> bool:
        """Whether to end the search."""
        return False

    def _forget_trials(self) -> None:
        """Called when another search begins, which may reuse trial ids if it has the same seed."""

    def _modes(self) -> list[list[str]]:
        """A [metric, mode] pair for each metric that it ranks."""
        return []


class NoopStopper(Stopper):
    """Stops nothing."""


class FunctionStopper(Stopper):
    """Stops a trial if `function(trial_id, result)` is true."""

    def __init__(self, function: Callable[[str, dict[str, Any]], bool]) -> None:
        self._function = function

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        return self._function(trial_id, result)


class CombinedStopper(Stopper):
    """Stops if any of them does."""

    def __init__(self, *stoppers: Stopper) -> None:
        for each in stoppers:
            checks.instance("Each argument of CombinedStopper", each, Stopper, "a Stopper")
        self._stoppers = stoppers

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        # Every stopper must see the result, so `any` must not short-circuit the calls.
        answers = [each(trial_id, result) for each in self._stoppers]
        return any(answers)

    def stop_all(self) -> bool:
        return any(each.stop_all() for each in self._stoppers)

    def _forget_trials(self) -> None:
        for each in self._stoppers:
            each._forget_trials()

    def _modes(self) -> list[list[str]]:
        return [pair for each in self._stoppers for pair in each._modes()]


class MaximumIterationStopper(Stopper):
    """Stops a trial at its `max_iter`th result."""

    def __init__(self, max_iter: int) -> None:
        self._max_iter = checks.whole("max_iter", max_iter, 0)
        self._seen: Counter[str] = Counter()

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        self._seen[trial_id] += 1
        return self._seen[trial_id] >= self._max_iter

    def _forget_trials(self) -> None:
        self._seen.clear()


class TimeoutStopper(Stopper):
    """Ends the search that long after the run began. `time_budget_s` counts over all runs."""

    def __init__(self, timeout: float | timedelta) -> None:
        self._seconds = checks.seconds("timeout", 0 if timeout is None else timeout)
        self._began: float | None = None

    def stop_all(self) -> bool:
        if self._began is None:
            self._began = time.monotonic()
        return time.monotonic() - self._began >= (self._seconds or 0)


class _MetricStopper(Stopper):
    _metric: str
    _mode: str | None
    _has_looked = False

    def _number(self, result: dict[str, Any]) -> float:
        value = metric_values.find(result, self._metric)
        if value is metric_values.ABSENT and not self._has_looked:
            hint = _core.did_you_mean(self._metric, list(metric_values.flatten(result)))
            message = f"{type(self).__name__} watches {self._metric!r}, which was not reported."
            warn_of_input("unreported", message + hint, self._metric)
        self._has_looked = True
        return math.nan if value is metric_values.ABSENT or value is None else float(value)

    def _modes(self) -> list[list[str]]:
        return [[str(self._metric), str(self._mode)]] if self._mode else []


class TrialPlateauStopper(_MetricStopper):
    """Stops a trial whose last `num_results` values deviate by less than `std`.

    That is from its `grace_period`th result on, and only if `metric_threshold` is reached.
    """

    def __init__(
        self,
        metric: str,
        std: float = 0.01,
        num_results: int = 4,
        grace_period: int = 4,
        metric_threshold: float | None = None,
        mode: str | None = None,
    ) -> None:
        if metric_threshold is not None and mode not in ("min", "max"):
            raise UsageError("metric_threshold needs mode='min' or mode='max'.")
        if metric_threshold is None and mode is not None:
            message = "TrialPlateauStopper's mode has no effect without a metric_threshold."
            warn_of_input("ignored", f"{message} Give one, or leave out the mode.", "mode")
            mode = None
        if not std > 0:
            message = f"No deviation is below std={std!r}, so TrialPlateauStopper stops nothing."
            warn_of_input("ignored", f"{message} Give a positive std.", "std")
        self._metric, self._std, self._threshold, self._mode = metric, std, metric_threshold, mode
        self._window = checks.whole("num_results", num_results, 1)
        self._needed = max(self._window, checks.whole("grace_period", grace_period, 0))
        self._seen: Counter[str] = Counter()
        self._values: dict[str, deque[float]] = {}

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        value = self._number(result)
        values = self._values.setdefault(trial_id, deque(maxlen=self._window))
        values.append(value)
        self._seen[trial_id] += 1
        if self._threshold is not None and (
            value > self._threshold if self._mode == "min" else value < self._threshold
        ):
            return False
        return self._seen[trial_id] >= self._needed and _deviation(values) < self._std

    def _forget_trials(self) -> None:
        self._seen.clear()
        self._values.clear()


class ExperimentPlateauStopper(_MetricStopper):
    """Ends the search once the best `top` results lie within `std`, `patience` times on end."""

    def __init__(
        self, metric: str, std: float = 0.001, top: int = 10, mode: str = "min", patience: int = 0
    ) -> None:
        checks.one_of("mode", mode, "min", "max")
        if not std > 0:
            raise UsageError(f"std must be positive, not {std!r}.")
        self._metric, self._std, self._mode = metric, std, mode
        self._top = checks.whole("top", top, 2)
        self._patience = checks.whole("patience", patience, 0)
        self._best: list[float] = []
        self._streak = 0

    def __call__(self, trial_id: str, result: dict[str, Any]) -> bool:
        if math.isfinite(value := self._number(result)):
            self._best = sorted([*self._best, value], reverse=self._mode == "max")[: self._top]
        self._streak = self._streak + 1 if self.has_plateaued() else 0
        return self.stop_all()

    def has_plateaued(self) -> bool:
        """Whether the best `top` results lie within `std` now."""
        return len(self._best) == self._top and _deviation(self._best) <= self._std

    def stop_all(self) -> bool:
        return self.has_plateaued() and self._streak >= self._patience


def _deviation(values: Collection[float]) -> float:
    mean = sum(values) / len(values)
    return math.sqrt(sum((value - mean) * (value - mean) for value in values) / len(values))
