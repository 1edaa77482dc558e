"""Tells the values that a search draws from constants, and finds them inside any object."""

import gc
import itertools
import logging
import re
import sys
import types
from collections.abc import Callable, Collection, Iterable, Iterator
from typing import Any

from waypost import _core
from waypost._space.fields import fields_of, is_omegaconf
from waypost._util.errors import UsageError

SCALARS = (type(None), bool, int, float, str, bytes)

# Code and what belongs to the process lead to everything else, and are no part of a setting.
_NOT_ENTERED = (
    type,
    types.ModuleType,
    types.FunctionType,
    types.BuiltinFunctionType,
    types.MethodType,
    types.GeneratorType,
    types.FrameType,
    logging.Logger,
)
# Beyond these sizes an object is data rather than settings, and the rest of it is not searched.
MAX_MEMBERS = 1_000
_MAX_OBJECTS = 100_000
# The parameters that only multiply the trials, each of which has its own seed.
REPEATS = re.compile(r"rep|repeat|repetition|replica|replicate|run|trial|__trial_index__")


class Drawn:
    """The base of the distributions."""

    def _options(self) -> list[Any]:
        return []

    def _with_options(self, options: list[Any]) -> "Drawn":
        return self


def is_grid(value: Any) -> bool:
    return isinstance(value, dict) and len(value) == 1 and "grid_search" in value


def options_of(value: Any) -> list[Any]:
    """The options of a choice or a grid. Any other value has none."""
    if isinstance(value, Drawn):
        return value._options()
    if not is_grid(value):
        return []
    options = value["grid_search"]
    if isinstance(options, str) or not hasattr(options, "__len__"):
        raise UsageError(f"grid_search needs a list of values, not {options!r}.")
    return options if isinstance(options, list) else listed_options("grid_search", options)


def listed_options(name: str, values: Iterable[Any]) -> list[Any]:
    options = list(itertools.islice(values, _core.MAX_CONFIG_VALUES + 1))
    if len(options) > _core.MAX_CONFIG_VALUES:
        raise UsageError(
            f"{name} has more than {_core.MAX_CONFIG_VALUES} values. "
            "Draw from a range with randint or uniform instead."
        )
    return options


def members_of(value: Any) -> Iterator[tuple[Any, Any]]:
    if isinstance(value, dict):
        yield from value.items()
    elif isinstance(value, list | tuple):
        yield from enumerate(value)


def map_members(container: Any, convert: Callable[[Any, Any], Any]) -> Any:
    members = {key: convert(key, member) for key, member in members_of(container)}
    if isinstance(container, dict):
        return members
    return (list if isinstance(container, list) else tuple)(members.values())


def joined(parent: str, key: Any) -> str:
    """The "a/b" path of a member."""
    return f"{parent}/{key}" if parent else str(key)


def is_parameter(value: Any) -> bool:
    return isinstance(value, Drawn) or is_grid(value)


def places_in(value: Any, path: str) -> Iterator[tuple[str, Any]]:
    """Yield each path that a config may have. A parameter comes after its options."""
    for option in options_of(value):
        yield from places_in(option, path)
    for key, member in () if is_grid(value) else members_of(value):
        yield from places_in(member, joined(path, key))
    if path:
        yield path, value


def is_within(path: str, outer: str) -> bool:
    return f"{path}/".startswith(f"{outer}/")


def check_depth(depth: int, what: str = "param_space") -> None:
    if depth >= _core.MAX_NESTING - 2:
        raise UsageError(f"{what} nests too deeply, or contains itself.")


def parameters_in(root: Any, enters_objects: bool = True) -> Iterator[Any]:
    """Yield the distributions and grids that the value is or holds, without running its code."""
    seen: dict[int, Any] = {}
    unvisited = [root]
    classes: dict[type, bool] = {}  # Whether each has parameters. A data set has few classes.
    while unvisited and len(seen) < _MAX_OBJECTS:
        value = unvisited.pop()
        if type(value) in SCALARS or id(value) in seen:
            continue
        seen[id(value)] = value
        if issubclass(type(value), Drawn) or (issubclass(type(value), dict) and is_grid(value)):
            yield value
        elif enters_objects or type(value) in (dict, list, tuple):
            unvisited.extend(itertools.islice(_held_by(value), 2 * MAX_MEMBERS))
            if (kind := type(value)) not in classes:
                classes[kind] = bool(class_parameters(kind))
            if classes[kind]:
                unvisited.extend(inherited_parameters(value).values())


def first_parameter(root: Any, other_than: Collection[int] = ()) -> Any:
    """A distribution or grid in the value whose id is not among those given, or None."""
    if type(root) in SCALARS:
        return None
    return next((each for each in parameters_in(root) if id(each) not in other_than), None)


def class_parameters(kind: type) -> dict[str, Any]:
    """The distributions and grids that are attributes of a class."""
    attributes = {name: value for each in kind.__mro__[::-1] for name, value in vars(each).items()}
    return {
        name: value
        for name, value in attributes.items()
        if issubclass(type(value), Drawn) or (type(value) is dict and is_grid(value))
    }


def _held_by(value: Any) -> Iterable[Any]:
    kind = type(value)
    if issubclass(kind, dict):
        return itertools.chain.from_iterable(dict.items(value))
    if kind in (list, tuple, set, frozenset):
        return value  # type: ignore[no-any-return]
    if issubclass(kind, _NOT_ENTERED) or str(kind.__module__).startswith("waypost."):
        return ()
    if is_omegaconf(value):
        return [fields_of(value)]
    if (numpy := sys.modules.get("numpy")) and kind is numpy.ndarray:
        return value.flat if value.dtype.kind == "O" else ()
    return gc.get_referents(value)


def inherited_parameters(value: Any) -> dict[str, Any]:
    """The class's distributions and grids for which the instance has no value of its own."""
    own = fields_of(value)
    return {name: each for name, each in class_parameters(type(value)).items() if name not in own}
