"""Averages out the noise of an objective."""

import math
from dataclasses import dataclass, field
from typing import Any

from waypost._policies.searchers.base import Searcher
from waypost._policies.searchers.wrapper import Wrapper
from waypost._util import checks, metric_values

TRIAL_INDEX = "__trial_index__"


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
        names = self.metric if isinstance(self.metric, list) else [self.metric or "_metric"]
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
