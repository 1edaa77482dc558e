"""Pickles the leaves of a dict that are not arrays or plain values.

The arrays inside an object are stored beside its pickle, like any other tensor. Leaves that refer
to one object share a pickle, so that they still do after a load.
"""

import enum
import io
import pickle
import sys
import types
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

import cloudpickle

from waypost._checkpoint import dtypes
from waypost._core import Tagged
from waypost._util import gpus

# Each array beside a pickle has an entry in the manifest. Beyond this many, small ones stay inside.
_MAX_SMALL_ARRAYS = 1000
_SMALL_BYTES = 4096
# Two leaves that refer to one of these are not linked by that.
_UNLINKING = (
    *(str, bytes, tuple, frozenset, type, enum.Enum),
    *(types.FunctionType, types.BuiltinFunctionType, types.ModuleType, types.CodeType),
)


@dataclass(frozen=True)
class PickleData:
    """A finished pickle, as a leaf."""

    data: bytes


@dataclass(frozen=True, eq=False)
class Links:
    """A leaf that is saved as a dict of the objects inside pickles that `name_of` has a name for.

    It tells a loader which of the loaded objects are copies of objects that it already has.
    """

    name_of: Callable[[Any], Any]


class Pickled:
    """One object's pickle, with the arrays that were taken out of it."""

    def __init__(self, value: Any) -> None:
        file = io.BytesIO()
        self._pickler = _Pickler(file)
        self._pickler.dump(value)
        self.value = value
        self.data = file.getvalue()
        self.arrays = self._pickler.arrays

    def objects(self) -> dict[int, Any]:
        """Every object in the pickle, by its id."""
        return {key: value for key, (_, value) in self._pickler.memo.copy().items()}

    def leaves(self, positions: Iterable[int | None]) -> list[Tagged]:
        """A leaf for each position in the pickled tuple, where None is the whole object."""
        deferred = PickleData(pickle.dumps(Deferred(self.data, self._pickler.devices)))
        return [Tagged("$pickled", [deferred, self.arrays, each]) for each in positions]


class Deferred:
    """A pickle that is loaded once its arrays have been. Stored pickles name this class."""

    # The device of each array that was not on the CPU, by its position.
    devices: Mapping[int, str] = types.MappingProxyType({})

    def __init__(self, data: bytes, devices: Mapping[int, str]) -> None:
        self.data = data
        if devices:
            self.devices = devices

    def load(self, arrays: list[Any], position: int | None) -> Any:
        if "value" not in vars(self):
            self.value = _Unpickler(self.data, arrays).load()
        return self.value if position is None else self.value[position]


def dumps(value: Any) -> bytes:
    """A pickle that holds its arrays itself."""
    file = io.BytesIO()
    _Pickler(file, keeps_arrays=True).dump(value)
    return file.getvalue()


def join_linked(pickles: list[Pickled], leaves: list[Any]) -> dict[int, Tagged]:
    """Pickle together the leaves that share an object, and return their new forms by their ids."""
    links = next((leaf for leaf in leaves if type(leaf) is Links), None)
    arrays = {id(leaf): leaf for leaf in leaves if hasattr(type(leaf), "shape")}
    linked: dict[int, Any] = {}
    named: dict[Any, Any] = {}
    first_holder: dict[int, Any] = {}
    contents = [each.objects() for each in pickles]  # This also keeps their ids from being reused.
    for each, objects in zip(pickles, contents, strict=True):
        own = {id(each.value): each.value}
        # An array that was taken out is tied to its other uses by its address.
        taken_out = set(map(id, each.arrays))
        for key in (objects.keys() & first_holder.keys()) - taken_out:
            if _is_linking(objects[key]):
                linked |= own | {id(first_holder[key]): first_holder[key]}
        for key in (objects.keys() & arrays.keys()) - taken_out - own.keys():
            linked |= own | {key: arrays[key]}
        for value in objects.values() if links else ():
            if value is not each.value and (name := links.name_of(value)):  # type: ignore[union-attr]
                named[name] = value
                linked |= own
        first_holder = dict.fromkeys(objects, each.value) | first_holder
    if not linked:
        return {}
    if named:
        linked[id(links)] = named
    joint = Pickled(tuple(linked.values()))
    return dict(zip(linked, joint.leaves(range(len(linked))), strict=True))


