"""A manager's `track`, `steps` and `report`: a trial's loop, in the caller's own process."""

import atexit
import contextlib
import os
import signal
import sys
import time
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from waypost import _core
from waypost._checkpoint import describe
from waypost._single_run import snapshot_plan
from waypost._single_run.history import History
from waypost._single_run.labels import OpenEngine, cursor_in, label_of
from waypost._single_run.ranks import Ranks
from waypost._single_run.score_check import ScoreCheck
from waypost._single_run.stop_signals import StopSignals
from waypost._tracking import loop
from waypost._tracking.tracked import Tracked
from waypost._util import gpus
from waypost._util.errors import UsageError
from waypost._util.log import logger, warn_once
from waypost._util.user_warnings import warn

# A save in mid-step loses local variables, so only a long epoch is worth one. A step that
# merely accumulates gradients has fewer batches.
_LONG_STEP_BATCHES = 128
_LONG_STEP_SECONDS = 10


class Run(loop.TrackedLoop):
    """Continues from the manager's newest sound checkpoint, and decides when to save."""

    def __init__(self, engine: OpenEngine, path: str, shown_path: str) -> None:
        self._engine, self._path = engine, shown_path
        self._pid = os.getpid()
        warn_once.cache_clear()  # An earlier run's warning is due again.
        self._ranks = ranks = Ranks.with_own_group()
        self._history = History(engine, ranks)
        checkpoint, cursor, score = self._history.begin(path, shown_path)
        place = {"rank": ranks.rank, "ranks": ranks.count} if ranks.count > 1 else {}
        super().__init__({"seed": ranks.rank, **place}, checkpoint, cursor)
        self.is_checkpoint_unread = checkpoint is not None
        self.metrics_of_step: dict[str, Any] = {}
        self._score_check = ScoreCheck(score)
        self._signals = StopSignals(announces=ranks.is_first)
        self._count: int | None = None
        self._reports_before_loop = 0
        self._saves_before_loop = False
        self._has_reported_in_step = False
        self._step_began, self._batches_in_step = time.monotonic(), 0
        self._is_save_requested = False
        self._has_unsaved_step = False  # Without a loop.
        self._left_state: list[str] | None = None  # A fingerprint, if a step was left unfinished.

    @property
    def is_tracking(self) -> bool:
        return self._tracked is not None

    def track(self, objects: dict[str, Any]) -> None:
        super().track(objects)
        self.is_checkpoint_unread = False
        # A resumed run waits for its loop, since loading needs memory too.
        if self._checkpoint is None:
            self._prepare_buffer()

    def steps(self, count: int | None) -> "Steps":
        self._check_caller()
        if self._loop.has_begun:
            raise UsageError(
                "A run has one steps loop. Use range for the others, or open the manager again."
            )
        if self._checkpoint and not self._stored_cursor:
            raise UsageError(
                f"The newest checkpoint in {self._path} was saved without a step, so steps cannot "
                "tell where to continue. Save it again as manager.save(manager.latest(), step=...)."
            )
        if self._stored_cursor.get("by_step"):
            self._loop = _core.StepLoop(self._stored_cursor | {"loop": True}, is_saved=True)
        self._count = count
        # A resume skips the reports so far only if it starts from inside the loop.
        has_trained = self._signals.is_training or self._checkpoint is not None
        self._saves_before_loop = self._loop.begin(count) and has_trained and self._ranks.count == 1
        self._history.begin_loop(count, is_new=not self._loop.resumes)
        return Steps(self, self._steps())

    def _steps(self) -> Iterator[int]:
        yield from self._run_loop(self._stored_cursor.get("count"))
        if self._tracked:
            self._finish(self._loop.steps_done)

    @property
    def steps_left(self) -> int | None:
        return None if self._count is None else max(0, self._count - self._position()["steps"])

    def report(self, metrics: Mapping[str, Any]) -> None:
        self._check_caller()
        step_loop = self._loop
        is_before_loop = not step_loop.has_begun
        is_after_loop = step_loop.has_begun and not step_loop.is_inside
        self._reports_before_loop += is_before_loop
        is_unchanged = step_loop.may_be_baseline() and self._is_as_built()
        if not step_loop.begin_report(is_unchanged=is_unchanged):
            if is_before_loop and step_loop.resumes:
                self._check_skipped_report()
            return
        if self._ranks.is_first:
            label, step = label_of(metrics), self._position()["steps"] + is_before_loop
            self._history.report(step, label, is_after_loop=is_after_loop)
            if is_before_loop:
                self.metrics_of_step = label.metrics()  # Each of these reports is a step.
            elif not is_after_loop:
                self.metrics_of_step |= label.metrics()
            if self._tracked:
                self._score_check.on_report(metrics)
        self._has_reported_in_step |= step_loop.is_inside
        if step_loop.end_report(must_stop=False, is_returned=False) and self._watch:
            self._end_step_without_loop()
            self._watch.on_step(has_loop=False)

    def _check_skipped_report(self) -> None:
        if self._reports_before_loop > self._stored_cursor.get("before", 0) + 1:
            self._warn(
                "loop",
                f"The run in {self._path} was saved inside steps, so reports before that loop are "
                "taken for repeats, and are neither recorded nor saved. Loop over steps.",
            )

    def _end_step_without_loop(self) -> None:
        if self._ranks.count == 1:
            self._has_unsaved_step = True
            self._save_point()
        elif self._reports_before_loop > 1:
            # Nothing says that the other ranks make these reports too.
            self._warn("loop", "With several ranks, only steps saves a run. Loop over steps.")

    def _position(self) -> dict[str, Any]:
        """The cursor, if the step that has begun counts as done."""
        return self._loop.cursor_at_return()

    def fields_for_save(self, step: int | None) -> dict[str, Any]:
        """The label of a checkpoint that the caller saves. By default its step counts as done."""
        cursor = self._stamped(self._position())
        if self._loop.is_inside:
            cursor.pop("reports", None)  # The rest of the step's reports stay too.
        elif step is not None and not self._loop.has_begun:
            cursor |= cursor_in({"step": step})
        return {"step": cursor["steps"] if step is None else step, "cursor": cursor}

    def request_save(self) -> None:
        if self._loop.has_begun and not self._loop.is_inside:
            raise UsageError("save_after_step is for inside the steps loop.")
        self._is_save_requested = True

    def _stamped(self, cursor: dict[str, Any]) -> dict[str, Any]:
        if not self._ranks.is_first:
            return cursor
        before, reports = self._reports_before_loop, self._history.next_report_number()
        return {**cursor, "count": self._count, "before": before, "reports": reports}

    def _warn(self, kind: str, message: str) -> None:
        if self._ranks.is_first:
            warn(kind, message)

    def _check_caller(self) -> None:
        if os.getpid() != self._pid:
            raise UsageError("Only the process that began the run can train it, not a child of it.")

    def _begin_tracking(self) -> None:
        self._signals.hold()
        loop.of_manager = self

    def _stop_tracking(self) -> None:
        self._signals.release()
        if loop.of_manager is self:
            loop.of_manager = None

    def _gather(self, purpose: str, value: Any) -> list[Any]:
        return self._ranks.gather(value)

    def _prepare_buffer(self) -> None:
        if isinstance(self._tracked, Tracked):
            size = snapshot_plan.expected_bytes(self._tracked, self._ranks.count)
            with self._engine() as engine:
                engine.prepare_buffer(size, for_device=gpus.has_started())

    def _before_loop(self) -> None:
        self._signals.is_training, self._has_unsaved_step = True, False
        if self._is_over():
            return
        step = self._loop.steps_done
        if self.is_checkpoint_unread:
            self._warn(
                "unloaded",
                f"steps continues at step {step}, but nothing has been loaded, so the training has "
                "started over. Call track, or load from latest() before the loop.",
            )
        if self._stored_cursor.get("left"):
            self._warn(
                "loop",
                f"The last run left its loop in step {step} before reporting, so that step runs "
                "again on whatever it had changed. Break after the step's report.",
            )
        if self._saves_before_loop and self._tracked:
            self._save({}, self._loop.cursor_at_save(), mid_step=True)
        self._prepare_buffer()

    def _before_step(self) -> None:
        self.metrics_of_step, self._has_reported_in_step = {}, False

    def _after_step(self, planned: int | None) -> None:
        if self._tracked:
            self._save_point(must_save=self._is_over())

    def begin_pass(self) -> int | None:
        # A pass before any step may be set-up code, which a resume must run whole.
        has_no_loop = self._loop.steps_done > 0 and self._ranks.count == 1
        self._step_began, self._batches_in_step = time.monotonic(), 0
        return super().begin_pass() if self._loop.is_inside or has_no_loop else None

    def between_batches(self, ticket: int) -> None:
        self._batches_in_step += 1
        if self._batches_in_step < _LONG_STEP_BATCHES or not self._loop.is_valid(ticket):
            return
        if os.getpid() == self._pid:
            self._signals.is_training = True
            is_long = time.monotonic() - self._step_began >= _LONG_STEP_SECONDS
            signalled = self._signals.received if is_long else 0
            number, due = self._ranks.largest(signalled, is_long and self._is_due(None))
            if number or due:
                self._save({}, self._loop.cursor_at_save(), mid_step=True)
            if number:
                self._exit(number, "the middle of ")

    def _save_point(self, *, must_save: bool = False) -> None:
        self._signals.is_training = True
        self._loop.pass_save_point()
        metrics, self.metrics_of_step = self.metrics_of_step, {}
        is_requested, self._is_save_requested = self._is_save_requested, False
        is_due = must_save or self._is_due(metrics)
        number, due, requested = self._ranks.largest(self._signals.received, is_due, is_requested)
        if number or due or requested:
            self._save(metrics, self._loop.cursor_at_save(), automatic=not requested)
        if number:
            self._exit(number)

    def _is_due(self, metrics: dict[str, Any] | None) -> bool:
        """Rank 0 decides. There are no `metrics` in the middle of a step."""
        if not self._ranks.is_first:
            return False
        label = label_of(metrics or {}, step=self._loop.steps_done, mid_step=metrics is None)
        with self._engine() as engine:
            return engine.is_save_due(label)

    def _save(
        self,
        metrics: dict[str, Any],
        cursor: dict[str, Any],
        *,
        mid_step: bool = False,
        automatic: bool = True,
    ) -> None:
        assert isinstance(self._tracked, Tracked) and self._watch
        began, ranks = time.perf_counter(), self._ranks
        self._watch.on_save()
        fields = {"step": cursor["steps"], "mid_step": mid_step, "automatic": automatic}
        label = label_of(metrics, cursor=self._stamped(cursor), **fields)
        with self._tracked.checkpoint() as checkpoint, self._engine() as engine:
            if ranks.count == 1:
                with checkpoint._source() as source:
                    engine.save(source, label, in_memory=False, persist_memory=False)
            else:
                state = dict(checkpoint._given_dict() or {})
                files = checkpoint._files_in_memory() if ranks.is_first else {}
                replicated = snapshot_plan.replicated_in(state)
                source = describe.source_of(state, files, ranks.rank, replicated, ranks.count)
                ranks.save_together(engine, source, label)
            engine.note_blocked(time.perf_counter() - began)
        self._has_unsaved_step = False

    def _exit(self, number: int, place: str = "") -> NoReturn:
        name, steps = signal.Signals(number).name, self._loop.steps_done
        self._history.end(_core.RunEnd.SIGNALLED, steps, name)
        if self._ranks.is_first:
            logger.warning(
                "Stopped by %s. Run the script again to continue from %sstep %d.",
                name,
                place,
                steps,
            )
        self._signals.pass_on(number)
        raise SystemExit(128 + number)

    def _finish(self, steps: int) -> None:
        self._history.end(_core.RunEnd.FINISHED, steps)
        self._stop_tracking()
        if number := self._signals.received:
            self._exit(number)
        self._score_check.warn_if_absent()

    def leave_loop(self) -> None:
        """A `break` and an exception look the same from here, so only `close` may save."""
        if not self._loop.is_inside or os.getpid() != self._pid or self._history.has_ended:
            return
        self._loop.leave()
        if not isinstance(self._tracked, Tracked):
            return
        with contextlib.suppress(Exception):  # The exception may have been a failure of the GPU.
            self._left_state = self._tracked.fingerprint()
        with self._engine() as engine:
            engine.drain()
        if not self._signals.received:
            self._stop_tracking()
        atexit.register(self._warn_of_exit)

    def _warn_of_exit(self) -> None:
        """The process may be exiting because of a failure, so it is too late to save."""
        if os.getpid() == self._pid and not hasattr(sys, "last_value"):
            self._leave_unsaved("the manager was never closed. Use it in a `with` block")

    def enter_loop(self) -> None:
        """The caller goes on with a loop that it had left, as after `itertools.islice`."""
        if self._left_state is not None and not self._history.has_ended:
            self._left_state = None
            atexit.unregister(self._warn_of_exit)
            self._begin_tracking()

    def close(self, error: BaseException | None) -> None:
        """Save what is unsaved, unless the training has ended in `error`."""
        try:
            if self._history.has_ended or os.getpid() != self._pid:
                return
            steps = self._loop.steps_done
            if isinstance(error, KeyboardInterrupt) or self._signals.was_interrupted:
                self._history.end(_core.RunEnd.SIGNALLED, steps, "SIGINT")
            elif error is None or (isinstance(error, SystemExit) and not error.code):
                self._finish(self._save_at_close())
            else:
                self._history.end(_core.RunEnd.FAILED, steps, f"{type(error).__name__}: {error}")
        finally:
            self.abandon()

    def abandon(self) -> None:
        self._history.abandon()
        self._stop_tracking()
        atexit.unregister(self._warn_of_exit)
        self._cleanup.close()

    def _save_at_close(self) -> int:
        """Returns the number of steps that are done."""
        tracked, cursor, steps = self._tracked, self._position(), self._loop.steps_done
        is_unfinished = cursor["steps"] > steps
        if not (isinstance(tracked, Tracked) and (is_unfinished or self._has_unsaved_step)):
            return int(cursor["steps"])
        if not self._ranks.are_connected:
            return self._leave_unsaved("the process group was destroyed. Close the manager first")
        has_changed = self._left_state is not None and self._left_state != tracked.fingerprint()
        changed, reported = self._ranks.largest(has_changed, self._has_reported_in_step)
        if changed:
            return self._leave_unsaved(
                "the tracked objects changed after the loop. Close the manager before that"
            )
        if is_unfinished and not reported:
            self._save({}, self._loop.cursor_at_save() | {"left": True}, mid_step=True)
            return steps
        self._save(self.metrics_of_step, cursor)
        return int(cursor["steps"])

    def _leave_unsaved(self, reason: str) -> int:
        self._warn("loop", f"The steps since the last checkpoint were not saved, because {reason}.")
        return self._loop.steps_done


class Steps(Iterator[int]):
    """Each `for` gets an iterator of its own, so a `break` is noticed whoever holds this one."""

    def __init__(self, run: Run, steps: Iterator[int]) -> None:
        self._run, self._steps = run, steps

    def __next__(self) -> int:
        self._run.enter_loop()
        return next(self._steps)

    def __iter__(self) -> Iterator[int]:
        try:
            while (step := next(self, None)) is not None:
                yield step
        except GeneratorExit:
            self._run.leave_loop()
            raise

    def __len__(self) -> int:
        """A progress bar asks for this."""
        if (left := self._run.steps_left) is None:
            raise TypeError("An endless loop has no length.")
        return left

    def __bool__(self) -> bool:
        return True
