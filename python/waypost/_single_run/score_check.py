"""Warns when a run never reports the metric that is to rank its checkpoints."""

from collections.abc import Mapping
from typing import Any

from waypost import _core
from waypost._util import metric_values
from waypost._util.user_warnings import warn


class ScoreCheck:
    """A score may come only now and then, so its absence is certain only at the end."""

    def __init__(self, score: str | None) -> None:
        self._score = score  # It is None once there is nothing left to check.
        self._names: set[str] = set()

    def on_report(self, metrics: Mapping[str, Any]) -> None:
        if not self._score:
            return
        if metric_values.find(metrics, self._score) is not metric_values.ABSENT:
            self._score = None
        elif not self._names.issuperset(metrics):
            self._names.update(metrics)
            if _letters_of(self._score) in map(_letters_of, metrics):
                self.warn_if_absent()

    def warn_if_absent(self) -> None:
        score, self._score = self._score, None
        if score and self._names:
            warn(
                "ignored",
                f"No report has had '{score}', the checkpoint_score_attribute, so no checkpoint "
                f"is ranked.{_core.did_you_mean(score, sorted(self._names))}",
                "checkpoint_score_attribute",
            )


def _letters_of(name: str) -> str:
    return "".join(filter(str.isalnum, name.lower()))
