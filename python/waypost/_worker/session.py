"""A running trial, as its own code sees it."""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple, NoReturn

from waypost import _core
from waypost._checkpoint import Checkpoint
from waypost._checkpoint.contents import OnDisk, Resumed
from waypost._tracking import probe, variables
from waypost._tracking.loop import TrackedLoop
from waypost._tracking.tracked import SavedByFunction, Tracked
from waypost._util import gpus, random_state, user_warnings
from waypost._util.errors import UsageError
from waypost._util.metric_values import simplify
from waypost._util.threads import is_main_thread
from waypost._worker import donor_settings
from waypost._worker.default_max_t import DefaultLimitCheck, ReportRateCheck
from waypost._worker.payload import INITIAL_CHECKPOINT, Payload
from waypost._worker.signals import SignalDeferral

_PROBE_DIRECTORY = os.environ.get(probe.DIRECTORY_VARIABLE)


class StopTrial(BaseException):
    """Unwinds a trial that was told to stop. It passes through `except Exception`."""


@dataclass
class WorkloadProgress:
    """The state that a `tune.workloads` loop will be in once the present step is over."""

    sequencer_state: dict[str, Any]
    is_done: bool
    saves_best: bool
    is_due: bool = False  # Whether a checkpoint is due.


class FilledDirectory(NamedTuple):
    """What `tune.checkpoint_dir` has left for the next report."""

    step: Any
    path: str


