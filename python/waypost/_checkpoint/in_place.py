"""Captures the state of live objects, and restores a saved state into them.

The user's code holds references to these objects, so each is changed rather than replaced.
"""

import operator
import sys
from collections.abc import Collection, Iterator
from typing import Any

from waypost._checkpoint import object_graph, pickling, pytrees, stateful, wrappers
from waypost._checkpoint.leaves import address_of
from waypost._checkpoint.object_graph import (
    REFILLED,
    SCALARS,
    Path,
    is_array,
    is_stateful,
    members_of,
    shown,
)
from waypost._util import random_state
from waypost._util.errors import UsageError, WaypostError
from waypost._util.rank_info import PerRank

# The class of a stateful object, a dict by key for a container that holds some, or else None.
_Layout = type | dict[Any, "_Layout"] | None


class StateReader:
    """Gives an object's state in the form in which it is saved."""

    def __init__(self, target: Any) -> None:
        # A stateful object is saved as its state only where a resume will find one to load it into.
        # Any that is added later is pickled.
        self._layout = _stateful_layout(target, set())
        self.target = target

    def stateful_parts(self) -> Iterator[tuple[Path, Any]]:
        """Yield each stateful object, with the keys that lead to its state in `state()`."""
        unvisited: list[tuple[Path, Any, _Layout]] = [((), self.target, self._layout)]
        for keys, value, layout in unvisited:
            if layout is type(value):
                yield keys, value
            elif isinstance(layout, dict):
                members = members_of(value) or {}
                unvisited += [((*keys, k), members[k], layout[k]) for k in layout if k in members]

    def state(self, *, has_ranks: bool = False) -> Any:
        return _capture(self.target, self._layout, has_ranks)


def _stateful_layout(value: Any, above: set[int]) -> _Layout:
    if type(value) in SCALARS or id(value) in above:
        return None
    if is_stateful(value):
        return type(value)
    if not isinstance(value, dict | list | tuple):
        return None
    above = above | {id(value)}
    members = (members_of(value) or {}).items()
    layouts = {key: _stateful_layout(member, above) for key, member in members}
    return {key: layout for key, layout in layouts.items() if layout} or None


def _capture(value: Any, layout: _Layout, has_ranks: bool) -> Any:
    if isinstance(layout, type) and isinstance(value, layout):
        state = stateful.state_of(value)
        if not has_ranks:
            return state
        # Each rank measures its own speed, and a new rank can start from the first rank's figures.
        for key in getattr(type(value), "_waypost_measured_keys", ()):
            state[key] = PerRank(state[key], falls_back_to_first=True)
        return PerRank(state) if random_state.is_generator(value) else state
    if not (isinstance(layout, dict) and isinstance(value, dict | list | tuple)):
        return value
    members = {
        key: _capture(member, layout.get(key), has_ranks)
        for key, member in (members_of(value) or {}).items()
    }
    return members if isinstance(value, dict) else list(members.values())


def is_restorable(value: Any) -> bool:
    """Whether the object itself can be changed to a saved state."""
    if is_stateful(value) or is_array(value) or isinstance(value, (dict, list, *REFILLED)):
        return True
    members = members_of(value)
    if members is not None and (isinstance(value, tuple) or object_graph.is_immutable(value)):
        return any(map(is_restorable, members.values()))
    return object_graph.is_plain(value) or _has_state_protocol(value)


def _has_state_protocol(value: Any) -> bool:
    kind = type(value)
    has_both = _has_own_getstate(kind) and hasattr(kind, "__setstate__")
    return has_both and not object_graph.is_immutable(value)


def _has_own_getstate(kind: type) -> bool:
    return getattr(kind, "__getstate__", None) != getattr(object, "__getstate__", None)


def irreplaceable(root: Any, path: Path) -> list[Path]:
    """The members that cannot be restored in place, and that other code refers to.

    A restore would put a loaded copy in the container, and leave that code with the old object.
    """
    opaque = [
        place
        for place, value in object_graph.walk(root)
        if (hasattr(type(value), "__next__") or type(value).__hash__ is None)
        and not (
            is_restorable(value) or hasattr(type(value), "shape") or members_of(value) is not None
        )
    ]
    # One reference is the container's, and one is the argument.
    return [
        (*path, *place)
        for place in opaque
        if sys.getrefcount(object_graph.member_at(root, place)) > 2
    ]


