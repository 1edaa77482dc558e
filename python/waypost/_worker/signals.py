"""Delays the signals that end a worker, so that its trial has time to save."""

import functools
import math
import os
import signal
import threading
from collections.abc import Callable
from typing import Any

from waypost._util.errors import UsageError

_DEFERRED = (signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)
# Slurm and Kubernetes wait 30 s after SIGTERM by default.
_DEFAULT_DEADLINE = "25"


class SignalDeferral:
    """Until `end`, the signals that end a job call `on_signal`, and take effect `seconds` later."""

    def __init__(self, on_signal: Callable[[], None], seconds: float) -> None:
        self._on_signal = on_signal
        self._seconds = seconds
        self._timer: threading.Timer | None = None
        self._expired = False
        if threading.current_thread() is threading.main_thread():
            _reset_handlers_in_children()
            for number in _DEFERRED:
                if signal.getsignal(number) == signal.SIG_DFL:
                    signal.signal(number, self._handle)

    def end(self) -> None:
        if self._timer:
            self._timer.cancel()
        _restore_defaults()

    def _handle(self, number: int, frame: Any) -> None:
        if self._expired:
            _restore_defaults()
            os.kill(os.getpid(), number)
        elif self._timer is None:
            self._on_signal()
            self._timer = threading.Timer(self._seconds, self._expire, [number])
            self._timer.daemon = True
            self._timer.start()

    def _expire(self, number: int) -> None:
        self._expired = True
        signal.pthread_kill(threading.main_thread().ident or 0, number)


def _deferred_signals() -> list[int]:
    return [
        number
        for number in _DEFERRED
        if isinstance(getattr(signal.getsignal(number), "__self__", None), SignalDeferral)
    ]


def _restore_defaults() -> None:
    for number in _deferred_signals():
        signal.signal(number, signal.SIG_DFL)


def _reset_in_child() -> None:
    """Restore SIGTERM, with which pools end their processes. The others are for the trial alone."""
    for number in _deferred_signals():
        signal.signal(number, signal.SIG_DFL if number == signal.SIGTERM else signal.SIG_IGN)


@functools.cache
def _reset_handlers_in_children() -> None:
    os.register_at_fork(after_in_child=_reset_in_child)


def exit_deadline_s() -> float:
    text = os.environ.get("WAYPOST_EXIT_DEADLINE_S") or _DEFAULT_DEADLINE
    try:
        if 0 <= float(text) < math.inf:
            return float(text)
    except ValueError:
        pass
    raise UsageError(f"WAYPOST_EXIT_DEADLINE_S must be a number of seconds, not {text!r}.")
