"""Saves and restores what a torch framework's checkpoint lacks: each rank's notes and settings."""

import contextlib
import os
import pickle
import sys
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import torch

from waypost import tune
from waypost._checkpoint import in_place, pickling, stateful
from waypost._tracking import clone_settings
from waypost._tracking.module_attributes import ModuleAttributes
from waypost.tune.integration._training_call import TrainingCall, refuse_steps_loop


class TorchCall:
    """One call of a framework's training loop, inside a trial."""

    def __init__(self) -> None:
        refuse_steps_loop()
        self._call = call = TrainingCall("torch", is_loaded=lambda _: False)
        self._rank = tune.get_context().get_world_rank()
        self._parts: dict[tuple[Any, ...], Any] = {}
        self._initial_settings: clone_settings.Settings = {}
        self._model: Any = None
        self._attributes: ModuleAttributes | None = None

        self.is_in_history = call.is_repeat
        self.reports_left = call.reports_left
        self.checkpoint = (
            tune.get_checkpoint() if call.resumes_from or call.may_load_foreign else None
        )
        self.training_seed = call.training_seed if self.checkpoint else None
        # The directory needs no second check: TrainingCall verified it when it read the progress.
        self.notes = _read_notes(self.checkpoint.path, self._rank) if self.checkpoint else {}
        self._saved_attributes: bytes | None = self.notes.get("attributes")

    def stays_stopped(self, note: str) -> bool:
        """Whether that note records an early stop that still holds. A clone is allowed to go on."""
        return bool(self.notes.get(note)) and not tune.get_context().config_changed

    def record_settings(self, optimizers_and_schedulers: Sequence[Any]) -> None:
        """Record the settings that the optimizers and schedulers were built with.

        Call this before their states are loaded.
        """
        self._parts = {(index,): part for index, part in enumerate(optimizers_and_schedulers)}
        self._initial_settings = clone_settings.settings_of(self._parts)
        for part in optimizers_and_schedulers if self.checkpoint else ():
            _correct_next_load(part)

    def apply_new_settings(self) -> None:
        """Replace the donor's settings with this trial's. Call this after the states are loaded."""
        old = self.notes.get("as_built", self._initial_settings)
        clone_settings.apply(self._parts, old, self._initial_settings)

    def begin_training(self, model: Any) -> None:
        """Note the attributes that the model was built with, and restore those that had changed."""
        # Lightning resets its metrics after a save, and would not after a resume.
        metric = getattr(sys.modules.get("torchmetrics"), "Metric", ())
        self._model, self._attributes = model, ModuleAttributes(model, ("model",), metric)
        if self._saved_attributes:
            self._attributes.restore(model, pickle.loads(self._saved_attributes))

    def capture_attributes(self) -> None:
        """Have the following reports save the model's attributes as they are now."""
        if self._attributes:
            self._saved_attributes = pickling.dumps(self._attributes.capture(self._model))

    @contextlib.contextmanager
    def reporting(self, metrics: Mapping[str, Any], **notes: Any) -> Iterator[str]:
        """Yield a directory for the framework's files, and report it when the block ends."""
        with self._call.saving(metrics) as (directory, _):
            yield str(directory)
            notes["attributes"] = self._saved_attributes
            torch.save(
                notes | {"as_built": self._initial_settings}, _notes_path(directory, self._rank)
            )


def _correct_next_load(part: Any) -> None:
    """Have the framework load this optimizer or scheduler as `tune.track` would."""

    def load(state: Any) -> None:
        del vars(part)["load_state_dict"]
        stateful.load(part, in_place.Restorer().with_live_objects(part, state))

    vars(part)["load_state_dict"] = load


def _notes_path(directory: str | os.PathLike[str], rank: int) -> str:
    return os.path.join(directory, f"resume_rank_{rank}.pt")


def _read_notes(directory: str, rank: int) -> dict[str, Any]:
    """This rank's notes, which are empty for a checkpoint that these callbacks did not write."""
    for owner in (rank, 0):
        if os.path.exists(path := _notes_path(directory, owner)):
            notes: dict[str, Any] = torch.load(path, weights_only=True)
            if owner != rank:  # A rank that a rescale added must not draw rank 0's numbers.
                notes.pop("random_states", None)
            return notes
    return {}
