"""Keeps the children of a process that defers signals alive while it saves.

torchrun and Slurm signal every process, and a loader's dead worker would fail the step. Any other
child still ends at SIGTERM, since that is how pools end their processes.
"""

import functools
import os
import signal
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any

from waypost import _core
from waypost._script import import_watch
from waypost._worker import spawn_hook

_LOADER_MODULES = (
    "torch.utils.data.dataloader",
    "torchdata.stateful_dataloader.stateful_dataloader",
)

Deferred = Callable[[], list[int]]

_ever_blocked: set[int] = set()


@functools.cache
def protect(deferred: Deferred) -> None:
    """Applies to all later children. `deferred` gives the signals that are being deferred."""
    os.register_at_fork(after_in_child=lambda: _enter_forked(deferred()))
    import_watch.once_imported("multiprocessing.spawn", functools.partial(_patch_spawn, deferred))


def _enter_forked(deferred: list[int]) -> None:
    if deferred:
        _set_handlers(deferred, os.getppid() if _is_starting_a_loader() else None)


def enter_spawned(deferred: list[int], loaders_owner: int | None, blocked: set[int]) -> None:
    _set_handlers(deferred, loaders_owner)
    signal.pthread_sigmask(signal.SIG_UNBLOCK, blocked)


def _set_handlers(deferred: list[int], loaders_owner: int | None) -> None:
    for number in deferred:
        signal.signal(number, signal.SIG_DFL if number == signal.SIGTERM else signal.SIG_IGN)
    if signal.SIGTERM in deferred and loaders_owner:
        _core.obey_only_termination_from(loaders_owner)
        import_watch.once_imported(
            "torch.utils.data._utils.signal_handling",
            functools.partial(_outlast_torchs_handlers, loaders_owner),
        )


def _outlast_torchs_handlers(owner: int, handling: Any) -> None:
    set_torch_handlers = handling._set_worker_signal_handlers

    def set_handlers() -> None:
        set_torch_handlers()
        _core.obey_only_termination_from(owner)

    handling._set_worker_signal_handlers = set_handlers


def _is_starting_a_loader() -> bool:
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") not in _LOADER_MODULES:
        frame = frame.f_back
    return frame is not None


def _patch_spawn(deferred: Deferred, spawn: Any) -> None:
    """A new interpreter begins with the signals blocked, until its entry has set their handlers.

    The fork server has no entry, and so outlives them. Its workers would leave if it did not.
    """
    usual_start = spawn.util.spawnv_passfds

    @functools.wraps(usual_start)
    def spawnv_passfds(*arguments: Any) -> Any:
        before = signal.pthread_sigmask(signal.SIG_BLOCK, numbers := deferred())
        _ever_blocked.update(numbers)
        try:
            return usual_start(*arguments)
        finally:
            signal.pthread_sigmask(signal.SIG_SETMASK, before)

    def with_entry(usual: dict[str, Any]) -> dict[str, Any]:
        _ever_blocked.update(numbers := deferred())  # The data is made before the process is.
        if not _ever_blocked:
            return usual
        owner = os.getpid() if _is_starting_a_loader() else None
        entry = spawn_hook.Call(enter_spawned, numbers, owner, _ever_blocked)
        return {"waypost_signals": entry, **usual}

    spawn.util.spawnv_passfds = spawnv_passfds
    spawn_hook.edit_instructions(spawn, with_entry)
