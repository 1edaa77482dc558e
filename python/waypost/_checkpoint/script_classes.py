"""Pickles a script's classes by name, so that their objects load as objects of the live classes.

cloudpickle would store such a class's code and the globals that the code uses. Loading that makes a
copy of the class, or else overwrites the live class's methods.
"""

import collections
import dataclasses
import enum
import functools
import os
import sys
import types
import typing
from typing import Any

from waypost._util.log import warn_once

_STAND_IN = "_waypost_stand_in"
_STANDARD_LIBRARY = os.path.dirname(os.__file__)


def is_library(module_name: str) -> bool:
    """Whether the module is installed, as opposed to being the user's own code."""
    if module_name == "__main__" or module_name not in sys.modules:
        return False
    file = getattr(sys.modules[module_name], "__file__", None)
    return not file or "-packages" in file or file.startswith(_STANDARD_LIBRARY)


def reference_to(kind: Any) -> tuple[Any, ...]:
    """What `__reduce__` returns for a class: its name, and enough to build a stand-in for it."""
    fields: tuple[Any, ...]
    if issubclass(kind, enum.Enum):
        form, fields = "enum", tuple((each.name, each.value) for each in kind)
    elif kind.__bases__ == (tuple,) and hasattr(kind, "_fields"):
        form, fields = "namedtuple", kind._fields
    elif "__dataclass_fields__" in vars(kind):
        form, fields = "dataclass", tuple(each.name for each in dataclasses.fields(kind))
    else:
        form, fields = "class", ()
    has_methods = any(
        isinstance(member, types.FunctionType | property) and not name.startswith("_")
        for name, member in vars(kind).items()
    )
    bases = tuple(base for base in kind.__bases__ if base is not typing.Generic) or (object,)
    return find_class, (kind.__module__, kind.__qualname__, bases, form, fields, has_methods)


# Stored pickles call this function by name, with these arguments.
def find_class(
    module: str, name: str, bases: tuple[type, ...], form: str, fields: Any, has_methods: bool
) -> type:
    """The live class of that name, or else a stand-in that has its fields but not its methods."""
    found: Any
    try:
        found = functools.reduce(getattr, name.split("."), sys.modules[module])
    except (KeyError, AttributeError):
        found = None
    # A class that a function defines is found among its base's subclasses, the newest first.
    candidates: list[Any] = [found, *reversed(type.__subclasses__(bases[0]))]
    for kind in candidates:
        if (
            isinstance(kind, type)
            and (kind is found or (kind.__qualname__, kind.__module__) == (name, module))
            and (form != "namedtuple" or getattr(kind, "_fields", None) == fields)
            and not is_stand_in(kind)
        ):
            return kind
    if has_methods:
        warn_once(
            f"The checkpoint holds an object of the class {name}, which this process lacks, so the "
            "object has its attributes but not its methods. Define the class before loading."
        )
    return _stand_in(module, name, bases, form, fields)


def is_stand_in(kind: type) -> bool:
    return _STAND_IN in vars(kind)


_stand_ins: dict[tuple[Any, ...], type] = {}


def _stand_in(module: str, name: str, bases: tuple[type, ...], form: str, fields: Any) -> type:
    key = (module, name, form, repr(fields))
    if key not in _stand_ins:
        short_name = name.rpartition(".")[2]
        kind: Any
        if form == "enum":
            mixin = bases[0] if len(bases) > 1 else None
            kind = bases[-1](short_name, fields, type=mixin)
        elif form == "namedtuple":
            kind = functools.partial(collections.namedtuple, rename=True)(short_name, fields)
        elif form == "dataclass":
            kind = dataclasses.make_dataclass(short_name, fields)
        else:
            kind = types.new_class(short_name, bases)
        kind.__module__, kind.__qualname__ = module, name
        setattr(kind, _STAND_IN, True)
        _stand_ins[key] = kind
    return _stand_ins[key]
