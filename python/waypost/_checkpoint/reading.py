"""Turns a part of an outline into its values, and reads tensors straight into live arrays."""

import math
import mmap
import sys
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from waypost import _core
from waypost._checkpoint import describe, leaves, loading, sharding, stateful
from waypost._checkpoint.loading import Slot, Wrapped
from waypost._checkpoint.sharding import Sliced
from waypost._util import gpus

# Tensors that cannot be read straight into their place pass through the host, a part at a time.
_PARTS = 20
_MIN_PART_BYTES = 4 << 20
_ALIGNMENT = 64


@dataclass(eq=False)
class Placed:
    """A stored tensor and the array that it is read into. A DTensor gets only this rank's part."""

    stored: Slot | Sliced
    array: Any  # If it is None, the tensor gets new memory like any other.


@dataclass(eq=False)
class Kept:
    """A live value that stands in for a stored one, so that loading it changes nothing."""

    value: Any


@dataclass
class _Copy:
    slot: Slot
    target: Any
    region: tuple[slice, ...] | None = None  # Of the stored tensor, unless all of it is copied.


def tensors_in(node: Any) -> Iterator[Slot | Sliced | Placed]:
    return (each for each in _nodes_in(node) if not isinstance(each, Wrapped))


def _nodes_in(node: Any) -> Iterator[Slot | Sliced | Placed | Wrapped]:
    unvisited = [node]
    for each in unvisited:
        if isinstance(each, Slot | Sliced | Placed):
            yield each
        elif isinstance(each, Wrapped):
            yield each
            unvisited += each.inner, each.extras
        elif isinstance(each, dict):
            unvisited += *each, *each.values()
        elif isinstance(each, list | tuple):
            unvisited += each


def send_to(node: Any, device: Any) -> None:
    """Have the tensors in a part of an outline loaded onto the device."""
    for tensor in tensors_in(node):
        for slot in slots_of(tensor):
            slot.device = device


def load_onto(reader: _core.Reader, device: Any) -> dict[Any, Any]:
    """The user's dict on a device. Host memory holds only a part of it at a time."""
    root, _ = loading.outline_and_records(reader)
    send_to(root, device)
    tree: dict[Any, Any] = Reading(reader).load(root)
    reader.read({}, verify_all=True)
    return tree


def slots_of(tensor: Slot | Sliced | Placed) -> tuple[Slot, ...]:
    stored = tensor.stored if isinstance(tensor, Placed) else tensor
    return (stored,) if isinstance(stored, Slot) else tuple(each[2] for each in stored.slices)


class Reading:
    """Reads one checkpoint in parts. What they share in the checkpoint, they share once read."""

    def __init__(self, reader: _core.Reader) -> None:
        self._reader = reader
        self._loaded: dict[Slot, Any] = {}
        self._joined: dict[tuple[Slot, ...], Any] = {}  # Sharded tensors that were read whole.
        self._copies: list[_Copy] = []

    def prepare(self, node: Any) -> Any:
        """The node's value. Every checksum is checked, but no Placed array changes until `fill`."""
        values: dict[Any, Any] = {}
        views: dict[Any, Any] = {}
        fresh: list[Slot] = []
        for tensor in self._tensors_with_devices(node):
            stored = tensor.stored if isinstance(tensor, Placed) else tensor
            if isinstance(tensor, Placed) and tensor.array is not None:
                key = slots_of(stored), memory_of(tensor.array)
                if key not in views:
                    views[key] = self._plan_copies(stored, tensor.array)
                values[tensor] = views[key]
            elif isinstance(stored, Sliced):
                if (slots := slots_of(stored)) not in self._joined:
                    device = slots[0].device if slots else None
                    self._joined[slots] = self._plan_copies(stored, stored.allocate(device))
                values[tensor] = self._joined[slots]
            else:
                fresh.append(stored)
        if unread := [each.slot.index for each in self._copies if each.slot not in self._loaded]:
            self._reader.verify(unread)
        self._load(fresh)
        return self._build(node, values)

    def fill(self) -> None:
        copies, self._copies = self._copies, []
        direct: dict[Slot, Any] = {}
        staged: dict[Slot, list[_Copy]] = defaultdict(list)
        for copy in copies:
            if not copy.slot.spec.size:
                continue
            if copy.slot in self._loaded:
                _copy(self._loaded[copy.slot], copy)
            elif copy.slot not in direct and _is_direct(copy):
                direct[copy.slot] = copy.target
            else:
                staged[copy.slot].append(copy)
        self._read(direct)
        if staged:
            self._copy_through_buffer(staged)

    def load(self, node: Any) -> Any:
        value = self.prepare(node)
        self.fill()
        return value

    def forget(self) -> None:
        """Let go of all that was read."""
        self._loaded.clear()
        self._joined.clear()

    def read_ahead(self, node: Any) -> None:
        """Read all that the node needs, so that it can be prepared once the checkpoint is gone."""
        tensors = self._tensors_with_devices(node)
        self._load(slot for tensor in tensors for slot in slots_of(tensor))

    def _tensors_with_devices(self, node: Any) -> list[Slot | Sliced | Placed]:
        """The node's tensors, once those of pickled objects have been sent to their devices."""
        nodes = list(_nodes_in(node))
        pickled = [each for each in nodes if isinstance(each, Wrapped) and each.tag == "$pickled"]
        pickled = [each for each in pickled if isinstance(each.inner, Slot)]
        self._load(each.inner for each in pickled)
        for each in pickled:
            for position, name in self._loaded[each.inner].devices.items():
                send_to(each.extras[0][position], gpus.device_named(name))
        return [each for each in nodes if not isinstance(each, Wrapped)]

    def _plan_copies(self, stored: Slot | Sliced, array: Any) -> Any:
        """Returns another object for the array's memory, as if that had been loaded."""
        view = array.detach() if hasattr(array, "detach") else array.view()
        is_distributed = sharding.is_distributed(array)
        if isinstance(stored, Slot) and not is_distributed:
            self._copies.append(_Copy(stored, view))
            return view
        if isinstance(stored, Slot):
            spec = stored.spec
            stored = Sliced(spec.dtype, spec.shape, [([0] * len(spec.shape), spec.shape, stored)])
        local = array._local_tensor.detach() if is_distributed else view
        if local.numel():
            corner = sharding.local_corner(array) if is_distributed else [0] * array.ndim
            for slot, region, own in stored.regions_in(corner, list(local.shape)):
                is_all = local[own].numel() == math.prod(slot.spec.shape)
                self._copies.append(_Copy(slot, local[own], None if is_all else region))
        return view

    def _load(self, slots: Iterable[Slot]) -> None:
        unread = [slot for slot in dict.fromkeys(slots) if slot not in self._loaded]
        leaving = [slot for slot in unread if slot.device is not None]
        staying = [slot for slot in unread if slot.device is None]
        for part in (staying, *_in_parts(leaving, _part_size(leaving))):
            arrays = {slot: leaves.allocate(slot.spec) for slot in part}
            self._read(arrays)
            for slot in part:
                self._loaded[slot] = leaves.finish(slot.spec, arrays.pop(slot), slot.device)

    def _copy_through_buffer(self, copies: dict[Slot, list[_Copy]]) -> None:
        size = _part_size(copies)
        # A mapping goes back to the system afterwards, which the heap's memory may not.
        buffer = memoryview(mmap.mmap(-1, size, mmap.MAP_PRIVATE))
        for part in _in_parts(copies, size):
            arrays = {slot: leaves.in_buffer(slot.spec, buffer[at:]) for slot, at in part.items()}
            self._read(arrays)
            for slot, array in arrays.items():
                for copy in copies[slot]:
                    _copy(array, copy)

    def _read(self, arrays: dict[Slot, Any]) -> None:
        if addresses := {slot.index: leaves.address_of(array) for slot, array in arrays.items()}:
            self._reader.read(addresses, verify_all=False)

    def _build(self, node: Any, values: dict[Any, Any]) -> Any:
        kind = type(node)
        if kind is Slot:
            return self._loaded[node]
        if kind is Placed or kind is Sliced:
            return values[node] if node in values else self._loaded[node.stored]
        if kind is dict:
            return {self._build(k, values): self._build(v, values) for k, v in node.items()}
        if kind is list or kind is tuple:
            return kind(self._build(each, values) for each in node)
        if kind is Wrapped:
            return loading.build(node.tag, self._build([node.inner, *node.extras], values))
        return node.value if kind is Kept else node