def require_same_shapes(current: Any, saved: Any, path: Path, seen: set[int] | None = None) -> None:
    """Raise if an array in `current` has another shape in `saved`. An empty one may grow."""
    seen = set() if seen is None else seen
    if id(current) in seen or type(current) in SCALARS:
        return
    seen.add(id(current))
    if object_graph.is_module(current) and object_graph.is_module(saved):
        current, saved = _parameters_of(current), _parameters_of(saved)
    elif is_stateful(current):
        return
    if all(hasattr(type(each), "dtype") for each in (current, saved)) and not stateful.is_lazy(
        current
    ):
        if tuple(current.shape) != tuple(saved.shape) and 0 not in current.shape:
            raise UsageError(
                f"'{shown(path)}' has the shape {tuple(current.shape)}, and in the checkpoint "
                f"{tuple(saved.shape)}."
            )
        return
    own, stored = members_of(current) or {}, members_of(saved) or {}
    for key in own.keys() & stored.keys():
        require_same_shapes(own[key], stored[key], (*path, key), seen)


def _parameters_of(module: Any) -> dict[str, Any]:
    wrapped = wrappers.wrapped_in(module) or ()
    return {wrappers.plain_name(name, wrapped): each for name, each in module.named_parameters()}


class Restorer:
    """Restores saved states into live objects. Call `restore` for each, and then `finish`.

    A part of a state that has no live counterpart is adopted as it was loaded.
    """

    def __init__(self, aliases: Collection[Path] | None = None) -> None:
        """`aliases` are the paths that held the same container as an earlier path, if known."""
        self._aliases = aliases
        # Each entry keeps the object whose id is its key, so that the id is not used again.
        self._live: dict[int, tuple[Any, Any]] = {}  # By the id of a loaded object.
        self._filled: dict[int, tuple[Any, Any]] = {}  # What each live object was filled from.
        self._replaced: dict[int, tuple[Any, Any]] = {}  # What took a stateful object's place.
        self._adopters: list[tuple[Path, Any]] = []

    def link(self, loaded: Any, live: Any) -> None:
        """Declare that a loaded object is a copy of a live one, which is restored elsewhere."""
        self._live[id(loaded)] = loaded, live

    def restore(self, current: Any, saved: Any, path: Path) -> Any:
        """Return `current`, changed in place, or else what is to take its place."""
        if type(saved) in SCALARS and not random_state.is_generator(current):
            return saved
        if id(saved) in self._live:
            live = self._live[id(saved)][1]
            # Saved arrays are one if they had the same memory, even as different objects.
            if not (is_array(current) and (len(path) == 1 or _same_memory(current, live))):
                return live
        if type(current) in SCALARS or current is saved:
            return saved
        if id(current) in self._filled:
            return current if self._is_alias(current, saved, path) else saved
        if is_stateful(current):
            return self._restore_stateful(current, saved, path)
        if is_array(current):
            return self._restore_array(current, saved, path)
        jax = sys.modules.get("jax")
        if jax and isinstance(current, jax.Array) and isinstance(saved, jax.Array):
            return jax.device_put(saved, current.sharding) if current.committed else saved
        if node := pytrees.node_of(current):
            return self._restore_pytree(current, node, saved, path)
        if isinstance(current, tuple):
            return self._restore_tuple(current, saved, path)
        if any(isinstance(current, kind) and isinstance(saved, kind) for kind in (dict, list)):
            return self._restore_container(current, saved, path)
        if type(current).__qualname__ != type(saved).__qualname__:
            return saved
        return self._restore_object(current, saved, path)

    def finish(self) -> None:
        """Have the adopted objects refer to live objects, and not to the loaded copies of them."""
        done = set(self._filled) | {id(live) for _, live in self._live.values()}
        for path, adopter in self._adopters:
            self._relink_members(adopter, path, done)
        self._adopters.clear()
        # A scheduler that was restored in place may belong to an optimizer that was replaced.
        for live, _ in self._filled.values():
            optimizer = getattr(live, "__dict__", {}).get("optimizer")
            if id(optimizer) in self._replaced:
                live.optimizer = self._replaced[id(optimizer)][1]

    def _begin(self, current: Any, saved: Any) -> None:
        self._filled[id(current)] = current, saved
        # An immutable object, such as the empty tuple, may stand for unrelated values.
        if type(saved) not in SCALARS and type(saved) is not tuple:
            self._live.setdefault(id(saved), (saved, current))

    def _is_alias(self, current: Any, saved: Any, path: Path) -> bool:
        """Two entries that are one object here may have been two objects when they were saved."""
        if is_array(current):
            return saved is self._filled[id(current)][1]
        return self._aliases is None or path in self._aliases or is_stateful(current)

    def _restore_stateful(self, current: Any, saved: Any, path: Path) -> Any:
        is_object = is_stateful(saved)
        if is_object and not stateful.can_load_from(current, saved):
            self._replaced[id(current)] = current, saved
            return saved
        self._begin(current, saved)
        if is_object:
            for loaded, live in stateful.counterparts(saved, current):
                self.link(loaded, live)
        state = stateful.state_for(current, saved) if is_object else saved
        state = self.with_live_objects(current, state)
        try:
            stateful.load(current, state)
        except (RuntimeError, ValueError) as error:
            if isinstance(error, WaypostError) or not path:
                raise
            raise UsageError(
                f"'{shown(path)}' does not take the checkpoint's state. If training has changed "
                "its structure, as pruning or growing does, build that structure before it is "
                f"restored. {error}"
            ) from error
        if is_object:
            stateful.copy_modes(saved, current)
        return current

    def with_live_objects(self, owner: Any, state: Any) -> Any:
        """Restore the objects in a `state_dict` into the owner's own, and put those in their place.

        A scheduler's state may hold another scheduler, whose copy would drive a copied optimizer.
        """
        is_known = object_graph.is_module(owner) or stateful.is_optimizer(owner)
        if is_known or type(state) is not dict:
            return state
        attributes = getattr(owner, "__dict__", {})
        return {key: self._as_live(attributes.get(key), each, key) for key, each in state.items()}

    def _as_live(self, live: Any, saved: Any, key: Any) -> Any:
        # The owner gets no live container, which it might empty before it fills it.
        if type(saved) is list and type(live) is list and len(saved) == len(live):
            if all(map(is_stateful, saved)):
                return [self._as_live(*pair, key) for pair in zip(live, saved, strict=True)]
        elif is_stateful(saved) and type(live).__qualname__ == type(saved).__qualname__:
            return self.restore(live, saved, (key,))
        return self._relink(saved, (key,), set())

    def _restore_array(self, current: Any, saved: Any, path: Path) -> Any:
        is_torch = hasattr(current, "detach")
        if not is_array(saved) or hasattr(saved, "detach") != is_torch:
            return saved
        if (saved.shape, saved.dtype) != (current.shape, current.dtype):
            return _on_device(saved, current.device) if is_torch else saved
        self._begin(current, saved)
        if not is_torch:
            current[...] = saved
            return current
        require_memory(current, path)
        current.detach().copy_(saved.detach())
        vars(current).update(vars(saved))
        return current

    def _restore_pytree(self, current: Any, node: pytrees.Node, saved: Any, path: Path) -> Any:
        """Restore the children only, since static fields may hold a clone's own optimizer."""
        saved_node = pytrees.node_of(saved)
        # A saved node whose class could not be loaded is a plain dict of its children.
        children = saved_node.children if saved_node else saved
        if not isinstance(children, dict) or children.keys() != node.children.keys():
            return saved
        rebuilt = node.structure.unflatten(
            [self.restore(old, children[key], (*path, key)) for key, old in node.children.items()]
        )
        if object_graph.is_immutable(current) or not object_graph.is_plain(current):
            return rebuilt
        self._begin(current, saved)
        for name, value in object_graph.attributes_of(rebuilt).items():
            object_graph.set_member(current, name, value)
        return current

    def _restore_tuple(self, current: tuple[Any, ...], saved: Any, path: Path) -> Any:
        if not isinstance(saved, tuple | list) or len(saved) != len(current):
            return saved
        parts = [self.restore(old, saved[i], (*path, i)) for i, old in enumerate(current)]
        if all(map(_is_same, parts, current)):
            return current
        return getattr(current, "_make", tuple)(parts)

    def _restore_container(self, current: Any, saved: Any, path: Path) -> Any:
        self._begin(current, saved)
        after = self._restore_members(current, saved, path)
        current.clear()
        if isinstance(current, dict):
            for key, member in after.items():
                current[key] = member
        else:
            current.extend(after.values())
        return current

    def _restore_members(self, current: Any, saved: Any, path: Path) -> dict[Any, Any]:
        before = dict((members_of(current) or {}).items())
        self._adopters.append((path, current))
        return {
            key: self.restore(before[key], member, (*path, key)) if key in before else member
            for key, member in (members_of(saved) or {}).items()
        }

    def _restore_object(self, current: Any, saved: Any, path: Path) -> Any:
        """Restore an object from a loaded one of the same class."""
        if object_graph.is_code(current):
            # The live function's closure refers to the live objects.
            names = (getattr(each, "__qualname__", None) for each in (current, saved))
            return current if operator.eq(*names) and _same_code(current, saved) else saved
        if isinstance(current, REFILLED):
            self._begin(current, saved)
            self._adopters.append((path, current))
            _refill(current, saved)
        elif object_graph.is_plain(current):
            return self._restore_attributes(current, saved, path)
        elif _has_state_protocol(current):
            self._begin(current, saved)
            current.__setstate__(saved.__getstate__())
        else:
            return saved
        return current

    def _restore_attributes(self, current: Any, saved: Any, path: Path) -> Any:
        before = object_graph.attributes_of(current)
        is_immutable = object_graph.is_immutable(current)
        if not is_immutable:
            self._begin(current, saved)
        after = self._restore_members(current, saved, path)
        is_unchanged = after.keys() == before.keys() and all(
            _is_same(value, before[name]) for name, value in after.items()
        )
        result = saved if is_immutable and not is_unchanged else current
        for name, value in after.items():
            object_graph.set_member(result, name, value)
        # An attribute that the class leaves out of its pickles, such as a file, stays as built.
        if result is current and not _has_own_getstate(type(current)):
            for name in before.keys() - after.keys():
                object.__delattr__(current, name)
        return result

    def _relink(self, value: Any, path: Path, done: set[int]) -> Any:
        if id(value) in self._live:
            return self._live[id(value)][1]
        if type(value) in SCALARS or id(value) in done or is_array(value):
            return value
        _require_live_class(value, path)
        if isinstance(value, tuple):
            parts = [self._relink(each, path, done) for each in value]
            is_same = all(map(operator.is_, parts, value))
            return value if is_same else getattr(value, "_make", tuple)(parts)
        done.add(id(value))
        self._relink_members(value, path, done)
        return value

    def _relink_members(self, value: Any, path: Path, done: set[int]) -> None:
        if isinstance(value, REFILLED[:2]):
            items = [self._relink(each, path, done) for each in value]
            if not all(map(operator.is_, items, value)):
                _refill(value, items)
            return
        members = dict((members_of(value) or {}).items())
        # An optimizer's state is keyed by its parameters.
        if isinstance(value, dict) and any(id(key) in self._live for key in members):
            value.clear()
            members = {self._relink(key, path, done): each for key, each in members.items()}
            value.update(members)
        for key, member in members.items():
            if type(member) in SCALARS:
                continue
            if (linked := self._relink(member, (*path, key), done)) is not member:
                object_graph.set_member(value, key, linked)


