"""Progress as a table that updates itself in a notebook."""

import time
from typing import Any

from waypost._display import text
from waypost._display.base import Display
from waypost._display.panel import Panel

_REDRAW_SECONDS = 0.5
_MAX_ROWS = 20


class NotebookDisplay(Display):
    def __init__(self, path: str, settings: dict[str, Any]) -> None:
        super().__init__(path, settings)
        self._panel = Panel()
        self._ended: list[dict[str, Any]] = []
        self._latest: dict[str, Any] | None = None
        self._began = self._redraw_due = time.monotonic()

    def __exit__(self, *exception: object) -> None:
        if self._latest:
            self._draw(self._latest)

    def update(self, progress: dict[str, Any]) -> None:
        super().update(progress)
        self._ended = [*self._ended, *progress["ended"]][-_MAX_ROWS:]
        self._latest = progress
        if time.monotonic() >= self._redraw_due:
            self._redraw_due = time.monotonic() + _REDRAW_SECONDS
            self._draw(progress)

    def _draw(self, progress: dict[str, Any]) -> None:
        trials = {trial["id"]: trial for trial in [*self._ended, *progress["active"]]}
        shown = list(trials.values())[-_MAX_ROWS:]
        header, rows = text.trial_table(shown, self._metrics)
        heading = f"{self._path}  {text.duration(time.monotonic() - self._began)}"
        lines = map(text.sanitize, [heading, text.status_line(progress), text.best_line(progress)])
        self._panel.show(lines, header, rows)
