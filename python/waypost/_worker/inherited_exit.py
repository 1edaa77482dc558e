"""Arranges for each worker to run the exit handlers that imports registered in the template."""

import atexit
import functools
import sys
import weakref
from typing import Any

from waypost._script.own_code import file_of, is_installed_file
from waypost._worker import child_processes
from waypost._worker.shared_paths import SharedPaths

# A worker does the work of the first three itself. The others only free memory or log statistics,
# and would slow every trial.
_SKIPPED = frozenset({"logging", "multiprocessing", "weakref", "certifi", "jax", "numpy", "torch"})

_finalize: Any = weakref.finalize
_shared: SharedPaths | None = None


class _Filter:
    """atexit cannot list its handlers, but `unregister` compares each with its argument."""

    def __init__(self) -> None:
        self.kept: list[Any] = []

    def __eq__(self, handler: object) -> bool:
        if _is_skipped(handler):
            return True
        self.kept.append(handler)
        return False

    def __call__(self) -> None:
        pass


def prepare(began: float) -> None:
    """Call this in the template, which started at `began`, before it forks."""
    global _shared
    atexit.unregister(handlers := _Filter())
    directories = []
    for finalizer, info in list(_finalize._registry.items()):
        if info.atexit and _removes_temporary_directory(info):
            directories.append(info.args[0])
            finalizer.detach()
        elif info.atexit and not _is_skipped(info.func):
            handlers.kept.append(info.func)
            atexit.register(finalizer)
        info.atexit = False
    _finalize._registered_with_atexit = False  # A trial's first finalizer then registers again.
    if process := sys.modules.get("multiprocessing.process"):
        process._children.clear()  # A worker cannot join these, and must not stop them.
    if not (handlers.kept or directories):
        return
    _shared = SharedPaths(began, child_processes.of_this_process())
    if directories or not all(is_installed_file(file_of(_module(h))) for h in handlers.kept):
        _shared.remove_at_the_end(directories)
    if handlers.kept:
        # Handlers run last to first, so this comes between the trial's and the template's.
        atexit.register(_begin_protection, _shared)


def _begin_protection(shared: SharedPaths) -> None:
    _finalize._shutdown = False
    shared.is_protected = True
    shared.watch_removals()


def end_protection() -> None:
    if _shared:
        _shared.is_protected = False


def remove_temporary_directories() -> None:
    """Clean up after the imports of a process that is about to be replaced."""
    for finalizer, info in list(_finalize._registry.items()):
        if _removes_temporary_directory(info):
            finalizer()


def _removes_temporary_directory(info: Any) -> bool:
    return getattr(info.func, "__qualname__", "") == "TemporaryDirectory._cleanup"


def _module(handler: Any) -> str:
    while isinstance(handler, functools.partial):
        handler = handler.func
    return getattr(handler, "__module__", None) or ""


def _is_skipped(handler: Any) -> bool:
    # The user may register a library's function, as in atexit.register(torch.save, state, path).
    is_for_users = getattr(handler, "__name__", "").startswith("save")
    # Extension modules free their memory in these: nanobind's has no file, and pybind11's no name.
    file = getattr(getattr(handler, "__code__", None), "co_filename", None)
    if file == "<internal>" or getattr(handler, "__name__", None) == "":
        return True
    return _module(handler).partition(".")[0] in _SKIPPED and not is_for_users
