"""Encodes a search space for the engine, and binds stored configs to the space's objects.

A value that has no encoding, such as a class, is stored as its place in the space and its repr.
"""

import copy
import pickle
import re
import sys
import zlib
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from waypost import _core
from waypost._core import Tagged
from waypost._space.domains import Choice, Computed, Domain, Float, Integer, Numeric
from waypost._space.parameters import (
    SCALARS,
    check_depth,
    is_grid,
    map_members,
    members_of,
    options_of,
)
from waypost._space.templates import CLASS_KEY, built, opened_like, template_in
from waypost._util import random_state
from waypost._util.errors import UsageError
from waypost._util.scalars import plain_scalar

_ADDRESS = re.compile(r" at 0x[0-9a-fA-F]+")
_PATH = re.compile(r"PosixPath\('([^'\\]*)'\)")
_MAX_REPR = 200

Place = list[Any]


class Unbound:
    """A placeholder for an object of the space, in an experiment opened without its space."""

    def __init__(self, text: str) -> None:
        self._text = text

    def __repr__(self) -> str:
        return self._text


def encode_space(space: Mapping[Any, Any]) -> Any:
    check_size(whole := dict(space), "param_space")
    return _encode(whole, [])


def decode_space(encoded: Any) -> Any:
    """The inverse of `encode_space`, for a space that `is_decodable`."""

    def decode(tagged: Tagged) -> Any:
        if tagged.tag == "$object":
            return _path_in(tagged)
        if tagged.tag == "$sample":
            arguments = dict(tagged.payload)
            name = "q" * ("q" in arguments) + arguments.pop("kind")
            return (Integer if name.endswith("int") else Float)._of(name, **arguments)
        options = decode_space(tagged.payload)
        return Choice(options) if tagged.tag == "$choice" else {"grid_search": options}

    return _map_tags(encoded, decode)


def is_decodable(encoded: Any) -> bool:
    """Whether the space has no functions, and no objects but paths."""
    return "$computed" not in tags_in(encoded) and all(map(_path_in, objects_in(encoded)))


def _path_in(tagged: Tagged) -> Any:
    """The path that an object is, or None. A path's repr says all of it, unless it was cut."""
    import pathlib

    text = tagged.payload["repr"]
    found = len(text) < _MAX_REPR and _PATH.fullmatch(text)
    return pathlib.PosixPath(found[1]) if found else None


def tags_in(encoded: Any) -> set[str]:
    if isinstance(encoded, Tagged):
        return {encoded.tag} | tags_in(encoded.payload)
    return set().union(*(tags_in(member) for _, member in members_of(encoded)))


def objects_in(encoded: Any) -> Iterator[Tagged]:
    if isinstance(encoded, Tagged) and encoded.tag == "$object":
        yield encoded
        return
    for _, member in members_of(encoded.payload if isinstance(encoded, Tagged) else encoded):
        yield from objects_in(member)


def check_size(root: Any, what: str) -> None:
    """Raise if a value is too large to store.

    Call this before any copy, since a few shared references can expand to more than memory holds.
    """
    values, text = 0, 0
    unvisited: list[tuple[Any, int]] = [([root], 0)]
    while unvisited:
        members, depth = unvisited.pop()
        check_depth(depth, what)
        for member in members:
            if isinstance(member, str | bytes):
                text += len(member)
            elif isinstance(member, dict | list | tuple | Choice):
                inner: Any = options_of(member) if _has_options(member) else member
                values += len(inner)
                if values > _core.MAX_CONFIG_VALUES:
                    raise _too_large(what, f"{_core.MAX_CONFIG_VALUES} values")
                if inner:
                    keyed = [*inner, *inner.values()] if isinstance(inner, dict) else inner
                    unvisited.append((keyed, depth + 1))
    if text > _core.MAX_CONFIG_BYTES:
        raise _too_large(what, f"{_core.MAX_CONFIG_BYTES >> 20} MiB of plain values")


def _too_large(what: str, limit: str) -> UsageError:
    return UsageError(
        f"{what} holds more than {limit}, where a shared one counts each time. Pass large data "
        "through tune.with_parameters, or load it in the trainable."
    )


def _has_options(value: Any) -> bool:
    return isinstance(value, Choice) or is_grid(value)


