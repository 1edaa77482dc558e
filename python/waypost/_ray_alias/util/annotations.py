"""The marks that libraries put on their Ray classes. They concern only Ray's documentation."""

from typing import Any

__all__ = ["DeveloperAPI", "PublicAPI"]


def _mark(definition: Any = None, /, **notes: Any) -> Any:
    """A decorator that changes nothing, whether it is used bare or with keywords."""
    return _mark if definition is None else definition


DeveloperAPI = PublicAPI = _mark
