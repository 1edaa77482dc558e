"""Works out which rank copies which tensors at a save, and how much memory that takes."""

import sys
from collections.abc import Iterator
from typing import Any

from waypost._checkpoint import RANDOM_STATES_KEY, describe, object_graph, sharding, stateful
from waypost._checkpoint.object_graph import Path
from waypost._tracking.tracked import Tracked

# A smaller tensor is not worth handing to another rank.
_MIN_SHARED_BYTES = 64 << 10
# Room for each tensor's description and padding, and for the random states.
_BYTES_PER_TENSOR = 5 << 10
_SPARE_BYTES = 1 << 20


def replicated_in(state: dict[str, Any]) -> list[tuple[str, Any]]:
    """The large plain arrays of a tracked state in which all that differs is marked PerRank."""
    own = {name: value for name, value in state.items() if name != RANDOM_STATES_KEY}
    # Tied tensors have one address, and are written once.
    first: dict[int, tuple[str, Any]] = {}
    for path, value in _leaves(own, ()):
        if (address := describe.address_if_plain(value)) and value.nbytes >= _MIN_SHARED_BYTES:
            first.setdefault(address, (".".join(map(str, path)), value))
    return sorted(first.values(), key=lambda each: -each[1].nbytes)


def _leaves(value: Any, path: Path) -> Iterator[tuple[Path, Any]]:
    if (members := object_graph.tree_members(value)) is None:
        yield path, value
    else:
        for key, member in members.items():
            yield from _leaves(member, (*path, key))


def expected_bytes(tracked: Tracked, ranks: int) -> int:
    """About how large this rank's next snapshot will be. No `state_dict` is called."""
    arrays = {id(each): each for _, each in object_graph.walk(tracked.objects)}
    expected = []
    for _, part in tracked.parts():
        if object_graph.is_module(part):
            arrays |= {id(each): each for _, each in stateful.parts_of(part)}
        elif stateful.is_optimizer(part):
            expected += _optimizer_state(part)
    held = [each for each in arrays.values() if _has_size(each)] + expected
    own = sum(each._local_tensor.nbytes for each in held if sharding.is_distributed(each))
    whole = [each.nbytes for each in held if not sharding.is_distributed(each)]
    share = min(sum(whole), sum(whole) // ranks + max(whole, default=0))
    return int(own + share + len(held) * _BYTES_PER_TENSOR + _SPARE_BYTES)


def _optimizer_state(optimizer: Any) -> list[Any]:
    """Its tensors. Before its first step, each parameter stands for its coming moments."""
    state = getattr(optimizer, "state", {})
    tensors = [each for held in state.values() if isinstance(held, dict) for each in held.values()]
    for group in () if tensors else optimizer.param_groups:
        moments = 2 if "betas" in group else 1 if group.get("momentum") else 0
        tensors += [each for each in group["params"] if each.requires_grad] * moments
    return list(filter(_has_size, tensors))


def _has_size(value: Any) -> bool:
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        return value.layout is torch.strided and not (value.is_meta or stateful.is_lazy(value))
    return hasattr(type(value), "nbytes") and not _is_random_key(value)


def _is_random_key(value: Any) -> bool:
    return not hasattr(getattr(value, "dtype", None), "isnative")
