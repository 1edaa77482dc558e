"""Lets a package import some of its names only when they are first used.

Every template imports Waypost and needs little of it, so a short import makes trials start sooner.
"""

import importlib
import sys
from collections.abc import Callable
from typing import Any


def on_first_use(
    package: str, modules: dict[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Build a `__getattr__` and a `__dir__` for `package`.

    `modules` maps each module to the names that it provides, separated by spaces. A module that is
    given by a relative path is a name of the package too.
    """
    places = {name: (module, name) for module, names in modules.items() for name in names.split()}
    places |= {module[1:]: (module, "") for module in modules if module.startswith(".")}

    def find(name: str) -> Any:
        if name not in places:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        module, member = places[name]
        found = importlib.import_module(module, package)
        value = getattr(found, member) if member else found
        setattr(sys.modules[package], name, value)
        return value

    def public_names() -> list[str]:
        module = sys.modules[package]
        return sorted({*module.__all__, *(name for name in vars(module) if name[:2] == "__")})

    return find, public_names