def layout_of(value: Any) -> tuple[str, list[int]] | None:
    """The dtype and shape that an array would be stored with."""
    torch, numpy, jax = (sys.modules.get(name) for name in ("torch", "numpy", "jax"))
    if torch and isinstance(value, torch.Tensor):
        if stateful.is_lazy(value) or value.layout is not torch.strided or value.is_nested:
            return None
        dtype, shape = describe.stored_torch_dtype(value.dtype), list(value.shape)
        if dtype == "F4" and shape:
            shape[-1] *= 2
    elif (numpy and isinstance(value, numpy.ndarray)) or (jax and isinstance(value, jax.Array)):
        is_key = not hasattr(value.dtype, "isnative")
        dtype = None if is_key else describe.stored_numpy_dtype(value.dtype)
        shape = list(value.shape)
    else:
        return None
    return (dtype, shape) if dtype else None


def memory_of(array: Any) -> tuple[Any, ...]:
    """The array's device, its first byte and the one after its last, and how it lies there."""
    if hasattr(array, "is_cpu"):
        array = array._local_tensor if sharding.is_distributed(array) else array
        device = "" if array.is_cpu else str(array.device)
        strides = tuple(step * array.element_size() for step in array.stride())
    else:
        device, strides = "", array.strides
    first = last = leaves.address_of(array)
    for extent, step in zip(array.shape, strides, strict=True):
        first, last = first + min(0, (extent - 1) * step), last + max(0, (extent - 1) * step)
    end = last + array.itemsize if array.nbytes else first
    return device, first, end, array.shape, strides, array.dtype


def _is_direct(copy: _Copy) -> bool:
    array = copy.target
    if not hasattr(array, "is_cpu"):
        return bool(array.flags.c_contiguous)
    is_plain = array.is_cpu and array.is_contiguous() and not (array.is_conj() or array.is_neg())
    is_alike = describe.stored_torch_dtype(array.dtype) == copy.slot.spec.dtype
    return bool(is_plain and is_alike and array.nbytes == copy.slot.spec.size and not copy.region)


def _copy(stored: Any, copy: _Copy) -> None:
    copy.target[...] = stored[copy.region] if copy.region else stored


def _part_size(slots: Iterable[Slot]) -> int:
    sizes = [slot.spec.size for slot in slots]
    return max(sum(sizes) // _PARTS, _MIN_PART_BYTES, *sizes)


def _in_parts(slots: Iterable[Slot], limit: int) -> Iterator[dict[Slot, int]]:
    """Yield as many slots as fit into a buffer, each with its offset there."""
    part: dict[Slot, int] = {}
    end = 0
    for slot in sorted(slots, key=lambda each: each.index):
        if end + slot.spec.size > limit:
            yield part
            part, end = {}, 0
        part[slot] = end
        end += slot.spec.size + -slot.spec.size % _ALIGNMENT
    yield part