def _is_linking(value: Any) -> bool:
    return not isinstance(value, _UNLINKING) and "dtype" not in type(value).__name__.lower()


class _Pickler(cloudpickle.Pickler):  # type: ignore[misc]
    def __init__(self, file: io.BytesIO, *, keeps_arrays: bool = False) -> None:
        super().__init__(file)
        self.arrays: list[Any] = []
        self.devices: dict[int, str] = {}
        self._keeps_arrays = keeps_arrays

    def reducer_override(self, value: Any) -> Any:
        torch, numpy = sys.modules.get("torch"), sys.modules.get("numpy")
        if torch and isinstance(value, torch.Tensor):
            return self._reduce_tensor(torch, value)
        if numpy and type(value) is numpy.ndarray:
            is_plain = value.flags.c_contiguous and value.dtype.isnative
            is_stored = (
                is_plain and value.dtype.kind in "biuf" and value.dtype.name in dtypes.STORED
            )
            return self._take_out(value, None) if is_stored else NotImplemented
        reduced = super().reducer_override(value)
        if reduced is not NotImplemented and isinstance(value, type):
            from waypost._checkpoint import script_classes

            if not script_classes.is_library(value.__module__):
                return script_classes.reference_to(value)
        return reduced

    def _reduce_tensor(self, torch: Any, tensor: Any) -> Any:
        is_dense = tensor.layout is torch.strided and not (tensor.is_quantized or tensor.is_nested)
        if type(tensor) is not torch.Tensor or not is_dense or tensor.is_meta:
            return NotImplemented
        require_storage(tensor)
        name = str(tensor.dtype).removeprefix("torch.")
        if name not in dtypes.STORED and name != "complex128":
            # torch's own pickle of these dtypes cannot be loaded.
            flat = tensor.detach().resolve_conj().reshape(-1).contiguous().view(torch.uint8)
            return tensor_from_bytes, (flat, tensor.dtype, tuple(tensor.shape))
        is_plain = tensor.is_contiguous() and not (tensor.requires_grad or vars(tensor))
        if is_plain and name in dtypes.STORED and name != dtypes.TORCH_F4:
            return self._take_out(tensor, gpus.stored_name(tensor.device))
        return NotImplemented

    def _take_out(self, array: Any, device: str | None) -> Any:
        is_small = array.nbytes < _SMALL_BYTES
        if self._keeps_arrays or (is_small and len(self.arrays) >= _MAX_SMALL_ARRAYS):
            return NotImplemented
        if device and device != "cpu":
            self.devices[len(self.arrays)] = device
        self.arrays.append(array)
        return array_at, (len(self.arrays) - 1, device)


class _Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, arrays: list[Any]) -> None:
        super().__init__(io.BytesIO(data))
        self._arrays = arrays

    def find_class(self, module: str, name: str) -> Any:
        found = super().find_class(module, name)
        return self._array_at if found is array_at else found

    def _array_at(self, index: int, device: str | None) -> Any:
        array = self._arrays[index]
        return array if device is None else array.to(gpus.device_named(device))


# Stored pickles call this function by name, and `_Unpickler` answers in its place.
def array_at(index: int, device: str | None) -> Any:
    raise pickle.UnpicklingError("This pickle's arrays are elsewhere in its checkpoint.")


# Stored pickles call this function by name.
def tensor_from_bytes(flat: Any, dtype: Any, shape: tuple[int, ...]) -> Any:
    return flat.view(dtype).reshape(shape)


def has_storage(tensor: Any) -> bool:
    """Whether a dense torch tensor's memory is there. FSDP and offloading free it in place."""
    count = tensor.numel()
    if count and not tensor.is_contiguous():
        count = 1 + sum(
            (n - 1) * step for n, step in zip(tensor.shape, tensor.stride(), strict=True)
        )
    needed = (tensor.storage_offset() + count) * tensor.element_size()
    return not count or bool(needed <= tensor.untyped_storage().nbytes())


def require_storage(tensor: Any) -> None:
    if not has_storage(tensor):
        raise ValueError("the tensor's memory has been freed, as sharding and offloading do")
