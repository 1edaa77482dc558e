"""The searchers that wrap another: `ConcurrencyLimiter` and `Repeater`."""

import inspect
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from waypost._policies.searchers.base import Searcher
from waypost._util import checks, goal, metric_values
from waypost._util.errors import UsageError

TRIAL_INDEX = "__trial_index__"


def call_with_spec(method: Callable[..., Any], *arguments: Any, **spec: Any) -> Any:
    """Call a `set_search_properties`, without `spec` if it is too old to take keywords."""
    try:
        inspect.signature(method).bind(*arguments, **spec)
    except TypeError:
        return method(*arguments)
    return method(*arguments, **spec)


class Wrapper(Searcher):
    """The base of the searchers that pass calls on to another searcher."""

    def __init__(self, searcher: Searcher) -> None:
        if not isinstance(searcher, Searcher):
            raise UsageError(f"{type(self).__name__} wraps a Searcher, not {searcher!r}.")
        self.searcher = searcher

    @property
    def metric(self) -> Any:
        return self.searcher.metric

    @property
    def mode(self) -> Any:
        return self.searcher.mode

    def set_search_properties(
        self, metric: Any, mode: Any, config: dict[str, Any], **spec: Any
    ) -> bool:
        inner, self._constraints = (
            self.searcher,
            tuple(goal.checked_constraints(spec.get("constraints"))),
        )
        taken = call_with_spec(inner.set_search_properties, metric, mode, config, **spec)
        inner._metric, inner._mode = inner._metric or metric, inner._mode or mode
        return bool(taken)

    def add_evaluated_point(self, *arguments: Any, **keywords: Any) -> None:
        self.searcher.add_evaluated_point(*arguments, **keywords)

    def _join(self, experiment_id: str, seed: int) -> None:
        self.searcher._join(experiment_id, seed)

    def _forget_trials(self) -> None:
        self.searcher._forget_trials()

    def _expect(self, config: dict[str, Any] | None) -> None:
        self.searcher._expect(config)


def innermost(searcher: Searcher) -> Searcher:
    return innermost(searcher.searcher) if isinstance(searcher, Wrapper) else searcher


class ConcurrencyLimiter(Wrapper):
    """At most `max_concurrent` of its suggestions are unfinished at a time.

    With `batch`, the searcher gets their results together, and no new trial starts until then.
    """

    def __init__(self, searcher: Searcher, max_concurrent: int, batch: bool = False) -> None:
        super().__init__(searcher)
        self.max_concurrent = checks.whole("max_concurrent", max_concurrent, 1)
        self.batch = bool(batch)
        self.live_trials: set[str] = set()
        self._held: dict[str, tuple[dict[str, Any] | None, bool]] = {}
        self._limits_itself = searcher.set_max_concurrency(self.max_concurrent)

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        if len(self.live_trials) >= self.max_concurrent and not self._limits_itself:
            return None
        suggestion = self.searcher.suggest(trial_id)
        if suggestion is not None and not isinstance(suggestion, str):
            self.live_trials.add(trial_id)
        return suggestion

    def on_trial_result(self, trial_id: str, result: dict[str, Any]) -> None:
        self.searcher.on_trial_result(trial_id, result)

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if trial_id not in self.live_trials:
            return
        self._held[trial_id] = result, error
        if self.batch and not self._limits_itself and len(self._held) < len(self.live_trials):
            return
        held, self._held = self._held, {}
        for each, (last, failed) in held.items():
            self.live_trials.remove(each)
            self.searcher.on_trial_complete(each, result=last, error=failed)

    def _forget_trials(self) -> None:
        super()._forget_trials()
        self.live_trials, self._held = set(), {}

    def save(self, checkpoint_path: str | os.PathLike[str]) -> None:
        self.searcher.save(checkpoint_path)

    def restore(self, checkpoint_path: str | os.PathLike[str]) -> None:
        self.searcher.restore(checkpoint_path)


@dataclass
class _Group:
    first_id: str
    config: dict[str, Any]
    started: int = 0
    results: list[dict[str, Any] | None] = field(default_factory=list)


class Repeater(Wrapper):
    """Runs each suggestion `repeat` times, and gives the searcher the mean, ignoring NaN.

    Each repeat counts towards `num_samples`. With `set_index`, its number is in the config under
    "__trial_index__".
    """

    def __init__(self, searcher: Searcher, repeat: int = 1, set_index: bool = True) -> None:
        super().__init__(searcher)
        self.repeat = checks.whole("repeat", repeat, 1)
        self._set_index = set_index
        self._filling: _Group | None = None
        self._groups: dict[str, _Group] = {}

    def suggest(self, trial_id: str) -> dict[str, Any] | str | None:
        if self._filling is None or self._filling.started == self.repeat:
            config = self.searcher.suggest(trial_id)
            if config is None or isinstance(config, str):
                return config
            self._filling = _Group(trial_id, config)
        group = self._groups[trial_id] = self._filling
        group.started += 1
        return {**group.config, **({TRIAL_INDEX: group.started - 1} if self._set_index else {})}

    def on_trial_complete(
        self, trial_id: str, result: dict[str, Any] | None = None, error: bool = False
    ) -> None:
        if (group := self._groups.pop(trial_id, None)) is None:
            return
        group.results.append(None if error else result)
        if len(group.results) < self.repeat:
            return
        results = [each for each in group.results if each]
        names = [*goal.listed(self.metric or "_metric"), *(row[0] for row in self._constraints)]
        means = {
            name: _mean([metric_values.find(each, name) for each in results]) for name in names
        }
        self.searcher.on_trial_complete(
            group.first_id, result=means if results else None, error=not results
        )

    def _forget_trials(self) -> None:
        super()._forget_trials()
        self._filling, self._groups = None, {}

    def _expect(self, config: dict[str, Any] | None) -> None:
        super()._expect(config and {key: config[key] for key in config if key != TRIAL_INDEX})


def _mean(values: list[Any]) -> float:
    numbers = [each for each in values if each is not metric_values.ABSENT and each is not None]
    numbers = [each for each in numbers if not math.isnan(each)]
    return sum(numbers) / len(numbers) if numbers else math.nan
