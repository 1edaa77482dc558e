"""Finds the live arrays that stored tensors can be read into, so that a load needs no second copy.

The objects still get their states afterwards, but a tensor in one is then the object's own memory.
"""

import sys
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from waypost._checkpoint import dtypes, in_place, layers, object_graph, sharding, stateful, wrappers
from waypost._checkpoint.loading import Slot, Wrapped, stored_layout, unwrap, with_inner
from waypost._checkpoint.object_graph import Path, shown
from waypost._checkpoint.reading import Placed, layout_of, memory_of, slots_of, tensors_in
from waypost._checkpoint.sharding import Sliced
from waypost._util.errors import UsageError


def place(
    target: Any, node: Any, *, unread: Any = None, others: Any = None, is_new: bool = False
) -> Any:
    """The node with the names of the live models, and with each tensor Placed that can be.

    `unread` is the part of the outline that is read later, and `others` are objects that must not
    change. If the objects are new, nothing else refers to their optimizers' state.
    """
    placer = _Placer(is_new)
    node = placer.place(target, node, ())
    _withdraw_unsafe(node, unread, [*placer.unplaced, others])
    return node


def with_live_names(names: wrappers.LiveNames, node: Any) -> Any:
    """A model's state in an outline, under the names that its live model has."""
    is_ordered = isinstance(node, Wrapped) and node.tag == "$ordered"
    attributes = dict(node.extras[0]) if is_ordered else {}
    if "_metadata" in attributes:
        attributes["_metadata"] = unwrap(attributes["_metadata"])
    state, attributes = names.fit(unwrap(node), attributes)
    return Wrapped("$ordered", state, [attributes]) if is_ordered else state


def with_keys_of(target: Any, members: dict[Any, Any]) -> dict[Any, Any]:
    """Stored members under the keys of a dict of arrays, if they differ only by wrappers."""
    if not isinstance(target, dict) or target.keys() <= members.keys():
        return members
    keys = wrappers.keys_like(members, target) if any(map(layout_of, target.values())) else {}
    renamed = {keys.get(key, key): member for key, member in members.items()}
    return renamed if len(renamed) == len(members) else members


class _Placer:
    def __init__(self, is_new: bool) -> None:
        self._is_new = is_new
        self.unplaced: list[Any] = []  # The live values that are restored in some other way.

    def place(self, target: Any, node: Any, path: Path) -> Any:
        if type(target) in object_graph.SCALARS:
            return node
        inner = unwrap(node)
        if object_graph.is_module(target) and isinstance(inner, dict):
            return self._place_module(target, node, path)
        if object_graph.is_stateful(target) and isinstance(inner, dict | list | tuple):
            if sharding.is_in_use():
                node = _laid_out_like(stateful.state_of(target), node, path)
            if stateful.is_optimizer(target) and isinstance(inner, dict):
                self._place_optimizer(target, unwrap(node), path)
            return node
        if object_graph.is_array(target):
            return self._place_array(target, node, path, casts=False)
        members = object_graph.members_of(target) or {}
        if isinstance(inner, list | tuple) and isinstance(target, list | tuple):
            if isinstance(inner, list) if isinstance(target, list) else len(inner) == len(target):
                placed = self._place_members(members, dict(enumerate(inner)), path)
                return type(inner)(placed.values())
        elif isinstance(inner, dict) and _is_restored_by_key(target, node):
            named = dict(zip(getattr(target, "_fields", members), members.values(), strict=True))
            return with_inner(node, self._place_members(named, with_keys_of(target, inner), path))
        self.unplaced.append(target)
        return node

    def _place_members(self, own: Any, stored: dict[Any, Any], path: Path) -> dict[Any, Any]:
        return {
            key: self.place(own[key], member, (*path, key)) if key in own else member
            for key, member in stored.items()
        }

    def _place_module(self, model: Any, node: Any, path: Path) -> Any:
        names = wrappers.LiveNames(model)
        node = with_live_names(names, node)
        state, custom = unwrap(node), layers.with_own_loading(names)
        for key, tensor in names.tensors().items():
            # A layer's own code may convert what it is given, so it must get the stored tensor.
            if key in state and not key.startswith(custom):
                state[key] = self._place_array(tensor, state[key], (*path, key), casts=True)
            else:
                self.unplaced.append(tensor)
        if custom and sharding.is_in_use():
            node = _laid_out_like(model.state_dict(), node, path)
        return node

    def _place_array(self, array: Any, node: Any, path: Path, *, casts: bool) -> Any:
        stored, own = stored_layout(node), layout_of(array)
        if stored and own and _can_read_into(array, unwrap(node)):
            is_alike = stored[1] == own[1] and (casts or stored[0] == own[0])
            if is_alike and not {stored[0], own[0]} & dtypes.PACKED_BITS.keys():
                if hasattr(array, "is_cpu"):
                    in_place.require_memory(array, path)
                placed = Placed(unwrap(node), array)
                return placed if casts else with_inner(node, placed)
        self.unplaced.append(array)
        return _laid_out_like(array, node, path)

    def _place_optimizer(self, optimizer: Any, state: dict[Any, Any], path: Path) -> None:
        """An optimizer adopts a tensor as it is, if that is where its parameter is."""
        stored = unwrap(state.get("state"))
        if not isinstance(stored, dict):
            return
        is_stock = layers.is_stock_optimizer(optimizer)
        for number, parameter in enumerate(stateful.optimized_by(optimizer)):
            if not isinstance(entries := unwrap(stored.get(number)), dict):
                continue
            own = optimizer.state.get(parameter, {}) if is_stock and self._is_new else {}
            for key, node in entries.items():
                place = (*path, "state", number, key)
                if object_graph.is_array(own.get(key)) and stored_layout(node):
                    entries[key] = self._place_array(own[key], node, place, casts=False)
                elif key != "step":
                    entries[key] = _beside(parameter, node, moves=is_stock)


