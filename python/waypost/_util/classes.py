"""Tells classes apart: Waypost's own, the subclasses that users write, and other libraries'."""

import inspect
import sys
from typing import Any, TypeVar

_Class = TypeVar("_Class", bound=type)
_BUILT_IN = "_waypost_built_in"


def built_in(kind: _Class) -> _Class:
    """A decorator that declares a class, but none of its subclasses, to be Waypost's own."""
    setattr(kind, _BUILT_IN, kind)
    return kind


def is_built_in(kind: type) -> bool:
    return getattr(kind, _BUILT_IN, None) is kind


def built_in_base(kind: type) -> type:
    """The class itself if it is built in, or else its nearest ancestor that is."""
    base: type = getattr(kind, _BUILT_IN)
    return base


def overrides(kind: type, base: type, *names: str) -> bool:
    """Whether `kind` has another version of any of these methods than `base` has."""
    lookup = inspect.getattr_static
    return any(lookup(kind, name, None) is not lookup(base, name) for name in names)


def is_a(value: Any, module: str, name: str) -> bool:
    """Whether the value is of that library's class. It imports nothing, and ignores `__class__`."""
    # A wrapper, such as Accelerate's of a loader, may give another class as its `__class__`.
    return issubclass(type(value), getattr(sys.modules.get(module), name, ()))
