"""Saves and resumes a call of a framework's own training loop inside a trial."""

import contextlib
import json
import weakref
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from waypost._checkpoint import Checkpoint
from waypost._util.errors import UsageError
from waypost._worker import session, trial_api

# This file lies beside the model's, and says how far the call had come in the callback's own terms.
PROGRESS_FILE = "waypost_progress.json"

Progress = dict[str, Any]


@dataclass
class _Calls:
    saved: Progress | None
    has_foreign_checkpoint: bool  # Whether no callback saved the trial's checkpoint.
    begun: int = 0
    reports: int = 0  # The callbacks' reports in the trial's history, as far as they are known.


_by_session: weakref.WeakKeyDictionary[session.Session, _Calls] = weakref.WeakKeyDictionary()


def is_in_trial() -> bool:
    return session.current is not None


def refuse_steps_loop() -> None:
    """Raise inside a `tune.steps` loop, whose resume would skip the rest of the training call."""
    if session.current and session.current.steps_done is not None:
        raise UsageError(
            "This callback saves in the middle of training, and a resumed tune.steps loop would "
            "skip the rest of that step. Use range in place of tune.steps."
        )


def progress_of_next_call(framework: str) -> Progress | None:
    """How far the checkpoint had come, if the call that begins next is the one that saved it."""
    if session.current is None:
        return None
    calls = _calls()
    saved = calls.saved
    is_next = saved and (saved["framework"], saved["call"]) == (framework, calls.begun)
    return saved if is_next else None


@contextlib.contextmanager
def saved_model(filename: str, checkpoint: Checkpoint | None) -> Iterator[str]:
    if not isinstance(checkpoint, Checkpoint):
        raise UsageError(f"A model is loaded from a Checkpoint, not from {checkpoint!r}.")
    with checkpoint.as_directory() as directory:
        path = Path(directory, filename)
        if not path.is_file():
            raise UsageError(
                f"{checkpoint} has no file '{filename}'. Use a checkpoint that this callback "
                "saved, and the filename that it had then."
            )
        yield str(path)


class TrainingCall:
    """One call of a training loop. A trial may make several, as for folds, known by their order."""

    def __init__(self, framework: str, is_loaded: Callable[[Progress], bool]) -> None:
        """Begin a call. `is_loaded` tells whether the trial's own code has resumed the model."""
        calls = _calls()
        if calls.saved and calls.saved["framework"] == framework and is_loaded(calls.saved):
            calls.saved = None
        self.resumes_from = progress_of_next_call(framework)
        self._identity = {"framework": framework, "call": calls.begun}
        # An earlier call runs again for its result, but its reports are in the history already.
        self.is_repeat = bool(calls.saved and calls.begun < calls.saved["call"])
        self.may_load_foreign = calls.has_foreign_checkpoint and calls.begun == 0
        calls.begun += 1
        if self.resumes_from:
            calls.saved = None
        self._calls, start = calls, _start()
        self._extended_to: int = 0 if self.is_repeat else start.get("extended_to", 0)
        # A clone seeds the generators with this, where a resume would restore them.
        self.training_seed: int | None = start.get("training_seed")

    def reports_left(self) -> int:
        """At most how many reports an extended trial has yet to make. Any other trial has 0."""
        return max(self._extended_to - self._calls.reports, 0)

    def report(self, metrics: dict[str, Any]) -> None:
        if not self.is_repeat:
            self._calls.reports += 1
            trial_api.report(metrics)

    def report_and_save(
        self, metrics: dict[str, Any], save: Callable[[Path], Progress], is_last: bool
    ) -> None:
        if not is_last:
            refuse_steps_loop()
        if self.is_repeat or trial_api.get_context().get_world_rank() > 0:
            self.report(metrics)
            return
        with self.saving(metrics) as (directory, progress):
            progress.update(save(directory))

    @contextlib.contextmanager
    def saving(self, metrics: Mapping[str, Any]) -> Iterator[tuple[Path, Progress]]:
        """Yield a directory and a progress record to fill, and report them when the block ends."""
        with trial_api.staging_dir() as directory:
            self._calls.reports += 1
            progress: Progress = {**self._identity, "reports": self._calls.reports}
            yield Path(directory), progress
            if trial_api.get_context().get_world_rank() == 0:
                Path(directory, PROGRESS_FILE).write_text(json.dumps(progress))
            trial_api.report(metrics, checkpoint=Checkpoint.from_directory(directory))


def _calls() -> _Calls:
    current = session.current
    assert current is not None
    if current not in _by_session:
        # A tune.steps loop skips calls by itself, and then the resume is up to its code.
        resumes = current.checkpoint if current.steps_done is None else None
        saved = _progress_in(resumes) if resumes else None
        # A search's initial checkpoint counts the reports of another trial.
        reports = saved.get("reports", 0) if saved and current.start["checkpoint"] else 0
        _by_session[current] = _Calls(saved, resumes is not None and saved is None, reports=reports)
    return _by_session[current]


def _start() -> dict[str, Any]:
    assert session.current is not None
    return session.current.start


def _progress_in(checkpoint: Checkpoint) -> Progress | None:
    with checkpoint.as_directory() as directory:
        path = Path(directory, PROGRESS_FILE)
        return json.loads(path.read_text()) if path.is_file() else None
