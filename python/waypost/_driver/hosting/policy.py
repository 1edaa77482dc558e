"""What a hosted scheduler, searcher and stopper have in common."""

import contextlib
from collections.abc import Callable
from typing import Any

_MARK = "_waypost_heard"


def has_been_used(policy: object) -> bool:
    return hasattr(policy, _MARK)


class Hosted:
    """Remembers on the policy itself how many of an experiment's events it has heard of.

    So one that is used for a resume in the same process is not told of them twice.
    """

    def __init__(self, policy: object, experiment_id: str, warn: Callable[[str], None]) -> None:
        self._policy = policy
        self._experiment_id = experiment_id
        self._warn = warn
        known, count = getattr(policy, _MARK, (None, 0))
        self._heard: int = count if known == experiment_id else 0
        if known != experiment_id and hasattr(policy, "_forget_trials"):
            policy._forget_trials()
        self._is_known = False  # The policy has heard of the event that is being handled.
        self._has_warned = False

    def hear(self, number: int, event: dict[str, Any], trial: Any, replayed: bool) -> None:
        self._is_known = number < self._heard
        self._handle(event, trial, replayed)
        if not self._is_known:
            with contextlib.suppress(AttributeError):
                setattr(self._policy, _MARK, (self._experiment_id, number + 1))

    def _handle(self, event: dict[str, Any], trial: Any, replayed: bool) -> None:
        raise NotImplementedError

    def _note_mismatch(self, what: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._warn(
                f"Given the recorded calls again, {type(self._policy).__name__} {what}. The "
                "recorded answers stand. Seed its random numbers to make a resume exact."
            )
