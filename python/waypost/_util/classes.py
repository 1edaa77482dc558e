"""Tells Waypost's own classes from the subclasses that users write."""

import inspect
from typing import TypeVar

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
