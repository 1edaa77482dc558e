"""Loads a checkpoint's dict into existing objects, without a second copy where possible."""

import sys
from collections import Counter
from typing import Any

from waypost import _core
from waypost._checkpoint import describe, dtypes, in_place, leaves, object_graph, sharding
from waypost._checkpoint.loading import (
    RANDOM_STATES_KEY,
    Slot,
    load_part,
    member_at,
    members_of,
    outline,
    slots_in,
    unwrap,
)
from waypost._util.errors import UsageError


def load_into(reader: _core.Reader, target: Any) -> None:
    saved = outline(reader)
    is_whole = object_graph.is_stateful(target)
    if not is_whole:
        if not isinstance(target, dict) or not target:
            raise UsageError(
                "load_into takes a dict such as {'model': model}, or an object with "
                f"load_state_dict, not {type(target).__name__ if target else repr(target)}."
            )
        saved = {key: member_at(saved, key) for key in target}
    plan = _Plan()
    plan.match(target, saved, "")
    destinations = plan.destinations(Counter(slot.index for slot in slots_in(saved)))
    if reader.has_pieces() or plan.has_objects:
        destinations = {}  # These are checked later, and until then nothing may change.
    # A damaged file must not leave the objects half loaded.
    reader.verify(list(destinations))
    loaded = load_part(reader, slots_in(saved), destinations)
    loaded.pop(RANDOM_STATES_KEY, None)
    loaded = loaded if is_whole else {key: loaded[key] for key in target}
    if reader.has_pieces() or sharding.is_in_use():
        loaded = sharding.fit(reader, loaded, in_place.StateReader(target))
    if plan.has_objects:
        _check_objects(target, loaded)
    restorer = in_place.Restorer()
    restorer.restore(target, loaded, ())
    restorer.finish()


def _check_objects(target: dict[Any, Any], loaded: dict[Any, Any]) -> None:
    in_place.require_same_shapes(target, loaded, ())
    for path in in_place.irreplaceable(target, ()):
        raise UsageError(
            f"'{object_graph.shown(path)}' cannot be loaded in place. Put None there, and use the "
            "object that takes its place. Nothing was loaded."
        )
    for path, value in object_graph.walk(target):
        saved = object_graph.member_at(loaded, path)
        is_other_class = type(saved).__qualname__ != type(value).__qualname__
        is_state = object_graph.is_stateful(value) and (
            object_graph.is_module(saved) or not object_graph.is_stateful(saved)
        )
        if len(path) == 1 and _is_object(value) and is_other_class and not is_state:
            raise UsageError(
                f"'{path[0]}' is a {type(value).__name__}, and in the checkpoint a "
                f"{type(saved).__name__}. Nothing was loaded."
            )


def _is_object(value: Any) -> bool:
    """Whether the value is restored in place, and is neither an array nor a tree of others."""
    return in_place.is_restorable(value) and not _layout_of(value) and members_of(value) is None


