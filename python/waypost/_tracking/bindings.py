"""Notices a tracked object whose variable was given another object, which is then not saved."""

from collections.abc import Iterator
from types import CodeType
from typing import Any

from waypost._checkpoint import object_graph, stateful
from waypost._checkpoint.leaves import address_of
from waypost._checkpoint.object_graph import Path
from waypost._tracking import variables
from waypost._util.user_warnings import warn


class Bindings:
    def __init__(self) -> None:
        # For each tracked name: its object, and the variables or their attributes that held it.
        self._places: dict[str, tuple[Any, list[tuple[CodeType, Path]]]] = {}
        self.replaced: set[Path] = set()

    def add(self, objects: dict[str, Any]) -> None:
        held = list(_held_objects())
        for name, target in objects.items():
            if places := [(code, path) for code, path, value in held if value is target]:
                self._places[name] = target, places

    def check(self) -> None:
        functions = dict(variables.by_function()) if self._places else {}
        for name, (target, places) in list(self._places.items()):
            now = [
                (path, object_graph.member_at(functions[code], path), functions[code])
                for code, path in places
                if code in functions
            ]
            if any(value is target for _, value, _ in now):
                continue
            for path, value, found in now:
                if _replaces(value, target):
                    _warn(name, variables.expression_of(path, found)[1])
                    self.replaced.add(path)
                    del self._places[name]
                    break


def _held_objects() -> Iterator[tuple[CodeType, Path, Any]]:
    for code, found in variables.by_function():
        for name, value in found.items():
            yield code, (name,), value
            if object_graph.is_plain(value) and not object_graph.is_stateful(value):
                for key, member in object_graph.attributes_of(value).items():
                    yield code, (name, key), member


def _replaces(value: Any, target: Any) -> bool:
    """Whether the value is like the tracked object, but neither a wrapper nor a view of it."""
    if object_graph.is_array(target):
        return object_graph.is_array(value) and address_of(value) != address_of(target)
    if object_graph.is_module(target):
        return object_graph.is_module(value) and not any(each is target for each in value.modules())
    if stateful.is_optimizer(target):
        return stateful.is_optimizer(value) and value.param_groups is not target.param_groups
    if hasattr(target, "get_last_lr") and hasattr(value, "get_last_lr"):
        return not any(each is target for _, each in object_graph.walk(vars(value)))
    return type(value) is type(target)


def _warn(name: str, variable: str) -> None:
    warn(
        "replaced",
        f"'{variable}' was assigned another object after it was tracked, so checkpoints still hold "
        f"the old one. Change it in place, or track a dict and assign to state['{name}'].",
        name,
    )