class Session(TrackedLoop):
    """Makes a trial's reports and saves, at the times that `StepLoop` and the agent choose."""

    def __init__(
        self,
        client: _core.TrialClient,
        start: dict[str, Any],
        payload: Payload,
        finish_and_exit: Callable[[None], NoReturn],
    ) -> None:
        checkpoint, self._resumed, cursor = _resume_point(client, start)
        super().__init__(start, checkpoint, cursor)
        if checkpoint is None and payload.starts_from_checkpoint:
            self._restores_random_states = False
            self._checkpoint = Checkpoint(os.path.join(start["experiment"], INITIAL_CHECKPOINT))
        self._is_checkpoint_unread = self._checkpoint is not None
        self._is_new_clone = bool(start.get("config_changed")) and not start.get("rank")
        self.bundles = payload.bundles
        self.filled_directory: FilledDirectory | None = None
        gpus.share = min(start.get("resources", {}).get("GPU") or 1, 1)
        self._client = user_warnings.client = client
        self._finish_and_exit = finish_and_exit
        self._pid = os.getpid()
        self._lock = threading.RLock()
        self._stopped = False
        self._is_complete = False  # The search has ended the trial at its loop's last step.
        self._has_skipped_report = False
        self.has_reported = bool(start["checkpoint"])  # In this attempt or an earlier one.
        self._exit_deadline_s = payload.exit_deadline_s
        self._deferral: SignalDeferral | None = None
        self._rank: int = start.get("rank", 0)
        if start.get("ranks", 1) > 1:
            self._defer_signals()  # Every rank must stay alive, even if only rank 0 saves.
        self._saves_before_loop = False
        self._progress: WorkloadProgress | None = None
        self._training_seed: int | None = start.get("training_seed")
        limit = None if start.get("extended_to") else payload.default_iteration_limit
        self._limit_check = DefaultLimitCheck(limit) if limit else None
        self._chosen_limit = None if start.get("extended_to") else payload.chosen_iteration_limit
        self._rate_check: ReportRateCheck | None = None
        self._probe: probe.Probe | None = None
        if _PROBE_DIRECTORY:
            self._probe = probe.Probe(_PROBE_DIRECTORY, start.get("trial", ""), self._rank)
            user_warnings.recorder = self._probe.note_warning

    @property
    def checkpoint(self) -> Checkpoint | None:
        """The checkpoint to resume from. Whoever asks for it is taken to load it."""
        self._is_checkpoint_unread = False
        return self._checkpoint

    def report(
        self, metrics: Mapping[str, Any], checkpoint: Checkpoint | None, *, is_last: bool = False
    ) -> None:
        if self._stopped and isinstance(sys.exc_info()[1], StopTrial):
            return  # The report comes from a `finally` block, whose clean-up should go on.
        self._check_caller()
        self.has_reported = True
        if self._is_complete:
            if self._loop.is_inside:
                self._stop()
            self._warn_of_late_report()
            return
        tracked = self._tracked is not None
        if self.filled_directory:
            checkpoint = self._take_filled_directory(checkpoint)
        if tracked and checkpoint is not None:
            raise UsageError(
                "This trial uses tune.track or tune.workloads, which saves its checkpoints. Put "
                "what this one holds there too, or report every checkpoint yourself."
            )
        if checkpoint is not None and self._is_checkpoint_unread and self._rank == 0:
            self._warn_of_unread_checkpoint()
        if not tracked:
            self._check_donor_settings()
        loop = self._loop
        if not loop.begin_report(is_unchanged=loop.may_be_baseline() and self._is_untrained()):
            self._has_skipped_report = True
            return
        with self._lock:
            self._forget_snapshot()
            if is_last and not tracked and checkpoint is None and "rank" not in self.start:
                self._client.report_returned(metrics, simplify)
                return
            is_final = is_last or (self._progress is not None and self._progress.is_done)
            can_pause = (tracked or checkpoint is not None) and not is_final and loop.can_pause()
            # A committed checkpoint is whole already, so the other ranks have nothing to add.
            if checkpoint is None or (self._rank > 0 and checkpoint._is_committed()):
                may_save = tracked and (self._progress is None or self._progress.saves_best)
                stop, _ = self._client.report(
                    metrics, simplify, tracked=may_save, can_pause=can_pause
                )
            else:
                self._defer_signals()
                cursor = self._with_sequencer_state(loop.cursor_at_report())
                with checkpoint._source(self._rank) as source:
                    stop, _ = self._client.report(
                        metrics,
                        simplify,
                        tracked=tracked,
                        can_pause=can_pause,
                        checkpoint=source,
                        cursor=cursor,
                    )
            is_save_point = loop.end_report(must_stop=stop, is_returned=is_last)
            if self._limit_check and loop.is_inside:
                self._limit_check.on_report()
            if self._rate_check and loop.is_inside:
                self._rate_check.on_report(loop.steps_done)
            if self._probe:
                self._probe_report(self._probe, checkpoint)
            if not (loop.has_begun or tracked):
                self._begin_own_stream()
            if is_save_point and tracked:
                self._save_point()
                if self._watch and not loop.has_begun:
                    self._watch.on_step(has_loop=False)
            elif stop and not tracked:
                self._stop_unless_complete(is_last_step=loop.is_inside and not loop.can_pause())

    def _take_filled_directory(self, reported: Checkpoint | None) -> Checkpoint | None:
        filled, self.filled_directory = self.filled_directory, None
        if filled is None or not os.listdir(filled.path):
            return reported
        if reported is not None and reported != Checkpoint(filled.path):
            raise UsageError(
                "This report has a checkpoint, and tune.checkpoint_dir has made another. Use only "
                "one of the two."
            )
        return Checkpoint(filled.path)

    def _save_filled_directory(self) -> None:
        """Save what the function wrote after its last report."""
        if checkpoint := self._take_filled_directory(None):
            if self._tracked is not None or self.start.get("ranks", 1) > 1:
                raise UsageError(
                    "No report follows the last tune.checkpoint_dir, which only a trial with one "
                    "rank and no tune.track can save. Report after it."
                )
            self._forget_snapshot()
            steps, scored = self._loop.steps_done, self._loop.pass_save_point()
            _, save = self._client.save_point(
                steps, scored=scored, must_save=True, returned=True, is_due=None
            )
            if save:
                with checkpoint._source(self._rank) as source:
                    self._client.save(source, self._loop.cursor_at_return())

    def _check_donor_settings(self) -> None:
        if self._is_new_clone and self._checkpoint:
            self._is_new_clone = False
            donor_settings.warn_if_restored(self._checkpoint, self.start["config"])

    def _warn_of_unread_checkpoint(self) -> None:
        self._is_checkpoint_unread = False
        user_warnings.warn(
            "unloaded",
            "The trainable never asked for the checkpoint that it should continue from, so its "
            "training has started over. Before the loop, load from tune.get_checkpoint() unless "
            "it is None.",
        )

    def _is_untrained(self) -> bool:
        """Whether the tracked objects are as they were built or restored, on every rank."""
        if not isinstance(self._tracked, Tracked):
            return False
        is_same = self._is_as_built()
        if self.start.get("ranks", 1) == 1:
            return is_same
        return all(self._client.gather("is about to report", is_same))

    def _begin_own_stream(self) -> None:
        """Have a clone, which was built with its donor's seed, draw other numbers from here on."""
        if self._training_seed is not None:
            random_state.seed_all(self._training_seed)
            self._training_seed = None

    def _tracked_ids(self) -> set[int]:
        return self._tracked.part_ids() if isinstance(self._tracked, Tracked) else set()

    def _probe_report(self, recorder: probe.Probe, checkpoint: Checkpoint | None) -> None:
        step = self._loop.cursor_at_report()["steps"]
        if checkpoint is not None:
            recorder.note_state(step, checkpoint._given_dict())
        if not self._loop.has_begun:
            found = variables.on_the_stack()
            recorder.note_variables(step, found, self._tracked_ids(), only_stateful=True)

    def _forget_snapshot(self) -> None:
        """Drop the snapshot that the trial resumed from, whose memory the next message returns."""
        if self._resumed:
            self._resumed.snapshot, self._resumed = None, None

    def _defer_signals(self) -> None:
        self._deferral = self._deferral or SignalDeferral(
            self._client.note_signal, self._exit_deadline_s
        )

    def close(self) -> None:
        self._forget_snapshot()
        self._cleanup.close()
        user_warnings.client = user_warnings.recorder = None
        if self._deferral:
            self._deferral.end()

    def new_staging_directory(self) -> str:
        return self._client.new_staging_directory()

    def private_copy(self) -> Any:
        from waypost._worker.private_copy import make_private_copy

        copy = make_private_copy(self.checkpoint, self.new_staging_directory(), self._rank)
        self._cleanup.push(copy)
        return copy

    def send_profile(self, profile: dict[str, Any]) -> None:
        if self._rank == 0 and "rank" in self.start and os.getpid() == self._pid:
            self._client.notify({"op": "profile", "profile": profile})

    def _begin_tracking(self) -> None:
        self._defer_signals()
        self._client.announce_tracking()

    def _gather(self, purpose: str, value: Any) -> list[Any]:
        return self._client.gather(purpose, value)

    def steps(self, count: int | None) -> Iterator[int]:
        self._check_caller()
        if self._loop.has_begun:
            raise UsageError("A trial has one tune.steps loop. Use range for the others.")
        if self._checkpoint and not self._loop.resumes and self._stored_cursor.get("steps"):
            self._warn_of_repeated_reports()
        if count and count == self._chosen_limit:
            self._rate_check = ReportRateCheck(count)
        extended = None if count is None else max(count, self.start.get("extended_to", 0))
        self._saves_before_loop = self._loop.begin(extended)
        return self._run_loop(count)

    def _warn_of_repeated_reports(self) -> None:
        if self._loop.steps_done > self._stored_cursor["steps"] and not self._has_skipped_report:
            user_warnings.warn(
                "repeated",
                "A report before tune.steps was made again after a resume, so the history holds it "
                "twice. Make it only if tune.get_checkpoint() is None.",
            )

    @property
    def stored_sequencer_state(self) -> dict[str, Any] | None:
        """The `WorkloadProgress.sequencer_state` that the checkpoint stored."""
        return self._stored_cursor.get("workloads")

    def workload_steps(
        self, progress: WorkloadProgress, save: Callable[[str], object] | None
    ) -> Iterator[int]:
        """Like `steps`, but the loop ends when `progress.is_done` is set."""
        self._check_caller()
        if (save is None) == (self._tracked is None) and not self._loop.has_begun:
            raise UsageError(
                "tune.workloads needs to know what to save. Either call tune.track(...) before it "
                "or pass save=, a function that fills a directory, but not both."
            )
        steps = self.steps(None)
        if save:
            self._begin_tracking()
            self._tracked = SavedByFunction(
                save if self._rank == 0 else None, self.new_staging_directory
            )
        self._progress = progress
        return steps

    def _is_over(self) -> bool:
        return self._progress.is_done if self._progress else self._loop.is_over()

    def _before_loop(self) -> None:
        if self._saves_before_loop:
            self._save_point(must_save=True)

    def _before_step(self) -> None:
        if self._probe:
            step, found = self._loop.steps_done + 1, variables.on_the_stack()
            self._probe.note_variables(step, found, self._tracked_ids())

    def _after_step(self, planned: int | None) -> None:
        if self._limit_check:
            self._limit_check.on_step_end(self._loop.steps_done, planned)
        is_over = self._is_over()
        self._save_point(must_save=is_over, is_last_step=is_over)

    def on_return(self) -> None:
        if not (self._stopped or self._is_complete):
            self._save_filled_directory()
        if self._loop.saves_at_return() and not (self._stopped or self._is_complete):
            self._save_point(returned=True)
        gpus.finish_collectives()

    def _save_point(
        self, *, must_save: bool = False, returned: bool = False, is_last_step: bool = False
    ) -> None:
        if self._tracked is None:
            return
        with self._lock:
            self._forget_snapshot()
            if self._probe and isinstance(self._tracked, Tracked):
                self._probe.note_state(self._loop.steps_done, self._tracked.own_state())
            is_due = self._progress.is_due if self._progress else None
            steps, scored = self._loop.steps_done, self._loop.pass_save_point()
            stop, save = self._client.save_point(
                steps, scored=scored, must_save=must_save, returned=returned, is_due=is_due
            )
            if save:
                self._save_tracked(self._tracked, returned=returned)
            if stop:
                self._stop_unless_complete(is_last_step=is_last_step)

    def _save_tracked(self, tracked: Tracked | SavedByFunction, *, returned: bool) -> None:
        if self._watch:
            self._watch.on_save()
        with tracked.checkpoint() as checkpoint, checkpoint._source(self._rank) as source:
            cursor = self._loop.cursor_at_return() if returned else self._loop.cursor_at_save()
            self._client.save(source, self._with_sequencer_state(cursor))
        self._loop.note_saved()

    def first_tracked(self, kind: type) -> Any:
        return super().first_tracked(kind) if os.getpid() == self._pid else None

    def begin_pass(self) -> int | None:
        return None if self._progress else super().begin_pass()

    def between_batches(self, ticket: int) -> None:
        if self._tracked is None or not self._loop.is_valid(ticket) or self._stopped:
            return
        with self._lock:
            self._forget_snapshot()
            stop, _ = self._client.mid_step(self._loop.steps_done, scored=self._loop.end_batch())
            if stop:
                self._save_tracked(self._tracked, returned=False)
                self._stop()

    def _with_sequencer_state(self, cursor: dict[str, Any]) -> dict[str, Any]:
        return {**cursor, "workloads": self._progress.sequencer_state} if self._progress else cursor

    def _stop_unless_complete(self, *, is_last_step: bool) -> None:
        """Let the code after the loop run, if no step is left and no later attempt would run it."""
        self._is_complete = is_last_step and self._client.is_ended
        if self._limit_check and self._client.is_ended and not self._loop.has_begun:
            self._limit_check.on_ended_without_loop(self._loop.steps_done)
        if not self._is_complete:
            self._stop()

    def _warn_of_late_report(self) -> None:
        user_warnings.warn(
            "late-report",
            "A report after the last step is not recorded, because the scheduler or stop= has "
            "ended the trial there. To record it, raise max_t or that limit by one.",
        )

    def _stop(self) -> NoReturn:
        self._stopped = True
        # This comes before the trial's own clean-up, which may abort the process group.
        gpus.finish_collectives()
        # An exception would end only the thread that reported.
        if not is_main_thread():
            self._finish_and_exit(None)
        raise StopTrial

    def _check_caller(self) -> None:
        if os.getpid() != self._pid:
            raise UsageError("Only the trial's own process can report, not a child of it.")
        if self._stopped:
            self._finish_and_exit(None)  # The trial caught StopTrial and carried on.


def _resume_point(
    client: _core.TrialClient, start: dict[str, Any]
) -> tuple[Checkpoint | None, Resumed | None, dict[str, Any]]:
    """The checkpoint, its contents if they are in memory, and its cursor."""
    path = start["checkpoint"]
    if snapshot := start.get("snapshot"):
        contents = Resumed(path, client.resumed_source(), snapshot["written"])
        return Checkpoint._of(contents), contents, snapshot["cursor"] or {}
    stored = _core.Reader.of_directory(path, required=True) if path else None
    if stored is None:
        return None, None, {}
    checkpoint = Checkpoint._of(OnDisk(path, committed=True, is_current=True))
    return checkpoint, None, stored.about("cursor") or {}


current: Session | None = None