class _Plan:
    """Checks the target's shapes against the checkpoint's, and finds the arrays to read into."""

    def __init__(self) -> None:
        self._candidates: dict[int, Any] = {}
        self._matches: Counter[int] = Counter()
        self.has_objects = False  # Whether anything can be checked only once it is unpickled.

    def match(self, target: Any, node: Any, path: str) -> None:
        node = unwrap(node)
        torch = sys.modules.get("torch")
        if isinstance(node, Slot) and node.spec.kind == "pickle":
            self.has_objects = True
        elif torch and isinstance(target, torch.nn.Module):
            self._match_module(torch, target, node, path)
        elif object_graph.is_stateful(target):
            return  # The object's own load_state_dict checks the state.
        elif _layout_of(target):
            self._match_array(target, _as_slot(node), path.rstrip("/"))
        elif _is_object(target):
            self.has_objects = True
        elif _holds_state(target):
            saved = members_of(node) or {}
            members = members_of(target) or {}
            for key, member in members.items():
                if _holds_state(member):
                    self.match(member, member_at(node, key, path), f"{path}{key}/")
            if isinstance(target, tuple) and len(saved) != len(members):
                raise UsageError(
                    f"'{path[:-1]}' has {len(members)} items, and the checkpoint's {len(saved)}."
                )

    def _match_module(self, torch: Any, module: Any, node: Any, path: str) -> None:
        """Check only parameters, since a module may resize buffers and rename keys as it loads."""
        state = module.state_dict(keep_vars=True)
        saved = members_of(node) or {}
        renames = any(each._load_state_dict_pre_hooks for each in module.modules())
        for key, tensor in state.items():
            if isinstance(tensor, torch.nn.Parameter) and not renames:
                member_at(node, key, path)
            slot = _as_slot(unwrap(saved.get(key)))
            layout = None if torch.nn.parameter.is_lazy(tensor) else _layout_of(tensor)
            if not (layout and isinstance(slot, Slot) and slot.spec.kind in leaves.ARRAY_KINDS):
                continue
            in_place.require_memory(tensor, (f"{path}{key}",))
            if layout == (slot.spec.dtype, slot.spec.shape) and state.keys() == saved.keys():
                self._consider(tensor, slot)
            elif isinstance(tensor, torch.nn.Parameter) and layout[1] != slot.spec.shape:
                raise _mismatch(f"{path}{key}", layout, slot)

    def _match_array(self, array: Any, slot: Any, path: str) -> None:
        if not isinstance(slot, Slot) or slot.spec.kind not in leaves.ARRAY_KINDS:
            raise UsageError(f"'{path}' is an array, but in the checkpoint it is something else.")
        if _layout_of(array) != (slot.spec.dtype, slot.spec.shape):
            raise _mismatch(path, _layout_of(array), slot)
        if hasattr(array, "is_cpu"):
            in_place.require_memory(array, (path,))
        self._consider(array, slot)

    def _consider(self, array: Any, slot: Slot) -> None:
        """Have the slot loaded as the array's own kind, and straight into the array if possible."""
        if hasattr(array, "is_cpu"):
            kind, array = "torch", array.detach()
            plain = type(array) is sys.modules["torch"].Tensor and array.is_cpu
            direct = plain and array.is_contiguous() and not (array.is_conj() or array.is_neg())
        elif hasattr(array, "flags"):
            kind, direct = "numpy", array.flags.c_contiguous and array.flags.writeable
        else:
            kind, direct = slot.spec.kind if slot.spec.kind.startswith("jax") else "jax", False
        self._matches[slot.index] += 1
        slot.spec = slot.spec._replace(kind=kind)
        if direct and slot.spec.dtype not in dtypes.PACKED_BITS:
            self._candidates[slot.index] = array
        else:
            self._candidates.pop(slot.index, None)

    def destinations(self, uses: Counter[int]) -> dict[int, Any]:
        """The arrays to read into. They must not overlap, since several threads write to them."""
        chosen, end = {}, 0
        for index, array in sorted(self._candidates.items(), key=lambda c: leaves.address_of(c[1])):
            # If a tied tensor has a use with no array of its own, that use would alias this array.
            if leaves.address_of(array) >= end and uses[index] == self._matches[index]:
                chosen[index] = array
                end = leaves.address_of(array) + array.nbytes
        return chosen


def _as_slot(node: Any) -> Any:
    """Give a sharded tensor a slot, so that it is checked like any other tensor."""
    if isinstance(node, sharding.Sliced):
        return Slot(-1, leaves.Spec("torch", node.dtype, node.shape, 0))
    return node


def _layout_of(value: Any) -> tuple[str, list[int]] | None:
    """The dtype and shape that an array would be stored with."""
    torch, numpy, jax = (sys.modules.get(name) for name in ("torch", "numpy", "jax"))
    if torch and isinstance(value, torch.Tensor) and value.layout is torch.strided:
        dtype, shape = describe.stored_torch_dtype(value.dtype), list(value.shape)
        if dtype == "F4" and shape:
            shape[-1] *= 2
    elif (numpy and isinstance(value, numpy.ndarray)) or (jax and isinstance(value, jax.Array)):
        is_key = not hasattr(value.dtype, "isnative")
        dtype, shape = (
            None if is_key else describe.stored_numpy_dtype(value.dtype),
            list(value.shape),
        )
    else:
        return None
    return (dtype, shape) if dtype else None


def _holds_state(value: Any, depth: int = 0) -> bool:
    if depth > _core.MAX_NESTING:
        raise UsageError(f"The tree nests deeper than {depth - 1} levels, or contains itself.")
    if object_graph.is_stateful(value) or _layout_of(value) or _is_object(value):
        return True
    return any(_holds_state(member, depth + 1) for member in (members_of(value) or {}).values())


def _mismatch(path: str, layout: Any, slot: Slot) -> UsageError:
    return UsageError(
        f"'{path}' is {dtypes.NAMES[layout[0]]} of shape {tuple(layout[1])}, and in the checkpoint "
        f"{dtypes.NAMES[slot.spec.dtype]} of shape {tuple(slot.spec.shape)}. Nothing was loaded."
    )
