"""Questions about the classes that users derive from Waypost's."""

import inspect


def overrides(kind: type, base: type, *names: str) -> bool:
    """Whether `kind` has another version of any of these methods than `base` has."""
    lookup = inspect.getattr_static
    return any(lookup(kind, name, None) is not lookup(base, name) for name in names)
