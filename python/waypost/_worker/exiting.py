"""Ends a worker without the interpreter's slow teardown, and without losing what it wrote."""

import atexit
import contextlib
import gc
import logging
import os
import signal
import sys
import threading
from typing import NoReturn

from waypost import _core
from waypost._util import gpus
from waypost._util.threads import is_main_thread
from waypost._worker import child_processes, inherited_exit, open_files

_GRACE_SECONDS = 10


def exit_worker() -> NoReturn:
    flush_output()
    if cuda := sys.modules.get("waypost._checkpoint.cuda"):
        cuda.finish_draining()
    if is_main_thread() and threading.active_count() > 1:
        _join_threads()
    if util := sys.modules.get("multiprocessing.util"):
        atexit.unregister(util._exit_function)  # It would wait for children without a limit.
    atexit._run_exitfuncs()
    inherited_exit.end_protection()
    if util := sys.modules.get("multiprocessing.util"):
        child_processes.join(util, _GRACE_SECONDS)
    logging.shutdown()
    open_files.flush_all()
    flush_output()
    child_processes.let_cleaners_finish()
    os._exit(0)


def _join_threads() -> None:
    """Threads that are not daemons may finish, but may not hold the slot for ever."""

    def give_up(*_: object) -> NoReturn:
        raise TimeoutError

    signal.signal(signal.SIGALRM, give_up)
    with contextlib.suppress(TimeoutError):
        signal.alarm(_GRACE_SECONDS)
        threading._shutdown()  # type: ignore[attr-defined]
        signal.alarm(0)
        return
    # A handler may wait for the same threads, so the next alarm ends the process.
    open_files.flush_those_of_imports()
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.alarm(2 * _GRACE_SECONDS)


def release_gpu_memory() -> None:
    """Free the cached GPU memory of a reused worker, whose GPU may go to another process."""
    if not gpus.has_started():
        return
    from waypost._checkpoint import cuda

    cuda.finish_draining()
    gc.collect()
    sys.modules["torch"].cuda.empty_cache()
    cuda.forget_memory_use()


def flush_output() -> None:
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError, ValueError, AttributeError):
            stream.flush()
    _core.flush_c_streams()
