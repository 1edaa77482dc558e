"""A running trial, as its own code sees it."""

import itertools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

from waypost import _core, _random_state
from waypost._checkpoint import RANDOM_STATES_KEY, Checkpoint, loading
from waypost._errors import UsageError
from waypost._in_place import InPlace
from waypost._metrics import simplify

# After this many, a function that mentions tune.steps is taken not to be using it.
_MAX_REPORTS_BEFORE_LOOP = 4


class StopTrial(BaseException):
    """Unwinds a trial that was told to stop. It passes through `except Exception`."""


class Session:
    def __init__(
        self,
        client: _core.TrialClient,
        start: dict[str, Any],
        expects_loop: bool,
        finish_and_exit: Callable[[None], NoReturn],
    ) -> None:
        self.start = start
        self.checkpoint = (
            Checkpoint._from_store(start["checkpoint"]) if start["checkpoint"] else None
        )
        self._client = client
        self._finish_and_exit = finish_and_exit
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._stopped = False

        stored = _core.Reader.of_directory(start["checkpoint"], True) if self.checkpoint else None
        cursor = (stored.about("cursor") if stored else None) or {}
        # Without a loop, reports are the steps.
        self._resumes_loop: bool = cursor.get("loop", False)
        self._steps_done: int = cursor.get("steps", 0)
        self._loop_began = False
        self._in_loop = False
        self._expects_loop = expects_loop
        self._reports_after_loop = 0
        self._recorded_after_loop: int = cursor.get("after", 0)

        self._tracked: dict[str, InPlace] | None = None
        self._saved: dict[Any, Any] | None = None  # What `track` has yet to restore.
        self._scored = False  # The latest report describes the present state.
        self._unsaved = self.checkpoint is None

    def report(self, metrics: Mapping[str, Any], checkpoint: Checkpoint | None) -> None:
        if self._stopped and isinstance(sys.exc_info()[1], StopTrial):
            return  # From a `finally` block, whose clean-up should go on.
        self._check_caller()
        tracked = self._tracked is not None
        if tracked and checkpoint is not None:
            raise UsageError(
                "This trial uses tune.track, which saves its checkpoints. Track what this one "
                "holds too, or drop tune.track and report every checkpoint yourself."
            )
        if self._is_in_history():
            return
        with self._lock:
            if checkpoint is None:
                stop, _ = self._client.report(metrics, simplify, tracked, None, None)
            else:
                cursor = self._cursor(self._steps_done + self._in_loop)
                with checkpoint._contents.source() as source:
                    stop, _ = self._client.report(metrics, simplify, tracked, source, cursor)
            self._scored = self._unsaved = True
            if self._in_loop and (tracked or not stop):
                return
            if not self._loop_began:
                self._steps_done += 1
            # Before or after a loop, a save would have a resume repeat this report.
            awaits_loop = self._expects_loop and self._steps_done <= _MAX_REPORTS_BEFORE_LOOP
            if tracked and (stop or not (self._loop_began or awaits_loop)):
                self._save_point()
            elif stop:
                self._stop()

    def _is_in_history(self) -> bool:
        """Whether this report is outside the loop and was made before the checkpoint too."""
        if not self._loop_began:
            return self._resumes_loop
        if self._in_loop:
            return False
        self._reports_after_loop += 1
        return self._reports_after_loop <= self._recorded_after_loop

    def lend_directory(self) -> str:
        return self._client.lend_directory()

    def track(self, objects: dict[str, Any]) -> None:
        self._check_caller()
        if self._loop_began:
            raise UsageError("Call tune.track before tune.steps, so that all is restored in time.")
        first = self._tracked is None
        if self._tracked is None:
            self._tracked = {}
            if self.checkpoint:
                with self.checkpoint._open_dict() as reader:
                    self._saved = loading.load_all(reader)
        for name, target in objects.items():
            if name in self._tracked or name == RANDOM_STATES_KEY:
                raise UsageError(f"'{name}' is tracked already. Give each object its own name.")
            tracked = InPlace(target)
            if not tracked.is_restorable():
                raise UsageError(
                    f"tune.track cannot restore '{name}', of type {type(target).__name__}, in "
                    f"place. Keep it in a dict and track that: state = {{'{name}': ...}}."
                )
            self._tracked[name] = tracked
            if self._saved is None:
                continue
            if name not in self._saved:
                raise UsageError(
                    f"The trial resumes from {self.checkpoint}, which has no '{name}'. Track the "
                    "same names as before, or start the search again under another name."
                )
            if not tracked.restore(self._saved.pop(name)):
                raise UsageError(
                    f"The checkpoint's '{name}' has another type or shape than the tracked one."
                )
        if first and not self._resumes_loop:
            self._restore_random_states()

    def steps(self, count: int | None) -> Iterator[int]:
        self._check_caller()
        if self._loop_began:
            raise UsageError("A trial has one tune.steps loop. Use range for the others.")
        self._loop_began = True
        reported_before = self._steps_done > 0 and not self._resumes_loop
        if not self._resumes_loop:
            self._steps_done = 0
        return self._loop(count, reported_before)

    def _loop(self, count: int | None, reported_before: bool) -> Iterator[int]:
        if self._resumes_loop:
            self._restore_random_states()
        self._saved = None
        if reported_before:
            # Only a checkpoint from inside the loop tells a resume to skip those reports.
            self._save_point(must_save=True)
        first = self._steps_done
        self._in_loop = True
        try:
            for step in itertools.count(first) if count is None else range(first, count):
                self._scored, self._unsaved = False, True
                yield step
                self._steps_done = step + 1
                self._save_point(must_save=self._steps_done == count)
        finally:
            self._in_loop = False

    def on_return(self) -> None:
        if (self._unsaved or not self._loop_began) and not self._stopped:
            self._save_point(returned=True)

    def _save_point(self, must_save: bool = False, returned: bool = False) -> None:
        if self._tracked is None:
            return
        with self._lock:
            stop, save = self._client.save_point(
                self._steps_done, self._scored, must_save, returned
            )
            if save:
                state = {name: tracked.state() for name, tracked in self._tracked.items()}
                state[RANDOM_STATES_KEY] = _random_state.global_states()
                with Checkpoint.from_dict(state)._contents.source() as source:
                    self._client.save(source, self._cursor(self._steps_done))
                self._unsaved = False
            if stop:
                self._stop()

    def _cursor(self, steps: int) -> dict[str, Any]:
        return {"loop": self._loop_began, "steps": steps, "after": self._reports_after_loop}

    def _restore_random_states(self) -> None:
        if self._saved and RANDOM_STATES_KEY in self._saved:
            _random_state.set_global_states(self._saved[RANDOM_STATES_KEY])

    def _stop(self) -> NoReturn:
        self._stopped = True
        # An exception would end only the thread that reported.
        if threading.current_thread() is not threading.main_thread():
            self._finish_and_exit(None)
        raise StopTrial

    def _check_caller(self) -> None:
        if os.getpid() != self._pid:
            raise UsageError("Only the trial's own process can report, not a child of it.")
        if self._stopped:
            self._finish_and_exit(None)  # The trial caught StopTrial and carried on.


current: Session | None = None
