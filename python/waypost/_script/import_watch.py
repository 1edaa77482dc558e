"""Calls back when modules are imported, without adding frames to their tracebacks."""

import sys
import threading
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from typing import Any, Protocol

from waypost._script.own_code import is_own_file


class Listener(Protocol):
    """Hears of the user's own modules. An import is outermost if none of those asked for it."""

    def before_outermost_import(self) -> None: ...
    def after_import(self, name: str) -> None: ...
    def after_outermost_import(self) -> None: ...


class _Nesting(threading.local):
    depth = 0


_listener: Listener | None = None
_callbacks: dict[str, list[Callable[[Any], None]]] = {}
_nesting = _Nesting()


def listen(listener: Listener | None) -> None:
    global _listener
    _listener = listener
    _install()


def once_imported(name: str, callback: Callable[[Any], None]) -> None:
    """Call `callback` with the module, now or as soon as something imports it."""
    if module := sys.modules.get(name):
        callback(module)
    else:
        _callbacks.setdefault(name, []).append(callback)
        _install()


def join_import(spec: Any) -> None:
    """Watch the rest of an import that has begun."""
    if type(spec) is ModuleSpec:
        spec.__class__ = _WatchedSpec
        _nesting.depth += 1


def _install() -> None:
    finders: list[Any] = sys.meta_path
    if _Finder not in finders:
        finders.insert(finders.index(PathFinder) if PathFinder in finders else 0, _Finder)


def is_own(spec: Any) -> bool:
    return isinstance(getattr(spec, "loader", None), SourceFileLoader) and is_own_file(spec.origin)


class _Finder:
    @classmethod
    def find_spec(cls, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        if not (_listener or name in _callbacks):
            return None
        finders: list[Any] = sys.meta_path
        for finder in finders[finders.index(cls) + 1 :]:
            if not hasattr(finder, "find_spec"):
                return None
            spec: ModuleSpec | None = finder.find_spec(name, path, target)
            if spec is not None:
                if type(spec) is ModuleSpec and (name in _callbacks or is_own(spec)):
                    spec.__class__ = _WatchedSpec
                return spec
        return None


class _WatchedSpec(ModuleSpec):
    """importlib sets `_initializing` before it runs a module's code, and clears it afterwards."""

    def __setattr__(self, name: str, value: Any) -> None:
        super().__setattr__(name, value)
        if name != "_initializing":
            return
        if value:
            _begin(self)
        else:
            self.__class__ = ModuleSpec  # type: ignore[assignment]
            _end(self)


def _begin(spec: ModuleSpec) -> None:
    if is_own(spec):
        _nesting.depth += 1
        if _listener and _nesting.depth == 1:
            _listener.before_outermost_import()


def _end(spec: ModuleSpec) -> None:
    module = sys.modules.get(spec.name)  # It is gone if its code raised.
    if is_own(spec):
        _nesting.depth -= 1
        if _listener and module:
            _listener.after_import(spec.name)
        if _listener and _nesting.depth == 0:
            _listener.after_outermost_import()
    for callback in _callbacks.pop(spec.name, ()) if module else ():
        callback(module)
