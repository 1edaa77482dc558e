"""Sums an object up as a short text for each of its leaves, to tell what differs or has changed."""

import enum
import math
import sys
from collections import deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from waypost import _core
from waypost._checkpoint import loaders, object_graph, pickling, sharding, stateful
from waypost._checkpoint.object_graph import REFILLED, SCALARS, Path
from waypost._util import random_state

_SAMPLED_VALUES = 256
_MAX_TEXT = 100
# Without `exact`, a container with more members than this is summed up by its length.
_MAX_WIDTH = 1000
_MAX_MEMBERS = 20_000
_MAX_DEPTH = 12
# A smaller tensor is hashed on the host, and so has the same text on any device.
_MIN_DEVICE_BYTES = 1 << 20
_CHUNK_BYTES = 32 << 20
_ODD_CONSTANT = 0x2545F4914F6CDD1D


def summarize(value: Any) -> dict[Path, str]:
    """A text for each leaf. Every value is read."""
    return {place: text_of(leaf, exact=True) for place, leaf in leaves(value, (), exact=True)}


def leaves(
    root: Any, path: Path, *, exact: bool = False, skips: Callable[[Any, Any], bool] | None = None
) -> Iterator[tuple[Path, Any]]:
    """Yield the values and arrays in an object. `skips` gets each member and its parent.

    No `state_dict` is called, since that may start a loader's workers or wait for other ranks.
    """
    entered: dict[int, Any] = {}
    unvisited: list[tuple[Path, Any, Any]] = [(path, root, None)]
    for place, value, parent in unvisited:
        if is_setting(value):
            yield place, value
        elif (
            (skips and skips(value, parent)) or id(value) in entered or object_graph.is_code(value)
        ):
            continue
        elif (members := _members(value, exact)) and len(place) < _MAX_DEPTH:
            entered[id(value)] = value
            if exact or len(unvisited) < _MAX_MEMBERS:
                unvisited += [((*place, key), each, value) for key, each in members.items()]
        else:
            yield place, value


def is_setting(value: Any) -> bool:
    """Whether the value is a scalar, an enum's member, or a tuple of scalars."""
    kind = type(value)
    if kind is tuple:
        return all(type(each) in SCALARS for each in value)
    return kind in SCALARS or isinstance(value, enum.Enum)


def _members(value: Any, exact: bool) -> Mapping[Any, Any] | None:
    if is_array_like(value) or random_state.is_generator(value):
        return None
    if object_graph.is_module(value):
        return dict(value.named_parameters()) | dict(value.named_buffers())
    if loaders.is_loader(value) and not object_graph.is_plain(value):
        return loaders.order_of(value)
    if object_graph.is_stateful(value) and stateful.is_optimizer(value):
        groups = [{**group, "params": len(group["params"])} for group in value.param_groups]
        parameters = stateful.optimized_by(value)
        state = getattr(getattr(value, "optim", value), "state", {})
        states = {i: state[each] for i, each in enumerate(parameters) if each in state}
        return {"param_groups": groups, "state": states}
    if isinstance(value, dict | list | tuple) and len(value) > _MAX_WIDTH and not exact:
        return None
    if isinstance(value, deque) and exact:
        return dict(enumerate(value))
    return object_graph.members_of(value)


def is_array_like(value: Any) -> bool:
    # The class is asked, because a wrapper may forward any attribute.
    return hasattr(type(value), "dtype") and hasattr(type(value), "shape")


def text_of(leaf: Any, *, exact: bool = False) -> str:
    """A scalar's repr, or an array's layout and a hash after '#', or else a class and a length.

    Without `exact`, only a sample of a large array is read, so the cost is small at any size.
    """
    if is_setting(leaf):
        text = repr(leaf)
        return text if len(text) <= _MAX_TEXT else _hash(text)
    if random_state.is_generator(leaf):
        state = summarize(random_state.generator_state(leaf))
        return f"{type(leaf).__name__}#{_hash(repr(state))}"
    if is_array_like(leaf):
        if stateful.is_lazy(leaf):
            return "lazy"
        return f"{layout_of(leaf)}#{_contents(leaf, exact)}"
    if isinstance(leaf, set | frozenset) and exact:
        return f"set#{_hash(repr(sorted(map(repr, leaf))))}"
    if isinstance(leaf, (dict, list, tuple, *REFILLED)):
        return f"{type(leaf).__name__} of {len(leaf)}"
    return type(leaf).__name__


