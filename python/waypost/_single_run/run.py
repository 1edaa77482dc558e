"""A manager's `track`, `steps` and `report`: a trial's loop, in the caller's own process."""

import contextlib
import os
import signal
import threading
import time
from collections.abc import Iterator, Mapping
from typing import Any, NoReturn

from waypost import _core
from waypost._checkpoint import describe
from waypost._single_run import snapshot_plan
from waypost._single_run.labels import OpenEngine, checkpoint_at, label_of
from waypost._single_run.ranks import Ranks
from waypost._tracking import loop
from waypost._tracking.tracked import Tracked
from waypost._util import metric_values
from waypost._util.errors import BusyError, UsageError, WaypostError
from waypost._util.log import logger
from waypost._util.user_warnings import warn
from waypost._worker.signals import SignalDeferral


class Run(loop.TrackedLoop):
    """Continues from the manager's newest sound checkpoint. Rank 0 owns the directory."""

    def __init__(self, engine: OpenEngine, path: str, shown_path: str) -> None:
        self._engine, self._path = engine, shown_path
        self._pid = os.getpid()
        self._ranks = ranks = Ranks.with_own_group()
        if len(paths := set(ranks.gather(shown_path))) > 1:
            raise UsageError(
                f"The ranks' managers have different directories: {', '.join(sorted(paths)[:2])}. "
                "Give every rank the same one."
            )
        self._lease: _core.Lease | None = None
        name, self._fields, self._score = ranks.from_first(self._take_over)
        checkpoint = (
            checkpoint_at(os.path.join(path, name), self._fields, self._lease) if name else None
        )
        start = {"seed": 0} | (
            {"rank": ranks.rank, "ranks": ranks.count} if ranks.count > 1 else {}
        )
        super().__init__(start, checkpoint, _cursor_in(self._fields))
        self.is_checkpoint_unread = checkpoint is not None
        self._count: int | None = None
        self._metrics: dict[str, Any] = {}  # What the present step has reported.
        self._has_reported_in_step = False
        self._reported_names: set[str] | None = set()  # It is None once the score has come.
        self._is_save_requested = False
        self._deferral: SignalDeferral | None = None
        self._left_state: list[str] | None = None  # A fingerprint, if a step was left unfinished.
        self._is_training = self._has_ended = False

    def _take_over(self) -> tuple[str | None, dict[str, Any], str | None]:
        """Returns the name and fields of the checkpoint to resume from, and the score's name."""
        with self._engine() as engine:
            if not engine.persists():
                raise UsageError(
                    "With num_to_keep=0 a manager writes nothing, so a run could not resume. Set "
                    "keep_last, or a num_to_keep of 1 or more."
                )
            try:
                engine.claim()
            except BusyError as error:
                if self._ranks.count > 1 or os.environ.get("WORLD_SIZE", "1") == "1":
                    raise
                raise BusyError(
                    f"{error} If that is another rank of this job, call "
                    "torch.distributed.init_process_group before the manager's track."
                ) from None
            path, fields, self._lease = engine.choose_newest() or ("", {}, None)
            cursor = _cursor_in(fields)
            number = cursor.get("reports") if path else 0
            engine.begin_history(cursor.get("steps", 0), number, self._ranks.count)
            return os.path.basename(path) or None, fields, engine.score_attribute()

    @property
    def is_tracking(self) -> bool:
        return self._tracked is not None

    def track(self, objects: dict[str, Any]) -> None:
        super().track(objects)
        self.is_checkpoint_unread = False
        loop.of_manager = self
        # A resumed run waits for its loop, since loading needs memory too.
        if self._checkpoint is None:
            self._prepare_buffer()

    def steps(self, count: int | None) -> Iterator[int]:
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
        self._count = count
        self._loop.begin(count)
        if self._ranks.is_first:
            with self._engine() as engine:
                engine.begin_loop(count, is_new=not self._loop.resumes)
        return self._steps()

    def _steps(self) -> Iterator[int]:
        try:
            yield from self._run_loop(self._stored_cursor.get("count"))
        except GeneratorExit:
            self._on_leaving_step()
            raise
        if self._tracked:
            self._finish(self._loop.steps_done)

    def report(self, metrics: Mapping[str, Any]) -> None:
        self._check_caller()
        step_loop = self._loop
        if not step_loop.begin_report(
            is_unchanged=step_loop.may_be_baseline() and self._is_as_built()
        ):
            return
        if self._ranks.is_first:
            label = label_of(metrics)
            with self._engine() as engine:
                engine.report(self._position()["steps"] + (not step_loop.has_begun), label)
            if step_loop.is_inside or not step_loop.has_begun:
                self._metrics |= label.metrics()
            self._note_names(metrics)
        self._has_reported_in_step |= step_loop.is_inside
        is_save_point = step_loop.end_report(must_stop=False, is_returned=False)
        if is_save_point and self._watch:
            self._save_point()
            self._watch.on_step(has_loop=False)

    def _position(self) -> dict[str, Any]:
        """The cursor, if the step that has begun counts as done."""
        return self._loop.cursor_at_return()

    def fields_for_save(self, step: int | None) -> dict[str, Any]:
        """The label of a checkpoint that the caller saves. By default its step counts as done."""
        cursor = self._position()
        if step is not None and not self._loop.has_begun:
            cursor = {"loop": True, "steps": step}
        return {"step": cursor["steps"] if step is None else step, "cursor": self._stamped(cursor)}

    @property
    def metrics_of_step(self) -> dict[str, Any]:
        return self._metrics

    def request_save(self) -> None:
        if self._loop.has_begun and not self._loop.is_inside:
            raise UsageError("save_after_step is for inside the steps loop.")
        self._is_save_requested = True

    def _stamped(self, cursor: dict[str, Any]) -> dict[str, Any]:
        if not self._ranks.is_first:
            return cursor
        with self._engine() as engine:
            return {**cursor, "count": self._count, "reports": engine.next_report_number()}

    def _note_names(self, metrics: Mapping[str, Any]) -> None:
        if not self._score or self._reported_names is None:
            return
        if metric_values.find(metrics, self._score) is not metric_values.ABSENT:
            self._reported_names = None
        elif not self._reported_names.issuperset(metrics):
            self._reported_names.update(metrics)
            # A score may come only now and then, but not under nearly the same name as this.
            if any(_is_like(name, self._score) for name in metrics):
                self._warn_of_missing_score()

    def _warn_of_missing_score(self) -> None:
        names, self._reported_names = self._reported_names, None
        if self._score and names and self._tracked:
            hint = _core.did_you_mean(self._score, sorted(names))
            warn(
                "ignored",
                f"No report has had '{self._score}', the checkpoint_score_attribute, so no "
                f"checkpoint is ranked.{hint}",
                "checkpoint_score_attribute",
            )

    def _check_caller(self) -> None:
        if os.getpid() != self._pid:
            raise UsageError("Only the process that began the run can train it, not a child of it.")

    def _begin_tracking(self) -> None:
        if threading.current_thread() is not threading.main_thread():
            warn(
                "signals",
                "Python gives signals only to the main thread, so a SIGTERM will end this run "
                "without a last save. Call track on the main thread.",
            )
        self._deferral = SignalDeferral(self._on_signal, None)

    def _on_signal(self) -> None:
        if self._deferral and not self._is_training:
            # There is nothing to save yet, and the set-up code may take long.
            self._deferral.end()
            signal.raise_signal(self._deferral.received)
            self._deferral = SignalDeferral(self._on_signal, None)  # The program has handled it.
        elif self._ranks.is_first:
            # This may have interrupted a write to the log, so it uses no buffer and no lock.
            with contextlib.suppress(OSError):
                os.write(2, b"Waypost got a signal, and will save and exit when this step ends.\n")

    def _gather(self, purpose: str, value: Any) -> list[Any]:
        return self._ranks.gather(value)

    def _prepare_buffer(self) -> None:
        if isinstance(self._tracked, Tracked):
            size = snapshot_plan.expected_bytes(self._tracked, self._ranks.count)
            with self._engine() as engine:
                engine.prepare_buffer(size, for_device=snapshot_plan.uses_gpu())

    def _before_loop(self) -> None:
        self._metrics, self._is_training = {}, True
        if self._is_over():
            return
        if self.is_checkpoint_unread and self._ranks.is_first:
            warn(
                "unloaded",
                f"steps continues at step {self._loop.steps_done}, but nothing has been loaded, so "
                "the training has started over. Call track, or load from latest() before the loop.",
            )
        if self._stored_cursor.get("left") and self._ranks.is_first:
            warn(
                "loop",
                f"The last run left its loop in step {self._loop.steps_done} before reporting, so "
                "that step runs again on whatever it had changed. Break after the step's report.",
            )
        self._prepare_buffer()

    def _before_step(self) -> None:
        self._metrics, self._has_reported_in_step = {}, False

    def _after_step(self, planned: int | None) -> None:
        if self._tracked:
            self._save_point(must_save=self._is_over())

    def begin_pass(self) -> int | None:
        self._is_training = True
        return super().begin_pass()

    def between_batches(self, ticket: int) -> None:
        if self._loop.is_valid(ticket) and os.getpid() == self._pid:
            self._save_if_due({}, must_save=False, is_mid_step=True)

    def _save_point(self, *, must_save: bool = False) -> None:
        self._is_training = True
        self._loop.pass_save_point()
        metrics, self._metrics = self._metrics, {}
        is_requested, self._is_save_requested = self._is_save_requested, False
        self._save_if_due(metrics, must_save=must_save, is_requested=is_requested)

    def _save_if_due(
        self,
        metrics: dict[str, Any],
        *,
        must_save: bool,
        is_requested: bool = False,
        is_mid_step: bool = False,
    ) -> None:
        is_due = must_save
        if self._ranks.is_first and not is_due:
            with self._engine() as engine:
                is_due = engine.is_save_due(
                    label_of(metrics, step=self._loop.steps_done, mid_step=is_mid_step)
                )
        number, due, requested = self._ranks.largest(self._received(), is_due, is_requested)
        if number or due or requested:
            cursor = self._loop.cursor_at_save()
            self._save(metrics, cursor, mid_step=is_mid_step, automatic=not requested)
        if number:
            self._exit(number)

    def _save(self, metrics: dict[str, Any], cursor: dict[str, Any], **fields: bool) -> None:
        assert isinstance(self._tracked, Tracked) and self._watch
        began, ranks = time.perf_counter(), self._ranks
        self._watch.on_save()
        label = label_of(metrics, step=cursor["steps"], cursor=self._stamped(cursor), **fields)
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
        if not fields.get("mid_step"):
            self._loop.note_saved()

    def _received(self) -> int:
        return self._deferral.received if self._deferral else 0

    def _exit(self, number: int) -> NoReturn:
        name, steps = signal.Signals(number).name, self._loop.steps_done
        self._end(_core.RunEnd.SIGNALLED, steps, name)
        if self._ranks.is_first:
            logger.warning(
                "Stopped by %s. Run the script again to continue from step %d.", name, steps
            )
        if self._deferral:
            self._deferral.received = 0
            self._deferral.call_own_handler(number)
        raise SystemExit(128 + number)

    def _end(self, end: _core.RunEnd, steps: int, detail: str = "") -> None:
        """Wait for the writes, and record how the training ended."""
        with self._engine() as engine:
            try:
                engine.wait()
            except WaypostError as error:
                self._record_end(_core.RunEnd.FAILED, steps, str(error))
                raise
            self._record_end(end, steps, detail)

    def _record_end(self, end: _core.RunEnd, steps: int, detail: str) -> None:
        self._has_ended = True
        if self._ranks.is_first:
            with self._engine() as engine:
                engine.end_history(steps, end, detail)

    def _finish(self, steps: int) -> None:
        self._end(_core.RunEnd.FINISHED, steps)
        self._stop_tracking()
        if number := self._received():
            self._exit(number)
        self._warn_of_missing_score()

    def _on_leaving_step(self) -> None:
        """A `break` and an exception look the same from here, so only `close` may save."""
        if not isinstance(self._tracked, Tracked) or os.getpid() != self._pid or self._has_ended:
            return
        with contextlib.suppress(Exception):  # The exception may have been a failure of the GPU.
            self._left_state = self._tracked.fingerprint()
        with self._engine() as engine:
            engine.drain()
        if not self._received():
            self._stop_tracking()

    def _stop_tracking(self) -> None:
        if self._deferral:
            self._deferral.end()
        if loop.of_manager is self:
            loop.of_manager = None

    def close(self, error: BaseException | None) -> None:
        """Save what is unsaved, unless the training has ended in `error`."""
        try:
            if self._has_ended or os.getpid() != self._pid:
                return
            if error is None or (isinstance(error, SystemExit) and not error.code):
                self._finish(self._save_at_close())
            else:
                detail = f"{type(error).__name__}: {error}"[:1000]
                self._end(_core.RunEnd.FAILED, self._loop.steps_done, detail)
        finally:
            self.abandon()

    def abandon(self) -> None:
        self._has_ended = True
        self._stop_tracking()
        self._cleanup.close()

    def _save_at_close(self) -> int:
        """Returns the number of steps that are done."""
        step_loop, ranks, cursor = self._loop, self._ranks, self._position()
        tracked = self._tracked
        is_unfinished = cursor["steps"] > step_loop.steps_done
        is_unsaved = is_unfinished or (
            not step_loop.has_begun
            and not self._is_as_built()
            and step_loop.steps_done > self._stored_cursor.get("steps", 0)
        )
        if not (isinstance(tracked, Tracked) and is_unsaved):
            return int(cursor["steps"])
        if not ranks.are_connected:
            return self._leave_unsaved("the process group was destroyed. Close the manager first")
        has_changed = self._left_state not in (None, tracked.fingerprint())
        changed, reported = ranks.largest(has_changed, self._has_reported_in_step)
        if changed:
            return self._leave_unsaved(
                "the tracked objects changed after the loop. Close the manager before that"
            )
        if is_unfinished and not reported:
            self._save(
                {}, step_loop.cursor_at_save() | {"left": True}, mid_step=True, automatic=True
            )
            return step_loop.steps_done
        self._save(self._metrics, cursor, automatic=True)
        return int(cursor["steps"])

    def _leave_unsaved(self, reason: str) -> int:
        if self._ranks.is_first:
            warn("loop", f"The steps since the last checkpoint were not saved, because {reason}.")
        return self._loop.steps_done


def _cursor_in(fields: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint that was saved with only a step continues after that step."""
    by_step = {"loop": True, "steps": fields["step"]} if "step" in fields else {}
    return fields.get("cursor") or by_step


def _is_like(name: str, score: str) -> bool:
    """Whether the names differ only in case and punctuation."""
    return [*filter(str.isalnum, name.lower())] == [*filter(str.isalnum, score.lower())]
