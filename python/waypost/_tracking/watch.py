"""Decides when a tracked trial's variables are looked at, for state that a resume would lose."""

import contextlib
import time
from typing import Any

from waypost._tracking.bindings import Bindings
from waypost._tracking.tracked import Tracked
from waypost._tracking.untracked import UntrackedWatcher

# Looking takes about a millisecond. After this many trials, it waits until that is a small share.
_TRIALS_WATCHED_AT_ONCE = 16
_SECONDS_BEFORE_WATCHING = 0.1


class Watch:
    """It looks at every object of the user's, and none may fail the trial by being odd."""

    def __init__(self, tracked: Tracked, start: dict[str, Any], *, is_resumed: bool) -> None:
        self._tracked, self._bindings = tracked, Bindings()
        # A resumed trial was watched when it first ran.
        self._watcher = None if is_resumed else UntrackedWatcher()
        is_early = start.get("number", 0) < _TRIALS_WATCHED_AT_ONCE
        self._begins_at = 0 if is_early else time.monotonic() + _SECONDS_BEFORE_WATCHING

    def on_track(self, objects: dict[str, Any]) -> None:
        with contextlib.suppress(Exception):
            self._bindings.add(objects)

    def on_step(self, *, has_loop: bool) -> None:
        if self._watcher is None or time.monotonic() < self._begins_at:
            return
        self.on_save()
        with contextlib.suppress(Exception):
            objects, ids = self._tracked.objects, self._tracked.part_ids()
            self._watcher.look(objects, ids, self._bindings.replaced, has_loop=has_loop)
        if self._watcher.looks_left <= 0:
            self._watcher = None  # It holds on to the trial's variables.

    def on_save(self) -> None:
        if time.monotonic() >= self._begins_at:
            with contextlib.suppress(Exception):
                self._bindings.check()
