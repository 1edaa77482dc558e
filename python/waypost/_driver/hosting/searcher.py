"""A searcher that runs in Python."""

import contextlib
import os
from collections.abc import Callable, Mapping
from typing import Any

from waypost._core import Tagged
from waypost._driver.hosting.policy import Hosted
from waypost._policies.searchers.base import _STATE_NAME, Searcher
from waypost._policies.trial import Trial
from waypost._space.codec import unbound
from waypost._space.given_values import GivenValues
from waypost._util.errors import UsageError
from waypost._util.metric_values import flatten


class HostedSearcher(Hosted):
    _policy: Searcher

    def __init__(
        self,
        policy: Searcher,
        experiment_id: str,
        warn: Callable[[str], None],
        space: dict[str, Any],
    ) -> None:
        super().__init__(policy, experiment_id, warn)
        self._values = GivenValues(space)
        self._unsettled: set[Trial] = set()

    def suggest(self, request: dict[str, Any]) -> Any:
        suggestion = self._policy.suggest(request["id"])
        if suggestion is None:
            return None
        if isinstance(suggestion, Mapping):
            return self._values.merge(request["config"], suggestion)
        if isinstance(suggestion, str) and suggestion == Searcher.FINISHED:
            return "finished"
        raise UsageError(
            f"{type(self._policy).__name__}.suggest returned {suggestion!r}. Return a dict, None "
            "or Searcher.FINISHED."
        )

    def save(self, experiment: str) -> None:
        # It is only for warm starts: a resume needs nothing but the journal.
        with contextlib.suppress(Exception):
            self._policy.save(os.path.join(experiment, _STATE_NAME))

    def _handle(self, event: dict[str, Any], trial: Trial, replayed: bool) -> None:
        kind = event["event"]
        if kind == "created" and event["drawn"]:
            if self._is_known or not replayed or self._suggest_again(trial, event["config"]):
                self._unsettled.add(trial)
        elif trial not in self._unsettled:
            return
        elif kind == "result":
            if event["is_news"] and event["decision"] != "stop" and not self._is_known:
                self._policy.on_trial_result(trial.trial_id, flatten(event["result"]))
        elif kind == "ended" or (kind == "failed" and not event["retry"]):
            self._unsettled.remove(trial)
            has_result = kind == "ended" and "training_iteration" in trial.last_result
            last = flatten(trial.last_result) if has_result else None
            if not self._is_known:
                self._policy.on_trial_complete(trial.trial_id, result=last, error=kind == "failed")

    def _suggest_again(self, trial: Trial, recorded: Any) -> bool:
        """False if the searcher did not take the trial on."""
        self._policy._expect(trial.config)
        config = self.suggest({"id": trial.trial_id, "config": recorded})
        self._policy._expect(None)
        if repr(unbound(config)) != repr(unbound(recorded)):
            self._note_mismatch(f"suggested another config for trial {trial.trial_id}")
        return isinstance(config, dict | Tagged)