def _varies(value: Any, depth: int) -> bool:
    check_depth(depth)
    return (
        isinstance(value, Domain)
        or is_grid(value)
        or any(_varies(member, depth + 1) for _, member in members_of(value))
    )


def _encode(value: Any, place: Place) -> Any:
    check_depth(len(place))
    value = plain_scalar(value)
    if type(value) in SCALARS:
        return value
    if isinstance(value, Numeric):
        return Tagged("$sample", value._description)
    if _has_options(value):
        options = [_encode(option, [*place, i]) for i, option in enumerate(options_of(value))]
        return Tagged("$grid" if is_grid(value) else "$choice", options)
    if isinstance(value, Computed):
        return Tagged("$computed", {"place": place})
    if type(value) in (dict, list, tuple) or _varies(value, len(place)):
        if all(is_plain(plain_scalar(key)) for key, _ in members_of(value)):
            keyed = (
                {plain_scalar(k): v for k, v in value.items()} if isinstance(value, dict) else value
            )
            return map_members(keyed, lambda key, member: _encode(member, [*place, key]))
        if _varies(value, len(place)):
            raise UsageError(f"The dict at {place} in param_space needs text or numbers as keys.")
    return Tagged("$object", {"place": place, "repr": stable_repr(value)})


def is_plain(value: Any, depth: int = 0) -> bool:
    check_depth(depth)
    return type(value) in SCALARS or (
        type(value) in (dict, list, tuple)
        and all(is_plain(key) and is_plain(member, depth + 1) for key, member in members_of(value))
    )


def stable_repr(value: Any) -> str:
    """A repr that is the same in every run, so that a resume can detect a changed space."""
    if isinstance(value, set | frozenset):
        text = "{" + ", ".join(sorted(map(stable_repr, value))) + "}"
    else:
        text = _ADDRESS.sub("", repr(value))
    short = text[:_MAX_REPR].encode(errors="backslashreplace").decode()
    # The repr of a large array shows only its corners.
    if _is_numeric_array(value) and "..." in text:
        short += f" crc32={zlib.crc32(value.tobytes()):08x}"
    return short


def _is_numeric_array(value: Any) -> bool:
    numpy = sys.modules.get("numpy")
    return bool(numpy and type(value) is numpy.ndarray and value.dtype.kind in "biufc")


def _decode_array(payload: dict[str, Any]) -> Any:
    import numpy

    return numpy.frombuffer(payload["data"], payload["dtype"]).reshape(payload["shape"]).copy()


def locate(space: Any, place: Place) -> Any:
    for step in place:
        space = (options_of(space) if _has_options(space) else space)[step]
    return space


def _map_tags(value: Any, convert: Callable[[Tagged], Any]) -> Any:
    if isinstance(value, Tagged):
        return convert(value)
    if type(value) in (dict, list, tuple):
        return map_members(value, lambda _, member: _map_tags(member, convert))
    return value


def unbound(config: Any) -> Any:
    """A stored config with an `Unbound` in place of each object of the space."""

    def show(tagged: Tagged) -> Any:
        if tagged.tag == "$array":
            return _decode_array(tagged.payload)
        return Unbound(tagged.payload.get("repr", "?"))

    return _map_tags(config, show)


def bind_config(config: Any, space: Any, copy_objects: bool = False) -> Any:
    """The config as the user's code expects it. Without a space, objects become `Unbound`."""
    if space is None:
        return unbound(config)
    bound = _Binder(config, space).bind(config)
    return copy.deepcopy(bound) if copy_objects else bound


def change_config(config: Any, space: Any, change: Callable[[Any], Any], who: str) -> Any:
    """Apply a user's function to a stored config. It may keep or move objects, but add none."""
    binder, tags = _Binder(config, space), {}

    def bind(tagged: Tagged) -> Any:
        bound = binder.resolve(tagged)
        tags[id(bound)] = bound, tagged
        return bound

    def store(value: Any, depth: int) -> Any:
        check_depth(depth)
        if id(value) in tags:
            return tags[id(value)][1]
        if type(value) in (dict, list, tuple, _Fields):
            return map_members(value, lambda _, member: store(member, depth + 1))
        if not is_plain(plain := plain_scalar(value)):
            raise UsageError(f"{who} gave {value!r}, which cannot be stored. Give plain values.")
        return plain

    bound = _map_tags(config, bind)
    check_size(changed := change(_with_attributes(bound)), f"What {who} gave")
    return store(opened_like(changed, bound), 0)


