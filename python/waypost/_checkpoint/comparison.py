"""Compares a checkpoint's outline with the objects that are to load it, before anything is read."""

import sys
from collections.abc import Iterator
from typing import Any

from waypost import _core
from waypost._checkpoint import (
    dtypes,
    in_place,
    layers,
    object_graph,
    placement,
    stateful,
    wrappers,
)
from waypost._checkpoint.load_report import Differences
from waypost._checkpoint.loading import Slot, members_of, stored_layout, unwrap, with_inner
from waypost._checkpoint.object_graph import Path, shown
from waypost._checkpoint.optimizer_state import OptimizerFit
from waypost._checkpoint.reading import Kept, layout_of
from waypost._util.errors import UsageError

# An object that is loaded as a whole, its path, and the container and key of its stored state.
_Part = tuple[Any, Path, Any, Any]


class Comparison:
    """Makes the outline fit the objects. What does not fit is noted, and keeps its live value."""

    def __init__(self, differences: Differences, optimizers: OptimizerFit) -> None:
        self._differences = differences
        self._optimizers = optimizers
        self.has_objects = False  # Whether anything can be checked only once it is unpickled.

    def fit(self, target: Any, root: Any) -> Any:
        holder = [root]
        parts = list(self._parts_in(target, (), holder, 0))
        # An optimizer follows its model, and a scheduler its optimizer.
        for part, path, parent, key in sorted(parts, key=lambda each: _turn_of(each[0])):
            parent[key] = self._fit_part(part, parent[key], path)
        return holder[0]

    def _parts_in(self, target: Any, path: Path, parent: Any, key: Any) -> Iterator[_Part]:
        inner = unwrap(parent[key])
        if isinstance(inner, Slot) and inner.spec.kind == "pickle":
            self.has_objects = True
        elif object_graph.is_stateful(target) or layout_of(target):
            yield target, path, parent, key
        elif is_object(target):
            self.has_objects = True
        elif not path or _holds_state(target):
            parent[key] = self._fit_container(target, parent[key], path)
            if not isinstance(parent[key], Kept):
                stored = unwrap(parent[key])
                for i, (name, member) in enumerate((members_of(target) or {}).items()):
                    place = name if isinstance(stored, dict) else i
                    is_stored = name in stored if isinstance(stored, dict) else i < len(stored)
                    if is_stored and not isinstance(stored[place], Kept):
                        yield from self._parts_in(member, (*path, name), stored, place)

    def _fit_container(self, target: Any, node: Any, path: Path) -> Any:
        own, stored = members_of(target) or {}, members_of(unwrap(node))
        if stored is None:
            self._differences.mismatched(path, "holds state, and in the checkpoint it does not")
            return Kept(target)
        if isinstance(target, tuple) and not isinstance(unwrap(node), dict):
            own = dict(enumerate(target))
        stored, strict = placement.with_keys_of(target, stored), self._differences.strict
        # A strict load gives a container all that was stored in it, but the tree only its own keys.
        adopts = strict and bool(path)
        for key, member in own.items():
            is_needed = not adopts or isinstance(target, tuple) or _holds_state(member)
            if key not in stored and is_needed:
                self._differences.missing((*path, key), stored)
        if adopts and isinstance(target, tuple) and len(stored) != len(own):
            self._differences.mismatched(
                path, f"has {len(own)} items, and the checkpoint's {len(stored)}"
            )
        if adopts:
            fitted = dict(stored)
        else:
            for key in (key for key in stored if path and key not in own):
                self._differences.unexpected((*path, key))
            fitted = {key: stored[key] if key in stored else Kept(own[key]) for key in own}
        return _as_node(target, node, fitted, adopts=adopts)

    def _fit_part(self, part: Any, node: Any, path: Path) -> Any:
        if object_graph.is_module(part):
            return self._fit_module(part, node, path)
        if not object_graph.is_stateful(part):
            self._optimizers.note_tensor(part, node, path)
            return node if self._fit_array(part, node, path, casts=False) else Kept(part)
        if stateful.is_optimizer(part):
            return self._optimizers.fit(part, node, path)
        return self._optimizers.fit_scheduler(part, node, path)

    def _fit_module(self, model: Any, node: Any, path: Path) -> Any:
        if not isinstance(unwrap(node), dict):
            self._differences.mismatched(path, "is a model, and in the checkpoint something else")
            return Kept(model)
        names = wrappers.LiveNames(model)
        node = placement.with_live_names(names, node)
        stored, tensors, custom = unwrap(node), names.tensors(), layers.with_own_loading(names)
        # A layer with loading code of its own may store a tensor in another form than it holds.
        own = {
            key: value if key.startswith(custom) else tensors.get(key, value)
            for key, value in model.state_dict(keep_vars=bool(custom)).items()
        }
        _fill_tied(stored, own)
        # The model's own code may rename, add and drop keys, and then has the last word.
        checks_all = not (self._differences.strict and (custom or layers.may_excuse(names)))
        checks_parameters = checks_all or not layers.may_rename(names)
        for key, value in own.items():
            place, is_parameter = (*path, names.plain(key)), _is_parameter(value)
            self._optimizers.note_tensor(tensors.get(key, value), stored.get(key), place, model)
            if key in stored:
                may_resize = key.startswith(custom) and not is_parameter
                if not (may_resize or self._fit_array(value, stored[key], place, casts=True)):
                    stored[key] = Kept(value)
            elif self._differences.strict and key.endswith("num_batches_tracked"):
                continue  # torch supplies it for a checkpoint from before it was added.
            elif checks_parameters if is_parameter else checks_all:
                self._differences.missing(place, _plain_keys(names, stored.keys() - own.keys()))
                stored[key] = Kept(value)
        for key in [key for key in stored if checks_all and key not in own]:
            self._differences.unexpected((*path, names.plain(key)))
            del stored[key]
        return node

    def _fit_array(self, array: Any, node: Any, path: Path, *, casts: bool) -> bool:
        own, stored, slot = layout_of(array), stored_layout(node), unwrap(node)
        if not own or (isinstance(slot, Slot) and slot.spec.kind == "pickle"):
            return True
        if not stored:
            self._differences.mismatched(path, "is an array, and in the checkpoint something else")
            return False
        if getattr(array, "is_meta", False):
            self._differences.mismatched(path, "is on the meta device, and needs to_empty() first")
            return False
        # torch loads a vector of one value into a scalar.
        is_same_shape = own[1] == stored[1] or (casts and (own[1], stored[1]) == ([], [1]))
        if not is_same_shape or not (casts or own[0] == stored[0]):
            self._differences.mismatched(
                path, f"is {_described(own)}, and in the checkpoint {_described(stored)}"
            )
            return False
        if hasattr(array, "is_cpu"):
            in_place.require_memory(array, path)
        if isinstance(slot, Slot):
            slot.spec = slot.spec._replace(kind=_kind_for(array, slot.spec.kind))
        return True