def require_memory(tensor: Any, path: Path) -> None:
    torch = sys.modules["torch"]
    is_dense = type(tensor) in (torch.Tensor, torch.nn.Parameter) and tensor.layout is torch.strided
    if is_dense and not tensor.is_meta and not pickling.has_storage(tensor):
        raise UsageError(f"'{shown(path)}' cannot be loaded into, because its memory was freed.")


def _require_live_class(value: Any, path: Path) -> None:
    classes = sys.modules.get("waypost._checkpoint.script_classes")
    if classes and classes.is_stand_in(type(value)):
        raise UsageError(
            f"The checkpoint's '{shown(path)}' is of the class {type(value).__qualname__}, which "
            "is not defined yet. Define the class before the checkpoint is loaded."
        )


def _refill(container: Any, items: Any) -> None:
    if isinstance(container, REFILLED[:2]):
        container.clear()
        (container.update if isinstance(container, set) else container.extend)(items)
    else:
        container[:] = items


def _is_same(restored: Any, before: Any) -> bool:
    return restored is before or (
        type(restored) in SCALARS and type(restored) is type(before) and restored == before
    )


def _same_memory(array: Any, other: Any) -> bool:
    return array is other or (is_array(other) and address_of(array) == address_of(other))


def _same_code(current: Any, saved: Any) -> bool:
    own, stored = (getattr(each, "__code__", None) for each in (current, saved))
    return own is None or stored is None or own.co_firstlineno == stored.co_firstlineno


def _on_device(tensor: Any, device: Any) -> Any:
    tensor.data = tensor.data.to(device)  # This keeps a parameter a parameter, and a leaf a leaf.
    return tensor
