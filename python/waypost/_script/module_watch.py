"""Keeps track, in the driver, of what the script changes in the user's own modules.

Only changes are sent to trials. What a module computes on import, such as its device or its host,
is computed again there.
"""

import contextlib
import sys
from types import FrameType, ModuleType
from typing import Any

from waypost._script import import_watch
from waypost._script.own_code import file_of, is_own_file
from waypost._script.value_changes import Change, Outline, changes_since, outline


class ModuleWatch:
    def __init__(self) -> None:
        self.as_imported: dict[str, Outline] = {}
        # These were changed before a later module was imported, which may have read the change.
        self.changed_early: set[str] = set()
        self._importing: list[str] = []

    def start(self) -> None:
        earlier = {
            name: module
            for name, module in sys.modules.copy().items()
            if name not in ("__main__", "__mp_main__")
            and is_own_file(file_of(name))
            and not _is_lazy(module)
            and import_watch.is_own(vars(module).get("__spec__"))
        }
        # A module that is importing Waypost has yet to run the rest of its code.
        unfinished = {n for n, m in earlier.items() if getattr(m.__spec__, "_initializing", False)}
        acted_on = _names_acted_on_so_far() if earlier else set()
        for name, module in earlier.items():
            if name in unfinished:
                import_watch.join_import(module.__spec__)
            else:
                self.as_imported[name] = _outline_in_hindsight(module, acted_on)
        import_watch.listen(self)

    def before_outermost_import(self) -> None:
        for name in self.as_imported.keys() - self.changed_early:
            # Another thread may be changing the module, which must not fail this import.
            with contextlib.suppress(LookupError, AttributeError):
                if self.changes(name):
                    self.changed_early.add(name)

    def after_import(self, name: str) -> None:
        self._importing.append(name)

    def after_outermost_import(self) -> None:
        # Modules that import each other also fill each other's registries, in any process.
        while self._importing:
            module = sys.modules.get(name := self._importing.pop())
            if module and not _is_lazy(module):
                self.as_imported[name] = outline(module)
                self.changed_early.discard(name)

    def changes(self, name: str) -> list[Change]:
        module = sys.modules.get(name)
        found = changes_since(self.as_imported[name], module) if module else []
        return [change for change in found if change.path]


def _is_lazy(module: object) -> bool:
    """Such a module, like those of Transformers, sets its own attributes as they are first read."""
    return hasattr(type(module), "__getattr__")


def _names_acted_on_so_far() -> set[str]:
    """What the script may have changed before it imported Waypost."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") != "__main__":
        frame = frame.f_back
    if frame is None or not is_own_file(path := frame.f_code.co_filename):
        return set()
    from waypost._script import source_facts

    libraries = [
        name
        for name, value in frame.f_globals.items()
        if type(value) is ModuleType and not is_own_file(vars(value).get("__file__", ""))
        if "__file__" in vars(value) or "__path__" not in vars(value)  # A plain folder has no file.
    ]
    line = frame.f_lineno if frame.f_code.co_name == "<module>" else sys.maxsize
    return source_facts.names_acted_on(path, line, libraries)


def _outline_in_hindsight(module: Any, acted_on: set[str]) -> Outline:
    """Outline a module so that what the script may have changed already counts as changed."""
    result, members = outline(module), vars(module)
    script = vars(sys.modules["__main__"])
    is_used = any(script.get(name) is module for name in acted_on)
    if not result.parts or not (is_used or acted_on & members.keys()):
        return result
    from waypost._script import source_facts

    stated = source_facts.literals(module.__file__)
    for name, value in members.items():
        if (part := result.parts.get((".", name))) is None:
            continue
        if name in acted_on or (name in stated and not _equals(stated[name], value)):
            _forget(part, value)
    return result


def _forget(part: Outline, value: Any) -> None:
    if part.parts is not None:
        part.parts = {}
    elif part.content is not None:
        part.content = ()
    elif not callable(value) and not hasattr(value, "close") and not hasattr(value, "handlers"):
        part.identity = None  # Calling a function, a file or a logger sets nothing.


def _equals(literal: Any, value: Any) -> bool:
    try:
        return type(literal) is type(value) and bool(literal == value)
    except (ValueError, RuntimeError):
        return False  # It now holds an array.


watch = ModuleWatch()
