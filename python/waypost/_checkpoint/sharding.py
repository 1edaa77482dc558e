"""Converts between torch's DTensors and a checkpoint's slices, at any number of ranks."""

import math
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from waypost import _core
from waypost._checkpoint import dtypes, leaves
from waypost._checkpoint.in_place import StateReader
from waypost._util import rank_info
from waypost._util.errors import DamagedError, UsageError


@dataclass(frozen=True)
class Unread:
    """A placeholder for a stored tensor that has not been loaded."""

    index: int


@dataclass(eq=False)
class Sliced:
    """A stored tensor in slices, each with its corner, its shape, and a tensor or an Unread."""

    dtype: str
    shape: list[int]
    slices: list[Any]

    def overlapping(self, corner: list[int], shape: list[int]) -> list[Any]:
        return [each for each in self.slices if math.prod(_overlap(corner, shape, *each[:2])[1])]

    def region(self, corner: list[int], shape: list[int], loaded: dict[int, Any]) -> Any:
        region = leaves.allocate(_torch_spec(self.dtype, shape))
        filled = 0
        for own_corner, own_shape, data in self.overlapping(corner, shape):
            start, extents = _overlap(corner, shape, own_corner, own_shape)
            data = loaded[data.index] if isinstance(data, Unread) else data
            _box(region, corner, start, extents).copy_(_box(data, own_corner, start, extents))
            filled += math.prod(extents)
        if filled != region.numel():
            raise DamagedError(
                f"The slices of a tensor of shape {tuple(self.shape)} do not cover it."
            )
        return region

    def whole(self, loaded: dict[int, Any]) -> Any:
        return self.region([0] * len(self.shape), self.shape, loaded)


def is_distributed(value: Any) -> bool:
    kind = getattr(sys.modules.get("torch.distributed.tensor"), "DTensor", None)
    return kind is not None and isinstance(value, kind)


def is_in_use() -> bool:
    return "torch.distributed.tensor" in sys.modules and bool(rank_info.distributed())


def is_split(tensor: Any) -> bool:
    """Whether the ranks hold different parts of the DTensor. Every rank gets the same answer."""
    across = [each for i, each in enumerate(tensor.placements) if tensor.device_mesh.size(i) > 1]
    if any(each.is_partial() for each in across):
        raise ValueError("the DTensor is a partial sum, and must be redistributed first")
    return bool(tensor.numel() > 0 and not all(each.is_replicate() for each in across))


def is_first_replica(tensor: Any) -> bool:
    places = tensor.device_mesh.get_coordinate()
    return places is not None and all(
        place == 0
        for place, each in zip(places, tensor.placements, strict=True)
        if each.is_replicate()
    )


def local_corner(tensor: Any) -> list[int]:
    from torch.distributed.tensor._utils import compute_local_shape_and_global_offset

    _, corner = compute_local_shape_and_global_offset(
        tensor.shape, tensor.device_mesh, tensor.placements
    )
    return list(corner)


def fit(reader: _core.Reader, saved: Any, target: StateReader) -> Any:
    """Lay out each saved tensor like its counterpart in `target`, reading only what is needed."""
    layouts = _layouts_of(target)
    needed: set[int] = set()

    def note(stored: Any, like: Any, path: str) -> Any:
        if like is not None and list(stored.shape) != list(like.shape):
            raise UsageError(
                f"'{path}' has the shape {tuple(like.shape)}, and in the checkpoint "
                f"{tuple(stored.shape)}."
            )
        if isinstance(stored, Sliced):
            slices = stored.slices if like is None else stored.overlapping(*_local_box(like))
            needed.update(data.index for _, _, data in slices)
        return stored

    _map_tensors(saved, layouts, note, "")
    specs = reader.tensors() if needed else []
    loaded = {index: leaves.allocate(leaves.Spec(*specs[index])) for index in needed}
    reader.read(
        {index: leaves.address_of(array) for index, array in loaded.items()}, verify_all=False
    )
    return _map_tensors(saved, layouts, lambda stored, like, _: _lay_out(stored, like, loaded), "")


def _lay_out(stored: Any, like: Any, loaded: dict[int, Any]) -> Any:
    if like is None:
        return stored.whole(loaded)
    corner, shape = _local_box(like)
    if isinstance(stored, Sliced):
        local = stored.region(corner, shape, loaded)
    else:
        local = _box(stored.detach(), [0] * len(shape), corner, shape).clone()
    local = local.to(like._local_tensor.device)
    return type(like).from_local(
        local, like.device_mesh, like.placements, shape=like.shape, stride=like.stride()
    )


@dataclass(frozen=True)
class _StateOf:
    """A placeholder for a parameter's optimizer state, which is absent before the first step."""

    parameter: Any


def _layouts_of(target: StateReader) -> Any:
    layouts = target.state()
    for keys, part in target.stateful_parts():
        place = layouts
        for key in keys:
            place = place[key]
        if hasattr(part, "param_groups") and isinstance(place, dict) and "state" in place:
            parameters = (each for group in part.param_groups for each in group["params"])
            place["state"] = dict(enumerate(map(_StateOf, parameters)))
    return layouts


def _map_tensors(saved: Any, like: Any, change: Callable[[Any, Any, str], Any], path: str) -> Any:
    """Apply `change` to each Sliced, and to each tensor whose counterpart in `like` is a DTensor.

    Dicts are changed in place.
    """
    if isinstance(saved, dict):
        for key, member in saved.items():
            saved[key] = _map_tensors(member, _member(like, key), change, f"{path}/{key}")
        return saved
    if isinstance(saved, list | tuple):
        members = (
            _map_tensors(each, _member(like, i), change, f"{path}/{i}")
            for i, each in enumerate(saved)
        )
        return getattr(saved, "_make", type(saved))(members)
    if not (isinstance(saved, Sliced) or hasattr(saved, "detach")):
        return saved
    if isinstance(like, _StateOf):
        like = like.parameter if list(like.parameter.shape) == list(saved.shape) else None
    like = like if is_distributed(like) else None
    return change(saved, like, path[1:]) if isinstance(saved, Sliced) or like is not None else saved


def _member(like: Any, key: Any) -> Any:
    if isinstance(like, dict):
        return like.get(key)
    if isinstance(like, list | tuple):
        return like[key] if isinstance(key, int) and key < len(like) else None
    return like if isinstance(like, _StateOf) else None


def _local_box(tensor: Any) -> tuple[list[int], list[int]]:
    return local_corner(tensor), list(tensor._local_tensor.shape)


def _overlap(
    corner: list[int], shape: list[int], other_corner: list[int], other_shape: list[int]
) -> tuple[list[int], list[int]]:
    start = list(map(max, corner, other_corner))
    sides = zip(start, corner, shape, other_corner, other_shape, strict=True)
    return start, [max(0, min(a + m, b + n) - first) for first, a, m, b, n in sides]


def _box(tensor: Any, corner: list[int], start: list[int], extents: list[int]) -> Any:
    """The region at `start` of a tensor whose own first element is at `corner`."""
    sides = zip(corner, start, extents, strict=True)
    return tensor[tuple(slice(first - own, first - own + n) for own, first, n in sides)]


def _torch_spec(dtype: str, shape: list[int]) -> leaves.Spec:
    import torch

    size = getattr(torch, dtypes.NAMES[dtype]).itemsize * math.prod(shape)
    return leaves.Spec("torch", dtype, shape, size)
