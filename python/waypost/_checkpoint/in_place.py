"""Reads the state of objects, and restores it in place."""

import operator
import sys
from collections.abc import Iterator
from typing import Any

from waypost._checkpoint import pytrees
from waypost._util import random_state
from waypost._util.rank_info import PerRank


class InPlace:
    """Captures and restores a stateful object, an array, or a container that may hold some."""

    def __init__(self, target: Any) -> None:
        # Only the objects present now are restored in place. Those added later are pickled.
        self._layout = _stateful_layout(target, set())
        self._target = target

    def is_restorable(self) -> bool:
        return bool(
            self._layout or isinstance(self._target, dict | list) or _is_array(self._target)
        )

    def stateful_parts(self) -> Iterator[tuple[tuple[Any, ...], Any]]:
        """Yield each stateful object, with the keys that lead to its state in `state()`."""
        unvisited: list[tuple[tuple[Any, ...], Any, _Layout]] = [((), self._target, self._layout)]
        for keys, value, layout in unvisited:
            if layout is True:
                yield keys, value
            elif layout:
                unvisited += [((*keys, key), value[key], inner) for key, inner in layout.items()]

    def state(self, generators_per_rank: bool = False) -> Any:
        return _capture(self._target, self._layout, generators_per_rank)

    def restore(self, saved: Any) -> bool:
        """Restore the saved state. Return False if it has another type or shape than the target."""
        return _restore(self._target, saved, self._layout, set()) is self._target


# True for a stateful object, a dict by key for a container that holds some, else None.
_Layout = bool | dict[Any, "_Layout"] | None


def is_stateful(value: Any) -> bool:
    return not isinstance(value, type) and (
        (hasattr(value, "state_dict") and hasattr(value, "load_state_dict"))
        or random_state.is_generator(value)
    )


def _is_array(value: Any) -> bool:
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    return bool(
        (numpy and isinstance(value, numpy.ndarray) and value.flags.writeable)
        or (torch and isinstance(value, torch.Tensor))
    )


def _members(container: Any) -> dict[Any, Any]:
    return container if isinstance(container, dict) else dict(enumerate(container))


def _stateful_layout(value: Any, seen: set[int]) -> _Layout:
    if is_stateful(value):
        return True
    if not isinstance(value, dict | list | tuple) or id(value) in seen:
        return None
    seen.add(id(value))
    layouts = {key: _stateful_layout(member, seen) for key, member in _members(value).items()}
    return {key: layout for key, layout in layouts.items() if layout} or None


def _capture(value: Any, layout: _Layout, per_rank: bool) -> Any:
    if not layout:
        return value
    if layout is True:
        if random_state.is_generator(value):
            state = random_state.generator_state(value)
            return PerRank(state) if per_rank else state
        return value.state_dict()
    members = {
        key: _capture(member, layout.get(key), per_rank) for key, member in _members(value).items()
    }
    return members if isinstance(value, dict) else list(members.values())


def _restore(current: Any, saved: Any, layout: _Layout, filled: set[int]) -> Any:
    """Return `current`, changed in place so that references to it stay valid, or else `saved`."""
    if layout is True:
        if not random_state.is_generator(current):
            current.load_state_dict(saved)
        elif saved is not None:  # A rank that was added by a rescale has no saved state.
            random_state.set_generator_state(current, saved)
        return current
    # Two entries that are one object here may have been different objects when they were saved.
    if id(current) in filled:
        return saved
    if _is_array(current):
        filled.add(id(current))
        return _restore_array(current, saved)
    jax = sys.modules.get("jax")
    if jax and isinstance(current, jax.Array) and isinstance(saved, jax.Array):
        return jax.device_put(saved, current.sharding) if current.committed else saved
    if node := pytrees.node_of(current):
        return _restore_pytree(node, saved, filled)
    if (
        isinstance(current, tuple)
        and isinstance(saved, tuple | list)
        and len(saved) == len(current)
    ):
        layouts = layout or {}
        parts = [_restore(old, saved[i], layouts.get(i), filled) for i, old in enumerate(current)]
        if all(map(operator.is_, parts, current)):
            return current
        return getattr(current, "_make", tuple)(parts)
    if not any(isinstance(current, kind) and isinstance(saved, kind) for kind in (dict, list)):
        return saved
    filled.add(id(current))
    before = _members(current)
    after = {
        key: _restore(before.get(key), member, (layout or {}).get(key), filled)
        for key, member in _members(saved).items()
    }
    current.clear()
    if isinstance(current, dict):
        for key, member in after.items():
            current[key] = member
    else:
        current.extend(after.values())
    return current


def _restore_pytree(current: pytrees.Node, saved: Any, filled: set[int]) -> Any:
    """Restore the children only, since static fields may hold a clone's own optimizer."""
    node = pytrees.node_of(saved)
    # A saved node whose class could not be loaded is a plain dict of its children.
    children = node.children if node else saved
    if not isinstance(children, dict) or children.keys() != current.children.keys():
        return saved
    return current.structure.unflatten(
        [_restore(child, children[key], None, filled) for key, child in current.children.items()]
    )


def _restore_array(current: Any, saved: Any) -> Any:
    is_torch = hasattr(current, "detach")
    if not _is_array(saved) or hasattr(saved, "detach") != is_torch:
        return saved
    if (saved.shape, saved.dtype) != (current.shape, current.dtype):
        return saved.to(current.device) if is_torch else saved
    if is_torch:
        current.detach().copy_(saved.detach())
    elif saved is not current:
        current[...] = saved
    return current