class _Fields(dict[Any, Any]):
    """An opened object, whose fields a function may read and set as keys or as attributes."""

    def __getattr__(self, name: str) -> Any:
        if name not in self:
            raise AttributeError(f"{self.get(CLASS_KEY)} has no field '{name}'.")
        return self[name]

    def __setattr__(self, name: str, value: Any) -> None:
        self[name] = value


def _with_attributes(config: Any) -> Any:
    if type(config) not in (dict, list, tuple):
        return config
    members = map_members(config, lambda _, member: _with_attributes(member))
    return _Fields(members) if template_in(members) else members


def compute_config(config: Any, space: Any) -> Any:
    """Run the config's `sample_from` functions.

    A result that has no encoding is stored as its repr, and computed again when the config is
    bound.
    """
    binder = _Binder(config, space)

    def store(tagged: Tagged) -> Any:
        if tagged.tag != "$computed":
            return tagged
        value = plain_scalar(binder.resolve(tagged))
        if is_plain(value):
            return value
        if _is_numeric_array(value):
            return Tagged(
                "$array",
                {"dtype": value.dtype.str, "shape": list(value.shape), "data": value.tobytes()},
            )
        return Tagged(tagged.tag, {**tagged.payload, "repr": stable_repr(value)})

    return _map_tags(config, store)


class _Binder:
    """Resolves the tags of one config to the space's objects and to computed values."""

    def __init__(self, config: Any, space: Any) -> None:
        self._config = config
        self._space = space
        self._computed: dict[str, Any] = {}
        self._computing: list[str] = []

    def bind(self, value: Any) -> Any:
        if isinstance(value, Tagged):
            return self.resolve(value)
        if type(value) not in (dict, list, tuple):
            return value
        return built(map_members(value, lambda _, member: self.bind(member)))

    def resolve(self, tagged: Tagged) -> Any:
        if tagged.tag == "$array":
            return _decode_array(tagged.payload)
        if tagged.tag == "$pickle":
            return pickle.loads(tagged.payload["data"])
        found = locate(self._space, tagged.payload["place"])
        if tagged.tag == "$object":
            return found
        name = "/".join(map(str, tagged.payload["place"]))
        if name in self._computing:
            cycle = " -> ".join([*self._computing, name])
            raise UsageError(f"These sample_from values depend on each other: {cycle}.")
        if name not in self._computed:
            self._computing.append(name)
            with random_state.seeded(tagged.payload["seed"]):
                value = found._compute(_ConfigView(self._config, self))
            check_size(value, f"What sample_from gave for '{name}'")
            self._computed[name] = _without_views(value)
            self._computing.pop()
            stored = tagged.payload.get("repr")  # A value that is not yet stored has no repr.
            if stored is not None and (again := stable_repr(self._computed[name])) != stored:
                raise UsageError(
                    f"sample_from gave '{name}' an object that cannot be stored, and another one "
                    f"when it ran again: {stored}, then {again}. Draw from the "
                    "global generators, or return plain values or a NumPy array."
                )
        return self._computed[name]


class _ConfigView(Mapping[Any, Any]):
    """The config for a `sample_from` function, in which values are computed as they are read."""

    def __init__(self, members: dict[Any, Any], binder: _Binder) -> None:
        self._members = members
        self._binder = binder

    def __getitem__(self, key: Any) -> Any:
        if key == "config" and key not in self._members:
            return self  # Older functions read `spec.config.name`.
        value = self._members[key]
        if type(value) is dict:
            return _ConfigView(value, self._binder)
        return self._binder.bind(value)

    def __getattr__(self, key: str) -> Any:
        if not key.startswith("_"):
            if key in self._members or key == "config":
                return self[key]
            if CLASS_KEY in self._members:  # The object may have it as a method or a property.
                return getattr(self._binder.bind(self._members), key)
        raise AttributeError(f"The config has no '{key}'.")

    def __iter__(self) -> Iterator[Any]:
        return iter(self._members)

    def __len__(self) -> int:
        return len(self._members)


def _without_views(value: Any) -> Any:
    if isinstance(value, _ConfigView) or type(value) is dict:
        return built({key: _without_views(member) for key, member in value.items()})
    return value
