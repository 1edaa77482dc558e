"""What a callback keeps beside a framework's own checkpoint, so that a trial can go on from it."""

import contextlib
import os
import weakref
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from waypost import _core, tune
from waypost._errors import UsageError
from waypost._in_place import InPlace
from waypost._worker import as_built, session
from waypost.tune.integration._training_call import refuse_steps_loop

_loops_begun: weakref.WeakKeyDictionary[session.Session, int] = weakref.WeakKeyDictionary()


class Attempt:
    """One call of a framework's training loop, inside a trial."""

    def __init__(self) -> None:
        assert session.current is not None
        refuse_steps_loop()
        self._number = _loops_begun.get(session.current, 0)
        _loops_begun[session.current] = self._number + 1
        self._rank = tune.get_context().get_world_rank()
        self._parts: InPlace | None = None
        self._as_built: as_built.Settings = {}

        self.checkpoint = tune.get_checkpoint()
        self.notes: dict[str, Any] = {}
        if self.checkpoint:
            with self.checkpoint.as_directory() as directory:
                self.notes = _read_notes(directory, self._rank)
        # A trial may train several times, and its checkpoint belongs to one of them.
        saved_in = self.notes.get("loop", 0)
        self.is_in_history = self._number < saved_in
        if self._number != saved_in:
            self.checkpoint, self.notes = None, {}

    def stays_stopped(self, note: str) -> bool:
        """Whether that note records an early stop that still holds. A clone gets a new chance."""
        return bool(self.notes.get(note)) and not tune.get_context().config_changed

    def record_settings(self, optimizers_and_schedulers: Sequence[Any]) -> None:
        """Call it when they are built, before the framework loads their states."""
        self._parts = InPlace(list(optimizers_and_schedulers))
        self._as_built = as_built.settings_of(self._parts)

    def apply_new_settings(self) -> None:
        """Call it once the framework has loaded their states, with the donor's settings."""
        old = self.notes.get("as_built", self._as_built)
        if self._parts and old != self._as_built:
            merged = as_built.with_new_settings(self._parts.state(), old, self._as_built)
            self._parts.restore(merged)

    @contextlib.contextmanager
    def reporting(self, metrics: Mapping[str, Any], **notes: Any) -> Iterator[str]:
        """A directory for the framework's files, which is reported when the block ends."""
        with tune.staging_dir() as directory:
            yield directory
            notes |= {"loop": self._number, "as_built": self._as_built}
            torch.save(notes, _notes_path(directory, self._rank))
            tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(directory))


def _notes_path(directory: str, rank: int) -> str:
    return os.path.join(directory, f"resume_rank_{rank}.pt")


def _read_notes(directory: str, rank: int) -> dict[str, Any]:
    """Empty for a checkpoint that these callbacks did not write."""
    for owner in (rank, 0):
        if os.path.exists(path := _notes_path(directory, owner)):
            notes: dict[str, Any] = torch.load(path, weights_only=True)
            if owner != rank:  # A rank that is new here must not draw rank 0's numbers.
                notes.pop("random_states", None)
            return notes
    return {}


def metric_names(metrics: Any) -> dict[str, str]:
    """The framework's name for each name to report. Empty means all."""
    listed = [metrics] if isinstance(metrics, str) else [] if metrics is None else metrics
    if isinstance(listed, Mapping | list | tuple):
        pairs = list(listed.items() if isinstance(listed, Mapping) else ((n, n) for n in listed))
        if all(isinstance(name, str) for pair in pairs for name in pair):
            return dict(pairs)
    raise UsageError(
        "metrics takes a name, a list of names, or a dict from the name to report to the "
        f"logged name, such as {{'loss': 'val_loss'}}, not {metrics!r}."
    )


def pick_metrics(names: Mapping[str, str], logged: Mapping[str, Any]) -> dict[str, Any]:
    if not names:
        return dict(logged)
    return {name: logged[source] for name, source in names.items() if source in logged}


def missing_metric(name: str, logged: Mapping[str, Any]) -> UsageError:
    return UsageError(
        f"The Trainer has logged no '{name}'.{_core.did_you_mean(name, list(logged))} It has "
        f"logged {sorted(logged)}. Name those in the callback's metrics, or log this one."
    )
