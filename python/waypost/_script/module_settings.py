"""Carries what the script set in the user's own modules to the processes that import them."""

import contextlib
import importlib
import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cloudpickle

from waypost._script import import_watch, rank_variables, shared_pickle, value_changes
from waypost._script.module_watch import watch
from waypost._script.own_code import file_of

_MAX_BYTES = 256 << 20


@dataclass
class Settings:
    """The changes to one module."""

    section: shared_pickle.Section | None
    lost: dict[str, str]  # The names of those that could not be sent, with the reasons.
    is_early: bool


@dataclass
class Alias:
    """A variable that the script took from a module, as by `from module import name`."""

    module: str
    name: str
    depends_on_rank: bool


def pack(writer: shared_pickle.Writer) -> dict[str, Settings]:
    packed = {}
    for module in _modules_imported_by_trials():
        changes = {value_changes.name_of(module, each.path): each for each in watch.changes(module)}
        if changes:
            section, lost = writer.add_what_fits(changes, _MAX_BYTES)
            lost = {name: why for name, why in lost.items() if not _is_internal(changes[name])}
            packed[module] = Settings(section, lost, module in watch.changed_early)
    return packed


def _modules_imported_by_trials() -> list[str]:
    copied = tuple(f"{name}." for name in cloudpickle.list_registry_pickle_by_value())
    return [name for name in list(watch.as_imported) if not f"{name}.".startswith(copied)]


def _is_internal(change: value_changes.Change) -> bool:
    """Whether it is private to an object, like the lock or the pool that a client makes on use."""
    return any(kind == "." and key.startswith("_") for kind, key in change.path[1:])


def aliases(script_names: set[str], has_ranks: bool) -> list[Alias]:
    script, found = vars(sys.modules["__main__"]), []
    for module in _modules_imported_by_trials():
        members = getattr(sys.modules.get(module), "__dict__", {})
        shared = [name for name in script_names & members.keys() if members[name] is script[name]]
        by_rank = rank_variables.names_set_from(file_of(module)) if shared and has_ranks else {}
        found += [Alias(module, name, name in by_rank) for name in shared]
    return found


def rejoin(found: list[Alias]) -> None:
    """Make the script's copy of a variable the module's own object again."""
    script = vars(sys.modules["__main__"])
    for alias in found:
        if alias.depends_on_rank:
            script[alias.name] = getattr(importlib.import_module(alias.module), alias.name)
            continue
        # Values that differ, or cannot be compared, stay as the script had them.
        with contextlib.suppress(Exception):
            copy, own = script[alias.name], vars(sys.modules[alias.module])[alias.name]
            if type(copy) is type(own) and (copy == own or vars(copy) == vars(own)):
                script[alias.name] = own


class Applier:
    """Repeats the changes in the script's order, which is usually after all its imports."""

    def __init__(
        self,
        packed: dict[str, Settings],
        descriptor: int,
        warn: Callable[[str, str, str], None],
    ) -> None:
        self._packed, self._descriptor, self._warn = packed, descriptor, warn
        self._imported = [name for name in packed if name in sys.modules]
        self._is_held = True
        import_watch.listen(self if packed else None)

    def release(self) -> None:
        """Call this once the trainable is loaded."""
        self._is_held = False
        self.after_outermost_import()

    def before_outermost_import(self) -> None:
        pass

    def after_import(self, name: str) -> None:
        if name in self._packed:
            self._imported.append(name)
            if self._packed[name].is_early:
                self._apply(name)  # What fails now may need a module that is still loading.

    def after_outermost_import(self) -> None:
        while self._imported and not self._is_held:
            module = self._imported.pop(0)
            for name, reason in (self._packed[module].lost | self._apply(module)).items():
                self._warn(
                    "module-setting",
                    f"The script set {name} before fit(), but trials do not get that value "
                    f"({reason}). Set it inside the trainable.",
                    name.partition("[")[0],
                )

    def _apply(self, module: str) -> dict[str, str]:
        """Return the names of the changes that failed, with the reasons."""
        section, failed = self._packed[module].section, {}
        if section is None:
            return {}
        try:
            changes: dict[str, Any] = shared_pickle.load(section, self._descriptor)
        except Exception as error:
            return dict.fromkeys(section.names, repr(error))
        for name, change in changes.items():
            try:
                value_changes.apply(change, sys.modules[module])
            except Exception as error:
                failed[name] = repr(error)
        return failed
