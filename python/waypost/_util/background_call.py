"""Makes a call that may hang on a thread of its own, so that its caller can stop waiting."""

import threading
from collections.abc import Callable
from typing import Any


class BackgroundCall:
    """The thread is a daemon, so that a call that never returns cannot keep the program alive."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.error: BaseException | None = None
        self._value: Any = None
        self._ended = threading.Event()
        thread = threading.Thread(target=self._run, args=[function, arguments], daemon=True)
        try:
            thread.start()
        except RuntimeError:  # Python 3.12 starts no thread in an exit handler.
            self._run(function, arguments)

    def wait(self, seconds: float) -> bool:
        """Return whether the call has ended."""
        return self._ended.wait(min(seconds, threading.TIMEOUT_MAX))

    def result(self) -> Any:
        """Call this once the call has ended."""
        if self.error is not None:
            raise self.error
        return self._value

    def _run(self, function: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        try:
            self._value = function(*arguments)
        except BaseException as error:
            self.error = error
        self._ended.set()
