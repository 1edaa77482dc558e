"""What a sweep file's trials run: its `command` or its `trainable`."""

import importlib
import importlib.util
import os
import sys
from types import ModuleType
from typing import Any

from waypost._ui.cli.yaml_nodes import Node, nearest
from waypost._util.trial_error import describe_exception


def command_of(node: Node) -> list[str]:
    if not isinstance(node.value, list) or not node.value:
        raise node.error(
            'command must be a list of the program and its arguments, as in [./fit, --lr, "{lr}"]. '
            "No shell splits it."
        )
    return [_argument_of(item) for item in node.value]


def _argument_of(node: Node) -> str:
    # YAML takes an unquoted {lr} for a dict with one key and no value.
    if isinstance(node.value, dict) and [each.typed for each in node.value.values()] == [""]:
        return f"{{{next(iter(node.value))}}}"
    return node.text("Each argument of command")


def import_trainable(node: Node, directory: str) -> Any:
    place, _, name = node.text("trainable").rpartition(":")
    if not place or not name.isidentifier():
        raise node.error(f"trainable must be like train.py:train or my.module:train, not {node}.")
    module_name = place
    if place.endswith(".py"):
        path = os.path.abspath(os.path.join(directory, os.path.expanduser(place)))
        if not os.path.isfile(path):
            raise node.error(f"{path} does not exist. Paths are relative to the sweep file.")
        directory, module_name = os.path.split(path.removesuffix(".py"))
    # Trials import it by the same name, from the same sys.path.
    sys.path.insert(0, directory)
    importlib.invalidate_caches()
    if place.endswith(".py") and not _is_found_at(module_name, path):
        raise node.error(f"Python cannot import {path} as {module_name!r}. Rename the file.")
    module = _import(module_name, node)
    if not hasattr(module, name):
        functions = [key for key, value in vars(module).items() if callable(value)]
        raise node.error(f"{place} has no {name!r}.{nearest(name, functions) if functions else ''}")
    return getattr(module, name)


def _is_found_at(module_name: str, path: str) -> bool:
    spec = None if "." in module_name else importlib.util.find_spec(module_name)
    return bool(spec and os.path.realpath(spec.origin or "") == os.path.realpath(path))


def _import(module_name: str, node: Node) -> ModuleType:
    try:
        return importlib.import_module(module_name)
    except SystemExit:
        raise node.error(
            f"{module_name} exits when it is imported. Put that code under "
            "`if __name__ == '__main__':`, or run the file with `command`."
        ) from None
    except Exception as error:
        # Only the frames of the user's own code explain the error.
        lines = describe_exception(error)["traceback"].splitlines()[1:]
        own = [line for line in lines if "importlib" not in line and "_gcd_import" not in line]
        raise node.error("\n".join([f"Importing {module_name} failed:", *own])) from None