def is_small(array: Any) -> bool:
    """Whether even a summary that is not exact reads all of the array."""
    return bool(math.prod(array.shape) <= _SAMPLED_VALUES)


def layout_of(array: Any) -> str:
    return f"{str(array.dtype).removeprefix('torch.')}{list(array.shape)}"


def _hash(text: str) -> str:
    return _core.hash_bytes(text.encode(errors="backslashreplace"))[:16]


def _contents(array: Any, exact: bool) -> str:
    torch = sys.modules.get("torch")
    if torch and isinstance(array, torch.Tensor):
        return _tensor_contents(torch, array, exact)
    numpy, jax = sys.modules["numpy"], sys.modules.get("jax")
    if jax and isinstance(array, jax.Array):
        if array.is_deleted() or not array.is_fully_addressable:
            return ""
        if jax.dtypes.issubdtype(array.dtype, jax.dtypes.prng_key):
            array = jax.random.key_data(array)
        if array.size > _SAMPLED_VALUES and not exact and array.platform() != "cpu":
            return ""
    elif not isinstance(array, numpy.ndarray | numpy.generic):
        return ""
    array = numpy.asarray(array)
    if array.dtype.hasobject:
        return ""
    if array.size > _SAMPLED_VALUES and not exact:
        array = array.flat[:: _stride(array.size)]
    array = numpy.ascontiguousarray(array)
    return _core.hash_memory(array.ctypes.data, array.nbytes)[:16]


def _tensor_contents(torch: Any, tensor: Any, exact: bool) -> str:
    tensor = (tensor._local_tensor if sharding.is_distributed(tensor) else tensor).detach()
    if tensor.is_sparse:
        tensor = tensor.coalesce().values()
    is_dense = tensor.layout is torch.strided and not (tensor.is_quantized or tensor.is_nested)
    is_readable = type(tensor) is torch.Tensor and is_dense and not tensor.is_meta
    if not (is_readable and tensor.numel() and pickling.has_storage(tensor)):
        return ""
    if tensor.numel() > _SAMPLED_VALUES and not exact:
        tensor = tensor.reshape(-1)[:: _stride(tensor.numel())]
    tensor = tensor.resolve_conj().resolve_neg().contiguous()
    if not tensor.is_cpu and tensor.nbytes >= _MIN_DEVICE_BYTES:
        return _hash_on_device(torch, tensor.reshape(-1).view(torch.uint8))
    tensor = tensor.cpu()
    return _core.hash_memory(tensor.data_ptr(), tensor.nbytes)[:16]


def _hash_on_device(torch: Any, data: Any) -> str:
    """This spares a copy to the host. Each word is mixed with its place, so that order counts."""
    total = torch.zeros((), dtype=torch.int64, device=data.device)
    for number, chunk in enumerate(data.split(_CHUNK_BYTES)):
        if len(chunk) % 8 or chunk.storage_offset() % 8:
            chunk = torch.cat([chunk, chunk.new_zeros(-len(chunk) % 8)])
        words, first = chunk.view(torch.int64), number * _CHUNK_BYTES
        mixed = torch.arange(first, first + len(words), device=data.device)
        mixed.mul_(_ODD_CONSTANT).add_(words)
        for _ in range(2):
            mixed.bitwise_xor_(mixed >> 32).mul_(_ODD_CONSTANT)
        total += mixed.sum()
    return str(total.item())


def _stride(size: int) -> int:
    return size // _SAMPLED_VALUES | 1  # An odd stride does not keep to one column of a matrix.
