"""The signals that stop a tracked run."""

import contextlib
import os
import signal
from typing import Any

from waypost._util.threads import is_main_thread
from waypost._util.user_warnings import warn
from waypost._worker.signals import SignalDeferral


class StopSignals:
    """Between `hold` and `release`, notes the signals that end a job, and whether Ctrl-C came."""

    def __init__(self, *, announces: bool) -> None:
        self.is_training = False  # Until then there is nothing to save, and no signal waits.
        self.was_interrupted = False
        self._announces = announces
        self._deferral: SignalDeferral | None = None
        self._is_holding = False

    @property
    def received(self) -> int:
        return self._deferral.received if self._deferral else 0

    def hold(self) -> None:
        if self._is_holding:
            return
        if not is_main_thread():
            warn(
                "signals",
                "Python gives signals only to the main thread, so a SIGTERM will end this run "
                "without a last save. Call track on the main thread.",
            )
            return
        self._deferral, self._is_holding = SignalDeferral(self._on_signal, None), True
        if signal.getsignal(signal.SIGINT) is signal.default_int_handler:
            signal.signal(signal.SIGINT, self._on_interrupt)

    def release(self) -> None:
        if self._deferral and is_main_thread():
            self._is_holding = False
            self._deferral.end()
            if signal.getsignal(signal.SIGINT) == self._on_interrupt:
                signal.signal(signal.SIGINT, signal.default_int_handler)

    def pass_on(self, number: int) -> None:
        """Run the program's own handler of the signal, now that the checkpoint is durable."""
        if self._deferral:
            self._deferral.call_own_handler(number)

    def _on_signal(self) -> None:
        if not self.is_training:
            number = self.received
            self.release()
            self._deferral = None
            signal.raise_signal(number)
            self.hold()  # The program has handled it.
        elif self._announces:
            # This may have interrupted a write to the log, so it uses no buffer and no lock.
            with contextlib.suppress(OSError):
                os.write(2, b"Waypost got a signal, and will save and exit when this step ends.\n")

    def _on_interrupt(self, number: int, frame: Any) -> None:
        self.was_interrupted = True
        signal.default_int_handler(number, frame)
