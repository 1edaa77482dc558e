"""Says where the description of a search's inputs begins."""

import functools
import os
import sys
from collections.abc import Iterator
from typing import Any, TypedDict

from waypost._driver.inputs import digests
from waypost._driver.inputs.source_files import add_command_files
from waypost._driver.inputs.walk import Walk
from waypost._space.domains import Choice, Numeric
from waypost._space.parameters import SCALARS
from waypost._worker.command import Command

# Raise this if the digest of an unchanged value changes. Only the code's checksum is then compared.
_VERSION = 1
_MAX_SMALL_FILE_BYTES = 1 << 20


class Inputs(TypedDict):
    """The form that the journal stores."""

    version: int
    python: str  # Compiled code differs between versions.
    parts: dict[str, Any]


def describe_inputs(trainable: Any, space: Any) -> Inputs:
    function: Any = trainable
    parameters: dict[str, Any] = {}
    while type(function) is functools.partial and not function.args:
        parameters = function.keywords | parameters
        function = function.func
    while isinstance(function, type) and (own := vars(function).get("_waypost_parameters")):
        function, parameters = function.__bases__[0], own | parameters
    innermost = function.func if type(function) is functools.partial else function
    walk = Walk(getattr(innermost, "__module__", None) or "__main__")
    if isinstance(function, Command):
        walk.add("the command", function.arguments)
        add_command_files(walk.parts, function.arguments, function.cwd)
    walk.add("the trainable", None if isinstance(function, Command) else function)
    walk.add("with_parameters", dict.fromkeys(parameters))
    for name, value in parameters.items():
        walk.add(f"with_parameters[{name!r}]", value, name)
    for name, value in _objects_in(space, "param_space"):
        walk.add(name, value)
    python = "{}.{}".format(*sys.version_info)
    return {"version": _VERSION, "python": python, "parts": digests.stored_form(walk.finish())}


def _objects_in(space: Any, name: str) -> Iterator[tuple[str, Any]]:
    """What the engine cannot compare by itself."""
    if isinstance(space, Choice):
        yield from _objects_in(space.categories, name)
    elif type(space) in (dict, list, tuple):
        for key, member in space.items() if type(space) is dict else enumerate(space):
            if type(member) not in SCALARS:
                is_shown = type(key) in (str, int) and key != "grid_search"
                yield from _objects_in(member, f"{name}[{key!r}]" if is_shown else name)
    elif space is not None and not isinstance(space, Numeric):
        yield name, space


def digest_of_checkpoint(directory: str) -> str:
    """Of each file's start. A manifest holds the checksums of the rest."""
    words = []
    for folder, _, names in os.walk(directory):
        for path in (os.path.join(folder, name) for name in names if not name.startswith(".")):
            if os.path.isfile(path):
                with open(path, "rb") as file:
                    start = digests.checksum(file.read(_MAX_SMALL_FILE_BYTES))
                words.append(f"{os.path.relpath(path, directory)} {os.path.getsize(path)} {start}")
    return digests.checksum("\n".join(sorted(words)))