def _is_restored_by_key(target: Any, node: Any) -> bool:
    """Whether the Restorer will keep the target's members, given a node whose members are named."""
    tag = node.tag if isinstance(node, Wrapped) else None
    if isinstance(target, dict):
        return tag in (None, "$ordered")
    if isinstance(target, tuple):
        return tag == "$namedtuple" and tuple(node.inner) == getattr(target, "_fields", None)
    own = object_graph.members_of(target)
    return tag == "$pytree" and own is not None and own.keys() == node.inner.keys()


def _can_read_into(array: Any, stored: Slot | Sliced) -> bool:
    kind = "torch" if isinstance(stored, Sliced) else stored.spec.kind
    return kind == ("torch" if hasattr(array, "is_cpu") else "numpy") and _is_memory(array)


def _is_memory(array: Any) -> bool:
    """Whether the array is its bytes and no more, unlike a quantized or a masked one."""
    if not hasattr(array, "is_cpu"):
        return type(array) in (sys.modules["numpy"].ndarray, sys.modules["numpy"].memmap)
    torch = sys.modules["torch"]
    local = array._local_tensor if sharding.is_distributed(array) else array
    is_plain = type(local) in (torch.Tensor, torch.nn.Parameter)
    return is_plain and not (local.is_meta or local.is_nested)


def _beside(parameter: Any, node: Any, *, moves: bool) -> Any:
    """Give an optimizer's tensors of the parameter's shape its device, layout and slices."""
    inner = unwrap(node)
    if isinstance(inner, dict):
        return with_inner(node, {k: _beside(parameter, v, moves=moves) for k, v in inner.items()})
    if isinstance(inner, list | tuple):
        return type(inner)(_beside(parameter, each, moves=moves) for each in inner)
    layout = stored_layout(node)
    if not (layout and not stateful.is_lazy(parameter) and layout[1] == list(parameter.shape)):
        return node
    if sharding.is_distributed(parameter):
        return Placed(inner, sharding.empty_like(parameter, layout[0]))
    # A fused step takes for granted that the moments lie in memory as the parameter does.
    differs = not (parameter.is_cpu and parameter.is_contiguous())
    if moves and differs and _can_read_into(parameter, inner):
        torch = sys.modules["torch"]
        dtype = getattr(torch, dtypes.NAMES[layout[0]])
        return Placed(inner, torch.empty_like(parameter, dtype=dtype))
    return node


def _laid_out_like(like: Any, node: Any, path: Path) -> Any:
    """Have each tensor whose counterpart in `like` is a DTensor read into a new one like it."""
    inner = unwrap(node)
    if sharding.is_distributed(like) and (layout := stored_layout(node)):
        if layout[1] != list(like.shape):
            raise UsageError(
                f"'{shown(path)}' has the shape {tuple(like.shape)}, and in the checkpoint "
                f"{tuple(layout[1])}."
            )
        return Placed(inner, sharding.empty_like(like, layout[0]))
    if not (isinstance(like, dict | list | tuple) and isinstance(inner, dict | list | tuple)):
        return node
    own = object_graph.members_of(like) or {}
    members = {
        key: _laid_out_like(own.get(key), member, (*path, key))
        for key, member in (object_graph.members_of(inner) or {}).items()
    }
    return with_inner(node, members if isinstance(inner, dict) else type(inner)(members.values()))


def _withdraw_unsafe(node: Any, unread: Any, unplaced: list[Any]) -> None:
    """Leave a tensor its place only if all its uses have that place, and nothing else has it."""
    tensors = list(tensors_in(node))
    placed = {each: memory_of(each.array) for each in tensors if isinstance(each, Placed)}
    if not placed:
        return
    places: dict[tuple[Slot, ...], set[Any]] = defaultdict(set)
    for tensor in (*tensors, *tensors_in(unread)):
        places[slots_of(tensor)].add(placed.get(tensor))  # type: ignore[arg-type]
    claims = {(memory[:3], slots_of(each)) for each, memory in placed.items()}
    claims |= {(memory_of(array)[:3], ()) for array in _arrays_in(unplaced)}
    shared, holder = set(), None
    for span, _ in sorted(claims, key=lambda claim: claim[0]):
        if holder and holder[0] == span[0] and span[1] < holder[2]:
            shared |= {holder, span}
        if not holder or holder[0] != span[0] or span[2] > holder[2]:
            holder = span
    for each, memory in placed.items():
        if memory[:3] in shared or len(places[slots_of(each)]) > 1:
            is_distributed, layout = sharding.is_distributed(each.array), stored_layout(each.stored)
            each.array = (
                sharding.empty_like(each.array, layout[0]) if is_distributed and layout else None
            )


def _arrays_in(values: list[Any]) -> Iterator[Any]:
    for _, value in object_graph.walk(values):
        is_module = object_graph.is_module(value)
        for each in (*value.parameters(), *value.buffers()) if is_module else (value,):
            if object_graph.is_array(each) and _is_memory(each) and layout_of(each):
                yield each
