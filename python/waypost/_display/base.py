"""The display at verbosity 0, which shows only warnings, failures and the trials' own output."""

import contextlib
import sys
from typing import Any

from waypost._display.text import main_metrics, write_line
from waypost._util.output import unblocked
from waypost._util.trial_error import error_text

_MAX_REMEMBERED = 1000


class Display:
    def __init__(self, path: str, settings: dict[str, Any]) -> None:
        self._path = path
        self._metrics = main_metrics(settings)
        self._warned: set[str] = set()
        self._first_to_fail: dict[str, str] = {}  # Keyed by the error's text.

    def __enter__(self) -> "Display":
        return self

    def __exit__(self, *exception: object) -> None:
        pass

    def drawing(self) -> contextlib.AbstractContextManager[object]:
        """The block within which a display may take over the terminal and the standard streams."""
        return contextlib.nullcontext()

    def update(self, progress: dict[str, Any]) -> None:
        for notice in progress["notices"]:
            self._warn(notice)
        lines = [f"({trial}) {line}" for trial, line in progress["output"]]
        if progress["omitted_lines"]:
            lines.append(f"({progress['omitted_lines']} more lines are in the trials' logs)")
        if lines:
            self._print("\n".join(lines))
        for failure in progress["failures"]:
            self._show_failure(failure)

    def warn_once(self, message: str) -> None:
        if message not in self._warned:
            self._warned.add(message)
            self._warn(message)

    def _show_failure(self, failure: dict[str, Any]) -> None:
        text, error = error_text(failure["error"]), failure["error"]
        heading = f"Trial {failure['name']} failed{' and will be retried' * failure['retry']}"
        if first := self._first_to_fail.get(text):
            headline = error["message"].partition("\n")[0][:100]
            like = "before" if first == failure["name"] else f"{first} did"
            self._warn(f"{heading}, as {like}: {error['type']}: {headline}")
            return
        if len(self._first_to_fail) < _MAX_REMEMBERED:
            self._first_to_fail[text] = failure["name"]
        self._warn(f"{heading}:\n{text}")

    def _print(self, text: str) -> None:
        write_line(unblocked(sys.stdout), text)

    def _warn(self, text: str) -> None:
        write_line(unblocked(sys.stderr), text)
