"""Pickles whose large arrays and tensors are mapped when they are loaded, not copied.

The mapping is private, so a process that writes to one gets its own copy of those pages. A file
holds several pickles, and each can be loaded alone.
"""

import importlib
import marshal
import math
import mmap
import os
import pickle
import struct
import sys
from dataclasses import dataclass, field
from types import CodeType, ModuleType
from typing import Any, BinaryIO

import cloudpickle

from waypost._checkpoint import pytrees
from waypost._script import script_namespace

_MIN_SHARED_BYTES = 1 << 16
_INDEX_OFFSET = struct.Struct("<Q")


@dataclass
class Section:
    """Where one pickle and its large buffers are in the file."""

    offset: int
    extents: list[tuple[int, int]]
    names: list[str] = field(default_factory=list)  # The keys, if it is from `add_what_fits`.


class _Output:
    """Takes a pickle and its large buffers, and raises once they are too large."""

    def __init__(self, file: BinaryIO, limit: float) -> None:
        self.large: list[memoryview] = []
        self._file, self._limit, self._size = file, limit, 0

    def write(self, data: Any) -> int:
        self._count(memoryview(data).nbytes)
        return self._file.write(data)

    def keep_inline(self, buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _MIN_SHARED_BYTES:
            return True
        self._count(buffer.raw().nbytes)
        self.large.append(buffer.raw())
        return False

    def check_room(self, size: int) -> None:
        if self._size + size > self._limit:
            raise pickle.PicklingError(f"it is larger than {int(self._limit) >> 20} MiB")

    def _count(self, size: int) -> None:
        self.check_room(size)
        self._size += size


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, output: _Output, earlier: script_namespace.Sent) -> None:
        super().__init__(output, protocol=5, buffer_callback=output.keep_inline)
        self._output = output
        self.script = script_namespace.Sender(earlier, self.globals_ref)

    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:
            # cloudpickle may drop the file's name, and with it the source lines of tracebacks.
            return marshal.loads, (marshal.dumps(value),)
        if value is os.environ:  # A copy would have the script's GPUs, and not the trial's.
            return getattr, (os, "environ")
        is_special_module = issubclass(type(value), ModuleType) and type(value) is not ModuleType
        if is_special_module and id(sys.modules.get(value.__name__)) == id(value):
            # cloudpickle knows only plain modules, which torch.backends.cudnn is not.
            return importlib.import_module, (value.__name__,)
        torch = sys.modules.get("torch")
        if torch and type(value) is torch.Tensor and _is_plain_and_large(value, torch):
            flat = value.reshape(-1).view(torch.uint8).numpy()
            return _tensor, (flat, value.dtype, tuple(value.shape))
        if torch and type(value) is torch.storage.TypedStorage:
            self._output.check_room(value._untyped_storage.nbytes())  # Before torch copies it.
        if not isinstance(value, script_namespace.DEFINITIONS):
            return super().reducer_override(value)
        reduced = self.script.reduce(value, super().reducer_override)
        is_copied_class = isinstance(value, type) and reduced is not NotImplemented
        if is_copied_class and len(reduced) == 6 and pytrees.is_registered(value):
            # JAX does not know the copied class, and would treat its objects as leaves.
            make, arguments, state, _, _, set_state = reduced
            state = set_state, state, pytrees.registration_of(value)
            return make, arguments, state, None, None, _complete_pytree_class
        return reduced


def _complete_pytree_class(kind: type, parts: tuple[Any, Any, Any]) -> None:
    set_state, state, register = parts
    set_state(kind, state)
    if not pytrees.is_registered(kind):  # A base class may have registered it.
        register(kind)


def _is_plain_and_large(tensor: Any, torch: Any) -> bool:
    """Whether to map the tensor. A view is left to torch, which preserves its shared storage."""
    return bool(
        tensor.device.type == "cpu"
        and tensor.layout == torch.strided
        and not (tensor.requires_grad or tensor.is_quantized or tensor.is_nested or vars(tensor))
        and not (tensor.is_conj() or tensor.is_neg())
        and tensor.is_contiguous()
        and _MIN_SHARED_BYTES <= tensor.nbytes == tensor.untyped_storage().nbytes()
    )


def _tensor(flat: Any, dtype: Any, shape: tuple[int, ...]) -> Any:
    import torch

    return torch.from_numpy(flat).view(dtype).reshape(shape)


class Writer:
    def __init__(self, file: BinaryIO) -> None:
        self._file = file
        self.sent = script_namespace.Sent()

    def add_first(self, value: Any) -> Section:
        """Write the pickle that is always loaded. Later ones refer to its part of the script."""
        section, self.sent = self._add(value, math.inf)
        return section

    def add_what_fits(
        self, values: dict[str, Any], limit: int
    ) -> tuple[Section | None, dict[str, str]]:
        """Write the dict without the values that fail, and return why each of those failed."""
        if not values:
            return None, {}
        start, lost = self._file.tell(), {}
        outcome = self._try(values, limit)
        if isinstance(outcome, Section):
            return outcome, {}
        for name, value in values.items():
            if isinstance(reason := self._try({name: value}, limit), str):
                lost[name] = reason
            self._file.truncate(self._file.seek(start))
        rest = {name: value for name, value in values.items() if name not in lost}
        outcome = self._try(rest, limit)
        if isinstance(outcome, Section):
            return outcome, lost
        return None, dict.fromkeys(rest, f"with the other values, {outcome}") | lost

    def finish(self, index: Any) -> None:
        """End the file with the plain object that `load_index` returns."""
        offset = self._file.tell()
        self._file.write(pickle.dumps(index) + _INDEX_OFFSET.pack(offset))
        self._file.flush()

    def _try(self, values: dict[str, Any], limit: int) -> Section | str:
        start = self._file.tell()
        try:
            section, _ = self._add(values, limit)
        except Exception as error:
            self._file.truncate(self._file.seek(start))
            return str(error)
        section.names = list(values)
        return section

    def _add(self, value: Any, limit: float) -> tuple[Section, script_namespace.Sent]:
        file = self._file
        section, output = Section(file.tell(), []), _Output(file, limit)
        pickler = _Pickler(output, self.sent)
        pickler.dump((value, pickler.script))
        for each in output.large:
            section.extents.append((file.seek(-file.tell() % mmap.PAGESIZE, 1), each.nbytes))
            file.write(each)
        return section, pickler.script.sent


# The file is mapped, not read, since all the processes share the descriptor's position.
def load_index(descriptor: int) -> Any:
    with mmap.mmap(descriptor, 0, prot=mmap.PROT_READ) as memory:
        (offset,) = _INDEX_OFFSET.unpack(memory[-_INDEX_OFFSET.size :])
        return pickle.loads(memory[offset:])


def load(section: Section, descriptor: int) -> Any:
    extents = section.extents
    whole = memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY) if extents else b"")
    buffers = [whole[start : start + size] for start, size in extents]
    with mmap.mmap(descriptor, 0, prot=mmap.PROT_READ) as memory:
        memory.seek(section.offset)
        return pickle.load(memory, buffers=buffers)[0]
