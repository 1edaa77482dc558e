"""Finds the variables of the user's running code."""

import os
import sys
from collections.abc import Callable, Iterator
from types import CodeType, FrameType, ModuleType
from typing import Any

from waypost._checkpoint import object_graph
from waypost._checkpoint.object_graph import Path

_OPTIMIZED = 1  # inspect.CO_OPTIMIZED, without that slow import.
_MAX_WIDTH = 64
_WAYPOST = os.path.dirname(os.path.dirname(__file__))
_STANDARD_LIBRARY = os.path.dirname(os.__file__)


def on_the_stack() -> dict[str, Any]:
    """The variables of the user's functions, and the globals that those name."""
    found: dict[str, Any] = {}
    for _, own in by_function():
        found = own | found
    return found


def by_function() -> Iterator[tuple[CodeType, dict[str, Any]]]:
    """Yield the same for each function, innermost first."""
    for frame in _user_frames():
        own, names = frame.f_locals, frame.f_code.co_names
        found = {name: frame.f_globals[name] for name in names if name in frame.f_globals}
        found.update(own)
        # Before 3.13 a function's frame keeps this copy, which would keep a step's tensors alive.
        # It must stay if a debugger uses it, or if the function has kept what `locals()` gave it.
        is_copy = type(own) is dict and frame.f_code.co_flags & _OPTIMIZED
        if is_copy and sys.gettrace() is None and sys.getrefcount(own) <= 3:
            own.clear()
        for alias, module in list(found.items()):
            if type(module) is ModuleType and _is_users(vars(module).get("__file__")):
                members = vars(module)
                found |= {f"{alias}.{name}": members[name] for name in names if name in members}
        yield frame.f_code, {k: v for k, v in found.items() if not object_graph.is_code(v)}


def walk(
    found: dict[str, Any], depth: int, is_open: Callable[[Any], bool] = lambda _: True
) -> Iterator[tuple[Path, Any]]:
    """Yield the variables, which are at depth 1, and their members. Wide containers are data."""

    def enters(path: Path, value: Any) -> bool:
        is_narrow = not isinstance(value, dict | list | tuple) or len(value) <= _MAX_WIDTH
        return not path or (len(path) < depth and is_narrow and is_open(value))

    return (each for each in object_graph.walk(found, enters=enters) if each[0])


def _user_frames() -> Iterator[FrameType]:
    frame: FrameType | None = sys._getframe()
    while frame:
        if _is_users(frame.f_code.co_filename):
            yield frame
        frame = frame.f_back


def _is_users(file: str | None) -> bool:
    if not file:
        return False
    return not (file.startswith((_WAYPOST, _STANDARD_LIBRARY, "<string>")) or "-packages/" in file)


def expression_of(path: Path, found: dict[str, Any]) -> tuple[str, str]:
    """A keyword for `track`, and the source text that gives the variable at that path."""
    text, value = str(path[0]), found[path[0]]
    for key in path[1:]:
        text += f"[{key!r}]" if isinstance(value, dict | list | tuple) else f".{key}"
        value = object_graph.member_at(value, (key,))
    return "_".join(str(key).strip("_") or "x" for key in path).replace(".", "_"), text
