"""Ends a worker without the interpreter's slow teardown, and without losing what it wrote."""

import atexit
import contextlib
import gc
import io
import logging
import os
import signal
import sys
import threading
from typing import NoReturn

from waypost import _core

_GRACE_SECONDS = 10
_BUFFERED_FILES = frozenset({io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom})


def exit_worker() -> NoReturn:
    flush_output()
    _wait_for_gpu_copies()
    if threading.current_thread() is threading.main_thread() and threading.active_count() > 1:
        # Threads that are not daemons may finish, but may not hold the slot for ever.
        signal.signal(signal.SIGALRM, signal.SIG_DFL)
        signal.alarm(_GRACE_SECONDS)
        threading._shutdown()  # type: ignore[attr-defined]
        signal.alarm(0)
    atexit._run_exitfuncs()
    logging.shutdown()
    # The template's objects are frozen, so this sees little more than the trial's own.
    for each in gc.get_objects():
        if type(each) in _BUFFERED_FILES:
            with contextlib.suppress(OSError, ValueError):
                each.flush()
    flush_output()
    os._exit(0)


def release_gpu_memory() -> None:
    """Free the cached GPU memory of a reused worker, whose GPU may go to another process."""
    _wait_for_gpu_copies()
    if (torch := sys.modules.get("torch")) and torch.cuda.is_initialized():
        gc.collect()
        torch.cuda.empty_cache()


def _wait_for_gpu_copies() -> None:
    if cuda := sys.modules.get("waypost._checkpoint.cuda"):
        cuda.finish_draining()


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()
    _core.flush_c_streams()
