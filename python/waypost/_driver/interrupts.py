"""Handles the signals that ask a search to save and exit."""

import os
import signal
import sys
from collections.abc import Callable
from typing import Any, NoReturn

from waypost._util.threads import is_main_thread

_DEFAULT_HANDLERS = {
    signal.SIGINT: signal.default_int_handler,
    signal.SIGTERM: signal.SIG_DFL,
    signal.SIGUSR1: signal.SIG_DFL,
    signal.SIGHUP: signal.SIG_DFL,
}


class Interrupts:
    """Records those signals within `with`, unless the script handles or ignores them."""

    def __init__(self) -> None:
        self.received: list[int] = []
        self.on_first: Callable[[], None] | None = None
        self._replaced: dict[int, Any] = {}
        self._in_hook = False

    def __enter__(self) -> "Interrupts":
        if is_main_thread():
            for number, default in _DEFAULT_HANDLERS.items():
                handler = signal.getsignal(number)
                # ray.init installs a handler that only exits, so that is replaced too.
                if handler == default or str(getattr(handler, "__module__", "")).startswith("ray."):
                    self._replaced[number] = signal.signal(number, self._handle)
        return self

    def __exit__(self, *exception: object) -> None:
        self.on_first = None
        for number, handler in self._replaced.items():
            signal.signal(number, handler)

    def note(self, number: int) -> None:
        self.received.append(number)
        if len(self.received) == 1 and self.on_first:
            self.on_first()

    def _handle(self, number: int, frame: Any) -> None:
        self.note(number)
        if self._in_hook and self.is_urgent():
            raise KeyboardInterrupt

    def allowed_in(self, hook: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Wrap a hook so that a second Ctrl-C raises KeyboardInterrupt inside it."""

        def call(request: Any) -> Any:
            self._in_hook = True
            try:
                return hook(request)
            finally:
                self._in_hook = False

        return call

    def is_urgent(self) -> bool:
        """Whether Ctrl-C came after an earlier signal.

        Repeats of a batch system's signal do not count.
        """
        return signal.SIGINT in self.received[1:]

    def take_effect(self) -> NoReturn:
        if self.received[0] == signal.SIGINT:
            raise KeyboardInterrupt
        raise SystemExit(128 + self.received[0])


def die_unless_interactive() -> None:
    """End the process at once. The next run clears away the unfinished writes."""
    if not hasattr(sys, "ps1") and "ipykernel" not in sys.modules:
        signal.signal(signal.SIGINT, signal.SIG_DFL)
        os.kill(os.getpid(), signal.SIGINT)
