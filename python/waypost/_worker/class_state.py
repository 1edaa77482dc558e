"""Converts between a Checkpoint and a Trainable's `save_checkpoint` and `load_checkpoint`."""

import copy
import os
import pickle
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any, Protocol

from waypost._checkpoint import RANDOM_STATES_KEY, Checkpoint, loading
from waypost._checkpoint.contents import InMemory, OnDisk
from waypost._checkpoint.reading import Reading
from waypost._tracking import devices
from waypost._util.errors import UsageError

_RAY_DICT = "_dict_checkpoint.pkl"
# Holds the path within the directory that `save_checkpoint` returned, as Ray 1.x allowed.
_RETURNED_PATH = "_returned_path"


class Saveable(Protocol):
    """The part of `Trainable` that saves and loads."""

    config: dict[str, Any]

    def save_checkpoint(self, checkpoint_dir: str) -> Mapping[Any, Any] | str | None: ...
    def load_checkpoint(self, checkpoint: Any) -> None: ...


def capture(trainable: Saveable, empty_directory: str) -> Checkpoint:
    """Call `save_checkpoint`. The result refers to the trainable's tensors or to the directory."""
    state = _call_save(trainable, empty_directory)
    if state is None:
        return _with_preprocessor(trainable, Checkpoint(empty_directory))
    files = OnDisk(empty_directory).files() if os.listdir(empty_directory) else {}
    return _with_preprocessor(trainable, Checkpoint._of(InMemory(state, files)))


def write(trainable: Saveable, directory: str) -> None:
    state = _call_save(trainable, directory)
    if state is not None:
        Checkpoint._of(InMemory(state, {})).to_directory(directory)
    _with_preprocessor(trainable, Checkpoint(directory))


def load(trainable: Saveable, checkpoint: Checkpoint) -> None:
    if checkpoint._holds_dict():
        with checkpoint._open_dict() as reader:
            root, records = loading.outline_and_records(reader)
            reading = Reading(reader)
            devices.mark(root, reading.load(records.get("devices", {})))
            state = reading.load(root)
            reader.read({}, verify_all=True)
        trainable.load_checkpoint(state)
        return
    with checkpoint.as_directory() as directory:
        if not os.path.isfile(from_ray := os.path.join(directory, _RAY_DICT)):
            trainable.load_checkpoint(_path_to_load(directory))
            return
        with open(from_ray, "rb") as file:
            trainable.load_checkpoint(pickle.load(file))


def _call_save(trainable: Saveable, directory: str) -> Mapping[Any, Any] | None:
    returned = trainable.save_checkpoint(directory)
    if isinstance(returned, Mapping):
        if on_devices := devices.of_tensors_in(dict(returned)):
            noted = copy.copy(returned) if type(returned) is OrderedDict else dict(returned)
            noted[RANDOM_STATES_KEY] = {"devices": on_devices}
            return noted
        return returned or {RANDOM_STATES_KEY: None}  # A checkpoint's dict cannot be empty.
    if returned is None:
        return None
    if not isinstance(returned, str | os.PathLike) or not (inner := _within(directory, returned)):
        raise UsageError(
            f"save_checkpoint returned {returned!r}. Return a dict, None, or a path that begins "
            "with the directory that it was given."
        )
    if inner != os.curdir:
        with open(os.path.join(directory, _RETURNED_PATH), "wb") as file:
            file.write(os.fsencode(inner))
    return None


def _path_to_load(directory: str) -> str:
    if not os.path.isfile(note := os.path.join(directory, _RETURNED_PATH)):
        return directory
    with open(note, "rb") as file:
        path = os.path.join(directory, os.fsdecode(file.read()))
    if not _within(directory, path):
        raise UsageError(f"{note} leads out of its checkpoint. Use another checkpoint.")
    return path


def _within(directory: str, path: str | os.PathLike[str]) -> str | None:
    """The path from the directory. It need not exist, since TensorFlow's savers give a prefix."""
    inner = os.path.relpath(os.path.realpath(path), os.path.realpath(directory))
    return None if inner.split(os.sep)[0] == os.pardir else inner


def _with_preprocessor(trainable: Saveable, checkpoint: Checkpoint) -> Checkpoint:
    preprocessor = trainable.config.get("preprocessor")
    if preprocessor is not None and not checkpoint._has_preprocessor_key():
        checkpoint.set_preprocessor(preprocessor)
    return checkpoint
