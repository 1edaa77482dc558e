"""Names that a package imports only when they are asked for.

Every trial's template imports Waypost, and needs little of it.
"""

import importlib
import sys
from collections.abc import Callable
from typing import Any


def on_first_use(
    package: str, modules: dict[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A `__getattr__` and a `__dir__`. `modules` has the names that each module gives.

    A module that is given by a relative path is a name of the package too.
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
