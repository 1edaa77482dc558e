"""Serves `ray` and its submodules. Each forwards to Waypost's module of the same name.

They are modules of their own so that a missing name can be explained.
"""

import importlib
import importlib.util
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder
from types import ModuleType
from typing import Any

from waypost._ray_alias import DIRECTORY
from waypost._ray_alias.advice import explain_missing

_ELSEWHERE = {
    "ray.cloudpickle": "cloudpickle",
    "ray.util": "waypost._ray_alias.util",
    "ray.util.annotations": "waypost._ray_alias.util.annotations",
}
_EXAMPLES = "ray.tune.examples"


def install() -> None:
    """Call this as `ray` is imported."""
    _forward(sys.modules["ray"])
    if not any(isinstance(each, _Finder) for each in sys.meta_path):
        sys.meta_path.insert(0, _Finder())


def _own_name(name: str) -> str:
    return _ELSEWHERE.get(name) or "waypost" + name.removeprefix("ray")


def _exists(name: str) -> bool:
    try:
        return "._" not in name and importlib.util.find_spec(_own_name(name)) is not None
    except ModuleNotFoundError:
        return False  # Its parent is not a package.


def _installed_examples() -> ModuleSpec | None:
    """Ray's tutorials import its examples. They are scripts like any other, and run here."""
    ray = PathFinder.find_spec("ray", [each for each in sys.path if each != DIRECTORY])
    places = ray.submodule_search_locations if ray else None
    return PathFinder.find_spec(_EXAMPLES, [os.path.join(each, "tune") for each in places or ()])


def _forward(alias: ModuleType) -> None:
    own = importlib.import_module(_own_name(alias.__name__))

    def find(member: str) -> Any:
        name = f"{alias.__name__}.{member}"
        if member.startswith("__") and member != "__all__":
            raise AttributeError(f"module {alias.__name__!r} has no attribute {member!r}")
        if hasattr(own, member) and not isinstance(getattr(own, member), ModuleType):
            return getattr(own, member)
        if _exists(name):
            return importlib.import_module(name)
        raise AttributeError(explain_missing(name, dir(own)))

    # With a `__path__`, `from ray import x` asks the finder for an x that is missing. It is empty,
    # so that nothing comes from an installed Ray.
    vars(alias).update(__getattr__=find, __dir__=lambda: dir(own), __path__=[])
    vars(alias).setdefault("__file__", vars(own).get("__file__"))


class _Finder:
    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not name.startswith("ray.") or name.startswith(f"{_EXAMPLES}."):
            return None
        if name == _EXAMPLES and (examples := _installed_examples()):
            return examples
        if _exists(name):
            loader: Any = self
            return ModuleSpec(name, loader, is_package=True)
        if _is_importing():
            # An error with a `name` would be replaced by Python's own in `from ray import x`.
            siblings = dir(sys.modules.get(name.rpartition(".")[0]))
            raise ModuleNotFoundError(explain_missing(name, siblings))
        return None

    def create_module(self, spec: ModuleSpec) -> None:
        """Leaves it to Python to make the module."""

    def exec_module(self, module: ModuleType) -> None:
        _forward(module)


def _is_importing() -> bool:
    """Tells an import from `importlib.util.find_spec`, which expects None and no error."""
    frame = sys._getframe(1)
    while frame.f_back and frame.f_code.co_name != "_find_spec":
        frame = frame.f_back
    return frame.f_back is not None and frame.f_back.f_code.co_name == "_find_and_load_unlocked"
