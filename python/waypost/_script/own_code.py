"""Tells the user's own files from those of Python, Waypost and installed libraries."""

import os
import sys

_NOT_OWN = (
    os.path.dirname(os.path.dirname(__file__)) + os.sep,
    os.path.dirname(os.__file__) + os.sep,
)


def is_installed_file(path: str) -> bool:
    return "/site-packages/" in path or "/dist-packages/" in path


def is_own_file(path: object) -> bool:
    return (
        isinstance(path, str)
        and path.endswith(".py")
        and not (path.startswith(_NOT_OWN) or is_installed_file(path))
    )


def file_of(module: str) -> str:
    """The file of a module that is imported, or else an empty string."""
    try:
        # This lookup does not wake a lazy module.
        path = object.__getattribute__(sys.modules.get(module), "__dict__").get("__file__")
    except AttributeError:
        return ""
    return path if isinstance(path, str) else ""
