"""Progress as lines, for a log file."""

import time
from typing import Any

from waypost._display import text
from waypost._display.base import Display

_FIRST_STATUS_SECONDS = 2
_STATUS_SECONDS = 30


class PlainDisplay(Display):
    def __init__(self, path: str, settings: dict[str, Any]) -> None:
        super().__init__(path, settings)
        self._began = time.monotonic()
        self._status_due = self._began + _FIRST_STATUS_SECONDS
        self._introduced = False

    def update(self, progress: dict[str, Any]) -> None:
        if not self._introduced:
            self._introduced = True
            resumed = ", continuing from where it stopped" if progress["is_resumed"] else ""
            self._print(f"Searching in {self._path}{resumed}")
        super().update(progress)
        now = time.monotonic()
        lines = [
            self._trial_line(trial, text.trial_status(trial))
            for trial in progress["ended"]
            if trial["status"] == "TERMINATED"
        ]
        if now >= self._status_due:
            self._status_due = now + _STATUS_SECONDS
            lines += [
                self._trial_line(trial, trial["status"].lower()) for trial in progress["active"]
            ]
            lines += [text.status_line(progress), text.best_line(progress)]
        stamp = text.duration(now - self._began)
        if lines:
            self._print("\n".join(f"[{stamp:>6}] {line}" for line in lines if line))

    def _trial_line(self, trial: dict[str, Any], state: str) -> str:
        metrics = text.pairs(text.shown_metrics(trial, self._metrics))
        parameters = text.pairs(text.shown_parameters(trial))
        return (
            f"{trial['name']} {state} at iteration {trial['iteration']}"
            f"{': ' + metrics if metrics else ''}{f' ({parameters})' if parameters else ''}"
        )
