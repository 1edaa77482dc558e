"""A pickle whose large arrays and tensors are mapped when it is loaded, not copied.

The mapping is private, so a process that writes to one gets its own copy of those pages.
"""

import marshal
import mmap
import pickle
import struct
import sys
from types import CodeType
from typing import Any, BinaryIO

import cloudpickle

from waypost._checkpoint import pytrees

_MIN_SHARED_BYTES = 1 << 16
_TABLE_OFFSET = struct.Struct("<Q")


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def reducer_override(self, value: Any) -> Any:
        if type(value) is CodeType:
            # cloudpickle may drop the file's name, and with it the source lines of tracebacks.
            return marshal.loads, (marshal.dumps(value),)
        torch = sys.modules.get("torch")
        if torch and type(value) is torch.Tensor and _is_plain_and_large(value, torch):
            flat = value.reshape(-1).view(torch.uint8).numpy()
            return _tensor, (flat, value.dtype, tuple(value.shape))
        reduced = super().reducer_override(value)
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


def dump(value: Any, file: BinaryIO) -> None:
    """Write the pickle and its large buffers. Nothing may follow them in the file."""
    large: list[memoryview] = []

    def keep_inline(buffer: pickle.PickleBuffer) -> bool:
        if buffer.raw().nbytes < _MIN_SHARED_BYTES:
            return True
        large.append(buffer.raw())
        return False

    _Pickler(file, protocol=5, buffer_callback=keep_inline).dump(value)
    extents = []
    for each in large:
        extents.append((file.seek(-file.tell() % mmap.PAGESIZE, 1), each.nbytes))
        file.write(each)
    table = file.tell()
    file.write(pickle.dumps(extents) + _TABLE_OFFSET.pack(table))


def load(memory: mmap.mmap, descriptor: int) -> Any:
    """Read a pickle from the present position of `memory`, which maps all of `descriptor`."""
    (table,) = _TABLE_OFFSET.unpack(memory[-_TABLE_OFFSET.size :])
    extents = pickle.loads(memory[table:])
    whole = memoryview(mmap.mmap(descriptor, 0, access=mmap.ACCESS_COPY) if extents else b"")
    return pickle.load(memory, buffers=[whole[start : start + size] for start, size in extents])
