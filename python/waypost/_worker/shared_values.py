"""`put` and `get`. A reference holds its value, and reaches trials as any other object does."""

import io
import pickle
from collections.abc import Callable
from types import FunctionType, ModuleType
from typing import Any

import cloudpickle

from waypost._util.errors import UsageError


class ObjectRef:
    """What `put` gives. It may be in a space, or be used by a trainable."""

    _value: Any

    def __repr__(self) -> str:
        # A resume compares it, so it is the same in every run.
        return f"ObjectRef({type(self._value).__name__})"

    def __deepcopy__(self, memo: dict[int, Any]) -> "ObjectRef":
        return self


def put(value: Any) -> ObjectRef:
    """A reference to a copy of the value. The trials of a machine share that copy in memory."""
    ref = ObjectRef()
    try:
        ref._value = _copy(value, bytearray)
    except (TypeError, pickle.PicklingError) as error:
        raise UsageError(
            f"put needs a value that can be pickled ({error}). Create it inside the trainable."
        ) from None
    return ref


def get(object_refs: ObjectRef | list[ObjectRef], *, timeout: float | None = None) -> Any:
    """The value of a reference, or a list for a list. It never waits, whatever `timeout` is.

    NumPy arrays, those of data frames included, are read-only views. The rest is a new copy.
    """
    if isinstance(object_refs, list):
        return [get(each) for each in object_refs]
    if not isinstance(object_refs, ObjectRef):
        raise UsageError(
            f"get takes what put returned, or a list of those, not a {type(object_refs).__name__}."
        )
    return _copy(object_refs._value, memoryview.toreadonly)


def _copy(value: Any, convert: Callable[[memoryview], Any]) -> Any:
    """A deep copy, with `convert` applied to the memory of each array."""
    buffers: list[pickle.PickleBuffer] = []
    kept: list[Any] = []

    class Pickler(cloudpickle.Pickler):  # type: ignore[misc]
        def persistent_id(self, member: Any) -> int | None:
            # A copy of a script's class would be another class, with other globals.
            if not issubclass(type(member), (type, FunctionType, ModuleType, ObjectRef)):
                return None
            kept.append(member)
            return len(kept) - 1

    class Unpickler(pickle.Unpickler):
        def persistent_load(self, index: int) -> Any:
            return kept[index]

    Pickler(file := io.BytesIO(), protocol=5, buffer_callback=buffers.append).dump(value)
    file.seek(0)
    return Unpickler(file, buffers=[convert(each.raw()) for each in buffers]).load()
