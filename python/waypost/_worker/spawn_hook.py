"""Runs a function first in each process that multiprocessing starts by spawn or forkserver."""

import functools
import sys
from collections.abc import Callable
from typing import Any

# The child runs this as it unpickles its instructions, which is before it has the parent's path.
_PROGRAM = "import sys; sys.path[:] = path; from {} import {} as function; function(*arguments)"


class Call:
    """Unpickling it calls the function. The arguments must be of built-in types."""

    def __init__(self, function: Callable[..., None], *arguments: Any) -> None:
        self._program = _PROGRAM.format(function.__module__, function.__name__)
        self._arguments = arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return exec, (self._program, {"path": sys.path, "arguments": self._arguments})


def edit_instructions(spawn: Any, edit: Callable[[dict[str, Any]], dict[str, Any]]) -> None:
    """`spawn` is multiprocessing's module. The child unpickles the edited items in their order."""
    usual = spawn.get_preparation_data
    spawn.get_preparation_data = functools.wraps(usual)(lambda name: edit(usual(name)))
