"""Holds a searcher back until it has results."""

import os
from typing import Any

from waypost._policies.searchers.base import Searcher
from waypost._policies.searchers.wrapper import Wrapper
from waypost._util import checks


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