def is_object(value: Any) -> bool:
    """Whether the value is restored in place, and is neither an array nor a tree of others."""
    return in_place.is_restorable(value) and not layout_of(value) and members_of(value) is None


def check_objects(target: dict[Any, Any], loaded: dict[Any, Any]) -> None:
    """Compare what was pickled, now that it is loaded."""
    in_place.require_same_shapes(target, loaded, ())
    for path in in_place.irreplaceable(target, ()):
        raise UsageError(
            f"'{shown(path)}' cannot be loaded in place. Put None there, and use the "
            "object that takes its place. Nothing was loaded."
        )
    for path, value in object_graph.walk(target):
        saved = object_graph.member_at(loaded, path)
        is_other_class = type(saved).__qualname__ != type(value).__qualname__
        is_state = object_graph.is_stateful(value) and (
            object_graph.is_module(saved) or not object_graph.is_stateful(saved)
        )
        if len(path) == 1 and is_object(value) and is_other_class and not is_state:
            raise UsageError(
                f"'{path[0]}' is a {type(value).__name__}, and in the checkpoint a "
                f"{type(saved).__name__}. Nothing was loaded."
            )


def _as_node(target: Any, node: Any, members: dict[Any, Any], *, adopts: bool) -> Any:
    """A container of these members that the Restorer will put into the target."""
    stored = unwrap(node)
    if isinstance(target, tuple) and isinstance(stored, dict):
        return [members[key] for key in members_of(target) or {}]
    if not isinstance(stored, dict):
        return list(members.values()) if adopts or isinstance(target, list | tuple) else members
    if isinstance(target, list):
        return list(members.values())
    is_same = adopts or isinstance(target, dict) or list(members) == list(stored)
    return with_inner(node, members) if is_same else members


def _turn_of(part: Any) -> int:
    if object_graph.is_module(part) or not object_graph.is_stateful(part):
        return 0
    return 1 if stateful.is_optimizer(part) else 2


def _fill_tied(stored: dict[Any, Any], own: dict[Any, Any]) -> None:
    """safetensors holds a tied weight under only one of its names."""
    found = {id(value): stored[key] for key, value in own.items() if key in stored}
    for key, value in own.items():
        if key not in stored and id(value) in found and object_graph.is_array(value):
            stored[key] = found[id(value)]


def _plain_keys(names: wrappers.LiveNames, keys: set[Any]) -> list[str]:
    return sorted(names.plain(str(key)) for key in keys)


def _is_parameter(value: Any) -> bool:
    return isinstance(value, sys.modules["torch"].nn.Parameter)


def _kind_for(array: Any, stored_kind: str) -> str:
    """A tensor is loaded as the kind of array that it is loaded into."""
    if hasattr(array, "is_cpu"):
        return "torch"
    if hasattr(array, "flags"):
        return "numpy"
    return stored_kind if stored_kind.startswith("jax") else "jax"


def _described(layout: tuple[str, list[int]]) -> str:
    return f"{dtypes.NAMES.get(layout[0], layout[0])} of shape {tuple(layout[1])}"


def _holds_state(value: Any, depth: int = 0) -> bool:
    if depth > _core.MAX_NESTING:
        raise UsageError(f"The tree nests deeper than {depth - 1} levels, or contains itself.")
    if object_graph.is_stateful(value) or layout_of(value) or is_object(value):
        return True
    return any(_holds_state(member, depth + 1) for member in (members_of(value) or {}).values())
