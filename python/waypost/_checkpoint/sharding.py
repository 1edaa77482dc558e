"""Converts between torch's DTensors and a checkpoint's slices, at any number of ranks."""

import importlib
import math
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from waypost._checkpoint import dtypes, leaves
from waypost._util import rank_info
from waypost._util.errors import DamagedError

Region = tuple[slice, ...]

# The second is torch 2.4's name.
_PACKAGES = ("torch.distributed.tensor", "torch.distributed._tensor")


@dataclass(eq=False)
class Sliced:
    """A stored tensor in slices, each with its corner, its shape, and a tensor or a Slot."""

    dtype: str
    shape: list[int]
    slices: list[Any]

    def regions_in(
        self, corner: list[int], shape: list[int]
    ) -> Iterator[tuple[Any, Region, Region]]:
        """Yield each slice that overlaps a box, and where the overlap is in it and in the box."""
        filled = 0
        for own_corner, own_shape, data in self.slices:
            start, extents = _overlap(corner, shape, own_corner, own_shape)
            if count := math.prod(extents):
                filled += count
                yield data, _region(own_corner, start, extents), _region(corner, start, extents)
        if filled != math.prod(shape):
            raise DamagedError(
                f"The slices of a tensor of shape {tuple(self.shape)} do not cover it."
            )

    def allocate(self, device: Any = None) -> Any:
        tensor = leaves.allocate(_torch_spec(self.dtype, self.shape))  # No page is touched yet.
        return tensor if device is None else tensor.new_empty(self.shape, device=device)

    def whole(self) -> Any:
        """Join the slices, which must have been loaded."""
        joined = self.allocate()
        for data, region, place in self.regions_in([0] * len(self.shape), self.shape):
            joined[place].copy_(data[region])
        return joined


def tensor_package() -> Any:
    """torch's package of DTensors, if it is imported."""
    for name in _PACKAGES:
        if hasattr(package := sys.modules.get(name), "DTensor"):
            return package
    return None


def is_distributed(value: Any) -> bool:
    package = tensor_package()
    return package is not None and isinstance(value, package.DTensor)


def is_in_use() -> bool:
    return tensor_package() is not None and bool(rank_info.distributed())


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
    utilities = importlib.import_module(f"{tensor_package().__name__}._utils")
    _, corner = utilities.compute_local_shape_and_global_offset(
        tensor.shape, tensor.device_mesh, tensor.placements
    )
    return list(corner)


def empty_like(tensor: Any, dtype: str) -> Any:
    """A new DTensor of a stored dtype, of which each rank has the same part as of this one."""
    local = tensor._local_tensor
    local = local.new_empty(local.shape, dtype=getattr(sys.modules["torch"], dtypes.NAMES[dtype]))
    return type(tensor).from_local(
        local, tensor.device_mesh, tensor.placements, shape=tensor.shape, stride=tensor.stride()
    )


def _overlap(
    corner: list[int], shape: list[int], other_corner: list[int], other_shape: list[int]
) -> tuple[list[int], list[int]]:
    start = list(map(max, corner, other_corner))
    sides = zip(start, corner, shape, other_corner, other_shape, strict=True)
    return start, [max(0, min(a + m, b + n) - first) for first, a, m, b, n in sides]


def _region(corner: list[int], start: list[int], extents: list[int]) -> Region:
    """The region at `start` of a tensor whose own first element is at `corner`."""
    sides = zip(corner, start, extents, strict=True)
    return tuple(slice(first - own, first - own + n) for own, first, n in sides)


def _torch_spec(dtype: str, shape: list[int]) -> leaves.Spec:
    import torch

    size = getattr(torch, dtypes.NAMES[dtype]).itemsize * math.prod(shape)
    return leaves.Spec("torch", dtype, shape, size)
