"""A running trial, as its own code sees it."""

import contextlib
import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

from waypost import _core
from waypost._checkpoint import Checkpoint
from waypost._checkpoint.contents import OnDisk, Resumed
from waypost._errors import UsageError
from waypost._metrics import simplify
from waypost._worker.pace import Pace, SavedByFunction
from waypost._worker.payload import INITIAL_CHECKPOINT, Payload
from waypost._worker.signals import Deferral
from waypost._worker.tracked import Tracked

# After this many, a function that mentions tune.steps is taken not to be using it.
_MAX_REPORTS_BEFORE_LOOP = 4


class StopTrial(BaseException):
    """Unwinds a trial that was told to stop. It passes through `except Exception`."""


class Session:
    def __init__(
        self,
        client: _core.TrialClient,
        start: dict[str, Any],
        payload: Payload,
        finish_and_exit: Callable[[None], NoReturn],
    ) -> None:
        self.start = start
        self.checkpoint, self._resumed, cursor = _resume_point(client, start)
        self._stored_cursor = cursor
        self._starts_from_given = self.checkpoint is None and payload.starts_from_checkpoint
        if self._starts_from_given:
            self.checkpoint = Checkpoint(os.path.join(start["experiment"], INITIAL_CHECKPOINT))
        self.bundles = payload.bundles
        self._client = client
        self._finish_and_exit = finish_and_exit
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._stopped = False
        self._exit_deadline_s = payload.exit_deadline_s
        self._deferral: Deferral | None = None
        self._rank: int = start.get("rank", 0)
        self._leftovers = contextlib.ExitStack()
        if start.get("ranks", 1) > 1:
            self._defer_signals()  # It may be only rank 0 that saves.

        # Without a loop, reports are the steps.
        self._resumes_loop: bool = cursor.get("loop", False)
        self._steps_done: int = cursor.get("steps", 0)
        self._loop_began = False
        self._in_loop = False
        self._left_a_step = False  # By `break`.
        self._expects_loop = payload.mentions_steps
        self._step_count: int | None = None
        self._reports_after_loop = 0
        self._recorded_after_loop: int = cursor.get("after", 0)

        self._tracked: Tracked | SavedByFunction | None = None
        self._pace: Pace | None = None
        self._save_points = 0
        self._passes_in_step = 0  # Over the data of the first tracked loader.
        self._batch_is_scored = False
        self._scored = False  # The latest report describes the present state.
        self._unsaved = self.checkpoint is None or self._starts_from_given

    def report(
        self, metrics: Mapping[str, Any], checkpoint: Checkpoint | None, is_last: bool = False
    ) -> None:
        if self._stopped and isinstance(sys.exc_info()[1], StopTrial):
            return  # From a `finally` block, whose clean-up should go on.
        self._check_caller()
        tracked = self._tracked is not None
        if tracked and checkpoint is not None:
            raise UsageError(
                "This trial uses tune.track or tune.workloads, which saves its checkpoints. Put "
                "what this one holds there too, or report every checkpoint yourself."
            )
        if self._is_in_history():
            return
        with self._lock:
            self._forget_snapshot()
            if is_last and not tracked and "rank" not in self.start:
                self._client.report_returned(metrics, simplify)
                return
            can_pause = not is_last and self._can_pause(checkpoint)
            if checkpoint is None or (self._rank > 0 and _is_stored(checkpoint)):
                may_save = tracked and (self._pace is None or self._pace.saves_best)
                stop, _ = self._client.report(metrics, simplify, may_save, can_pause, None, None)
            else:
                self._defer_signals()
                cursor = self._cursor(self._steps_done + self._in_loop)
                with checkpoint._contents.source(self._rank) as source:
                    stop, _ = self._client.report(
                        metrics, simplify, tracked, can_pause, source, cursor
                    )
            self._scored = self._batch_is_scored = self._unsaved = True
            if self._in_loop and (tracked or not stop):
                return
            if not self._loop_began:
                self._steps_done += 1
            if tracked and is_last and not (stop or self._loop_began):
                return  # The return is its save point.
            if tracked and (stop or self._saves_at_reports()):
                self._save_point()
            elif stop:
                self._stop()

    def _saves_at_reports(self) -> bool:
        """Before or after a loop, a save would have a resume repeat the report."""
        awaits_loop = self._expects_loop and self._steps_done <= _MAX_REPORTS_BEFORE_LOOP
        return not (self._loop_began or awaits_loop)

    def _can_pause(self, checkpoint: Checkpoint | None) -> bool:
        """Whether a state will be saved for this report, with something left to do after it."""
        if self._tracked is None and checkpoint is None:
            return False
        if self._in_loop:
            return (
                not self._pace.is_done if self._pace else self._steps_done + 1 != self._step_count
            )
        # A resume would make a report from before the loop again.
        return not (self._loop_began or self._expects_loop)

    def _forget_snapshot(self) -> None:
        """Its memory goes back to the agent with the next message."""
        if self._resumed:
            self._resumed.snapshot, self._resumed = None, None

    def _defer_signals(self) -> None:
        self._deferral = self._deferral or Deferral(self._client.note_signal, self._exit_deadline_s)

    def close(self) -> None:
        self._forget_snapshot()
        self._leftovers.close()
        if self._deferral:
            self._deferral.end()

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

    def private_copy(self) -> Any:
        from waypost._worker.private_copy import make_private_copy

        copy = make_private_copy(self.checkpoint, self.lend_directory(), self._rank)
        self._leftovers.push(copy)
        return copy

    def send_profile(self, profile: dict[str, Any]) -> None:
        if self._rank == 0 and "rank" in self.start and os.getpid() == self._pid:
            self._client.notify({"op": "profile", "profile": profile})

    def track(self, objects: dict[str, Any]) -> None:
        self._check_caller()
        if self._loop_began:
            raise UsageError("Call tune.track before tune.steps, so that all is restored in time.")
        first = self._tracked is None
        if self._tracked is None:
            self._defer_signals()
            self._client.announce_tracking()
            self._tracked = Tracked(self.checkpoint, self.start)
        assert isinstance(self._tracked, Tracked)  # The other kind comes with its loop.
        for name, target in objects.items():
            self._tracked.add(name, target)
        if first and not (self._resumes_loop or self._starts_from_given):
            self._tracked.restore_random_states(self._steps_done)

    def steps(self, count: int | None) -> Iterator[int]:
        self._check_caller()
        if self._loop_began:
            raise UsageError("A trial has one tune.steps loop. Use range for the others.")
        self._loop_began = True
        reported_before = self._steps_done > 0 and not self._resumes_loop
        if not self._resumes_loop:
            self._steps_done = 0
        if count is not None:
            count = max(count, self.start.get("extended_to", 0))
        self._step_count = count
        return self._loop(reported_before)

    @property
    def stored_place(self) -> dict[str, Any] | None:
        """What `Pace.place` was at the checkpoint."""
        return self._stored_cursor.get("workloads")

    def paced_steps(self, pace: Pace, save: Callable[[str], object] | None) -> Iterator[int]:
        """Like `steps`, until `pace` says that one is the last."""
        self._check_caller()
        if (save is None) == (self._tracked is None) and not self._loop_began:
            raise UsageError(
                "tune.workloads needs to know what to save, in one way: call tune.track(...) "
                "before it, or pass save=, a function that fills a directory."
            )
        loop = self.steps(None)
        if save:
            self._defer_signals()
            self._client.announce_tracking()
            self._tracked = SavedByFunction(save if self._rank == 0 else None, self.lend_directory)
        self._pace = pace
        return loop

    def _is_over(self) -> bool:
        if self._pace:
            return self._pace.is_done
        return self._step_count is not None and self._steps_done >= self._step_count

    def _loop(self, reported_before: bool) -> Iterator[int]:
        if self._tracked and self._resumes_loop:
            self._tracked.restore_random_states(self._steps_done)
        if self._tracked:
            self._tracked.forget_saved()
        if reported_before:
            # Only a checkpoint from inside the loop tells a resume to skip those reports.
            self._save_point(must_save=True)
        self._in_loop = True
        try:
            while not self._is_over():
                step = self._steps_done
                self._scored, self._unsaved, self._recorded_after_loop = False, True, 0
                self._left_a_step, self._passes_in_step = True, 0
                yield step
                self._left_a_step = False
                self._steps_done = step + 1
                self._save_point(must_save=self._is_over())
        finally:
            self._in_loop = False

    def on_return(self) -> None:
        if (self._unsaved or not self._loop_began) and not self._stopped:
            self._save_point(returned=True)

    def _save_point(self, must_save: bool = False, returned: bool = False) -> None:
        if self._tracked is None:
            return
        with self._lock:
            self._forget_snapshot()
            is_due = self._pace.is_due if self._pace else None
            stop, save = self._client.save_point(
                self._steps_done, self._scored, must_save, returned, is_due
            )
            self._save_points += 1
            self._passes_in_step = 0
            if save:
                # Only `extend` or a clone goes on from a return, and then with the next step.
                self._save_tracked(
                    self._tracked, self._steps_done + (returned and self._left_a_step)
                )
            if stop:
                self._stop()

    def _save_tracked(self, tracked: Tracked | SavedByFunction, steps: int) -> None:
        with tracked.checkpoint() as checkpoint, checkpoint._contents.source(self._rank) as source:
            self._client.save(source, self._cursor(steps))
        self._unsaved = False

    @property
    def steps_done(self) -> int | None:
        """Inside the `steps` loop."""
        return self._steps_done if self._in_loop else None

    def first_tracked(self, kind: type) -> Any:
        return self._tracked.first_of(kind) if self._tracked and os.getpid() == self._pid else None

    def begin_pass(self) -> int | None:
        """A ticket for `between_batches`, if the step can run again from the loader's place.

        That holds only for its first pass: a resume would make an earlier one again.
        """
        self._passes_in_step += 1
        may_leave = (
            self._passes_in_step == 1
            and not self._pace
            and (self._in_loop or not (self._loop_began or self._expects_loop))
        )
        return self._save_points if may_leave else None

    def between_batches(self, ticket: int) -> None:
        if self._tracked is None or ticket != self._save_points or self._stopped:
            return
        with self._lock:
            self._forget_snapshot()
            scored, self._batch_is_scored = self._batch_is_scored, False
            leaves, _ = self._client.mid_step(self._steps_done, scored)
            if leaves:
                self._save_tracked(self._tracked, self._steps_done)
                self._stop()

    def _cursor(self, steps: int) -> dict[str, Any]:
        cursor = {"loop": self._loop_began, "steps": steps, "after": self._reports_after_loop}
        return {**cursor, "workloads": self._pace.place} if self._pace else cursor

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


def _is_stored(checkpoint: Checkpoint) -> bool:
    """Such a one is whole already, so the other ranks have nothing to add."""
    return isinstance(checkpoint._contents, OnDisk) and checkpoint._contents.committed


def _resume_point(
    client: _core.TrialClient, start: dict[str, Any]
) -> tuple[Checkpoint | None, Resumed | None, dict[str, Any]]:
    """The checkpoint, its contents if they are in memory, and its cursor."""
    path = start["checkpoint"]
    if snapshot := start.get("snapshot"):
        contents = Resumed(path, client.resumed_source(), snapshot["written"])
        return Checkpoint._of(contents), contents, snapshot["cursor"] or {}
    stored = _core.Reader.of_directory(path, True) if path else None
    if stored is None:
        return None, None, {}
    checkpoint = Checkpoint._of(OnDisk(path, committed=True, is_current=True))
    return checkpoint, None, stored.about("cursor") or {}


current: Session | None = None
