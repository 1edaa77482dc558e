"""Reads and replaces the fields of the objects that people keep their settings in."""

import contextlib
import copy
import dataclasses
import functools
import inspect
import sys
from collections.abc import Mapping, MutableMapping, MutableSequence
from typing import Any

Fields = dict[Any, Any]

_MAX_COLUMN_DEPTH = 8


def is_omegaconf(value: Any) -> bool:
    omegaconf = sys.modules.get("omegaconf")
    return bool(omegaconf and isinstance(value, omegaconf.Container))


def is_record(value: Any) -> bool:
    """Whether the object's class exists to hold named values."""
    kind = type(value)
    marks = ("__dataclass_fields__", "__attrs_attrs__", "__pydantic_fields_set__")
    return (
        kind.__name__ in ("Namespace", "SimpleNamespace")
        or any(hasattr(kind, mark) for mark in marks)
        or _is_named_tuple(value)
        or is_omegaconf(value)
    )


def fields_of(value: Any) -> Fields:
    """The values in an object that `with_fields` can replace, by name."""
    if is_omegaconf(value):
        # An interpolation is kept as its text, so that it follows the value that it names.
        value = sys.modules["omegaconf"].OmegaConf.to_container(value, resolve=False)
    if isinstance(value, Mapping):
        return dict(value)
    if _is_named_tuple(value):
        return dict(zip(value._fields, value, strict=True))
    if isinstance(value, tuple | MutableSequence):
        return {str(index): member for index, member in enumerate(value)}
    if isinstance(value, functools.partial):
        return {}
    return _attributes(value)


def with_fields(original: Any, fields: Fields) -> Any:
    """A copy of the object with these fields. It shares the original's other members."""
    if is_omegaconf(original):
        _assign(built := copy.deepcopy(original), fields, fields_of(original))
        return built
    known = fields_of(original)
    fields = known | fields
    kind: Any = type(original)
    if isinstance(original, tuple):
        return (kind._make if _is_named_tuple(original) else kind)(fields.values())
    if isinstance(original, Mapping) and not isinstance(original, MutableMapping):
        return kind(fields)
    # A shallow copy of a wrapper would share the container that it wraps.
    built = copy.deepcopy(original, {id(member): member for member in known.values()})
    if built is original:
        raise TypeError("it has no copies")
    for name, value in fields.items():
        if name in known and value is known[name]:
            continue
        if isinstance(built, MutableMapping):
            built[name] = value
        elif isinstance(built, MutableSequence):
            built[int(name)] = value
        else:
            object.__setattr__(built, name, value)  # This also sets a frozen object's.
    return built


def field_columns(config: Any, path: str = "config", depth: int = 0) -> dict[str, Any]:
    """The numbers and texts in a config by their "a/b" paths, with those in its records."""
    if isinstance(config, bool | int | float | str):
        return {path: config}
    # A mapping is flattened like any dict, and has its columns already.
    is_object = is_record(config) and not isinstance(config, Mapping)
    is_entered = depth < _MAX_COLUMN_DEPTH and (type(config) is dict or is_object)
    return {
        name: value
        for key, member in (fields_of(config) if is_entered else {}).items()
        for name, value in field_columns(member, f"{path}/{key}", depth + 1).items()
    }


def derived_names(value: Any) -> set[str]:
    """The attributes of a dataclass that its `__post_init__` may have computed from the others."""
    if not (dataclasses.is_dataclass(value) and hasattr(value, "__post_init__")):
        return set()
    arguments = {field.name for field in dataclasses.fields(value) if field.init}
    # The value of an InitVar is lost, so such a class cannot be initialised again.
    if arguments != inspect.signature(type(value)).parameters.keys():
        return set()
    return _attributes(value).keys() - arguments


def derive_again(built: Any, names: set[str]) -> None:
    """Compute these attributes from the new fields.

    The other fields have been through `__post_init__` already, so they are not taken from it again.
    """
    fresh = _attributes(dataclasses.replace(built))
    for name in names & fresh.keys():
        object.__setattr__(built, name, fresh[name])


def _is_named_tuple(value: Any) -> bool:
    return isinstance(value, tuple) and hasattr(value, "_fields")


def _attributes(value: Any) -> Fields:
    found: Fields = {}
    for kind in reversed(type(value).__mro__):
        for name, slot in vars(kind).items():
            if "__slots__" in vars(kind) and inspect.ismemberdescriptor(slot):
                with contextlib.suppress(AttributeError):
                    found[name] = slot.__get__(value)
    with contextlib.suppress(AttributeError):
        found |= object.__getattribute__(value, "__dict__")
    return found


def _assign(node: Any, new: Any, old: Any) -> None:
    """Set the values of an OmegaConf node that differ. The others keep their types and flags."""
    omegaconf = sys.modules["omegaconf"]
    before = old if isinstance(old, dict) else dict(enumerate(old))
    for key, value in new.items() if isinstance(new, dict) else enumerate(new):
        was = before.get(key, dataclasses.MISSING)
        place = key if isinstance(node, Mapping) else int(key)
        if _have_one_shape(value, was):
            _assign(node[place], value, was)
        elif not (type(value) is type(was) and isinstance(value, str) and value == was):
            flags = {"readonly": False, "struct": False, "allow_objects": True}
            with omegaconf.flag_override(node, list(flags), list(flags.values())):
                node[place] = value


def _have_one_shape(new: Any, old: Any) -> bool:
    if type(new) is type(old) is dict:
        return bool(new.keys() == old.keys())
    return type(new) is type(old) is list and len(new) == len(old)
