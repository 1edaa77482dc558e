"""Delays the signals that end a job, so that a trial or a run has time to save."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from typing import Any

from waypost._util.environment import seconds_in
from waypost._util.threads import is_main_thread
from waypost._worker import child_signals

_DEFERRED = (signal.SIGTERM, signal.SIGUSR1, signal.SIGHUP)
# Slurm and Kubernetes wait 30 s after SIGTERM by default.
_DEFAULT_DEADLINE_SECONDS = 25


class SignalDeferral:
    """Until `end`, the signals that end a job call `on_signal`, and take effect `seconds` later.

    Without `seconds` they wait for `end`, and so do the program's own handlers of them.
    """

    def __init__(self, on_signal: Callable[[], None], seconds: float | None) -> None:
        self.received = 0  # The first signal to arrive.
        self._on_signal = on_signal
        self._seconds = seconds
        self._timer: threading.Timer | None = None
        self._expired = False
        self._replaced: dict[int, Any] = {}
        if is_main_thread():
            child_signals.protect(_deferred_signals)
            for number in _DEFERRED:
                handler = signal.getsignal(number)
                if handler == signal.SIG_DFL or (seconds is None and callable(handler)):
                    self._replaced[number] = signal.signal(number, self._handle)

    def end(self) -> None:
        if self._timer:
            self._timer.cancel()
        for number in _deferred_signals() if is_main_thread() else ():
            if signal.getsignal(number) == self._handle:
                signal.signal(number, self._replaced[number])

    def call_own_handler(self, number: int) -> None:
        """Run the program's handler of that signal, if it had one."""
        if callable(handler := self._replaced.get(number)):
            handler(number, sys._getframe())

    def _handle(self, number: int, frame: Any) -> None:
        if self._expired:
            self.end()
            os.kill(os.getpid(), number)
        elif not self.received:
            self.received = number
            self._on_signal()
            if self._seconds is not None:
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


def exit_deadline_s() -> float:
    return seconds_in("WAYPOST_EXIT_DEADLINE_S", _DEFAULT_DEADLINE_SECONDS)
