"""Lets a trial's child processes finish, before the template kills those that remain."""

import contextlib
import gc
import os
import signal
import sys
import time
from typing import Any

# These remove what their clients left in /dev/shm, once every client has gone.
_CLEANERS = (b"torch_shm_manager", b"multiprocessing.resource_tracker import main")
_CLEANER_SECONDS = 5  # torch's waits for two seconds before it starts.


def join(util: Any, seconds: float) -> None:
    """Do what multiprocessing does at exit, with a limit. `util` is multiprocessing.util."""
    if not (util._finalizer_registry or util.process._children):
        return
    util._run_finalizers(0)
    children = util.process.active_children()
    for child in children:
        if child.daemon:
            child.terminate()
    deadline = time.monotonic() + seconds
    for child in children:
        child.join(max(0, deadline - time.monotonic()))
        if child.is_alive():
            print(f"{child.name} was killed {seconds} s after the trial's end.", file=sys.stderr)
            child.kill()
    util._exit_function()


def let_cleaners_finish() -> None:
    """Call this last, since shared tensors cannot be freed afterwards."""
    if "multiprocessing" not in sys.modules:
        return  # Both kinds of cleaner need it.
    try:
        os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:
        return
    gc.disable()
    with contextlib.suppress(ValueError):  # Only the main thread may do this.
        signal.signal(signal.SIGCHLD, signal.SIG_DFL)  # torch's handler raises if a loader dies.
    deadline, is_connected = time.monotonic() + _CLEANER_SECONDS, True
    while (children := _running_children()) and time.monotonic() < deadline:
        # The children of those that are killed come to this process, and may be cleaners too.
        for pid, command in children.items():
            if not any(name in command for name in _CLEANERS):
                try:
                    os.kill(pid, signal.SIGKILL)
                except OSError:
                    return
            elif is_connected:
                is_connected = False
                _disconnect()
        time.sleep(0.002 if is_connected else 0.01)


def of_this_process() -> list[int]:
    found: list[int] = []
    for thread in os.listdir("/proc/self/task"):
        with contextlib.suppress(OSError), open(f"/proc/self/task/{thread}/children") as file:
            found += map(int, file.read().split())
    return found


def _running_children() -> dict[int, bytes]:
    commands = {}
    for pid in of_this_process():
        with contextlib.suppress(OSError), open(f"/proc/{pid}/cmdline", "rb") as file:
            if os.waitpid(pid, os.WNOHANG)[0] == 0:
                commands[pid] = file.read()
    return commands


def _disconnect() -> None:
    import socket

    tracker = getattr(
        sys.modules.get("multiprocessing.resource_tracker"), "_resource_tracker", None
    )
    if tracker and tracker._fd is not None:
        with contextlib.suppress(OSError):
            os.close(tracker._fd)
    for descriptor in map(int, os.listdir("/proc/self/fd")):
        with contextlib.suppress(OSError):
            connection = socket.socket(fileno=descriptor)
            try:
                if "torch-shm-dir" in str(connection.getpeername()):
                    connection.close()
            finally:
                connection.detach()
