"""Progress as a table that redraws itself in a terminal."""

import sys
import time
from collections import deque
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.table import Table
from rich.text import Text

from waypost._display import text
from waypost._display.base import Display
from waypost._util import output

_REDRAW_SECONDS = 0.25
_MAX_ROWS = 16
_STYLES = {"RUNNING": "cyan", "SAVING": "cyan", "ERROR": "red", "TERMINATED": "green"}


class LiveDisplay(Display):
    def __init__(self, path: str, settings: dict[str, Any]) -> None:
        super().__init__(path, settings)
        self._console = Console(
            file=output.unblocked(sys.stdout), highlight=False, markup=False, emoji=False
        )
        self._live = Live(console=self._console, auto_refresh=False, transient=True)
        self._ended: deque[dict[str, Any]] = deque(maxlen=_MAX_ROWS)
        self._began = time.monotonic()
        self._redraw_due = 0.0

    def drawing(self) -> Live:
        return self._live

    def update(self, progress: dict[str, Any]) -> None:
        super().update(progress)
        self._ended.extend(progress["ended"])
        now = time.monotonic()
        if now < self._redraw_due or output.is_behind():
            return
        self._redraw_due = now + _REDRAW_SECONDS
        heading = Text(text.sanitize(self._path), style="bold")
        heading.append(f"  {text.duration(now - self._began)}", style="not bold dim")
        footer = filter(None, [text.status_line(progress), text.best_line(progress)])
        lines = (Text(text.sanitize(line)) for line in footer)
        self._live.update(Group(heading, self._table(progress["active"]), *lines), refresh=True)

    def _table(self, active: list[dict[str, Any]]) -> Table:
        space = max(1, min(_MAX_ROWS, self._console.height - 7))
        running = {trial["id"] for trial in active}
        ended = [trial for trial in self._ended if trial["id"] not in running]
        trials = [*ended, *active[:space]][-space:]
        rows = text.table_cells(trials, self._metrics)
        columns = self._columns_that_fit(rows)
        table = Table(box=None, pad_edge=False, header_style="bold")
        table.add_column("trial", no_wrap=True)
        table.add_column("status", no_wrap=True, min_width=8)
        for name in ("iter", "time", *(name for _, name in columns)):
            table.add_column(Text(name), justify="right", no_wrap=True)
        for trial, row in zip(trials, rows, strict=True):
            status = trial["status"]
            table.add_row(
                trial["id"],
                Text(text.trial_status(trial), style=_STYLES.get(status, "")),
                str(trial["iteration"]),
                text.duration(trial["seconds"]),
                *(Text(row.get(column, "")) for column in columns),
            )
        return table

    def _columns_that_fit(self, rows: list[dict[tuple[str, str], str]]) -> list[tuple[str, str]]:
        """The columns that fit the width. Leaving one out reads better than squeezing them all."""
        space = self._console.width - len("00000_00000  finished  10000  00m00s")
        columns = []
        for key in text.columns_of(rows):
            space -= 2 + max(len(key[1]), *(len(row.get(key, "")) for row in rows))
            if space >= 0:
                columns.append(key)
        return columns

    def _print(self, message: str) -> None:
        self._console.print(Text(text.sanitize(message)), soft_wrap=True)

    def _warn(self, message: str) -> None:
        if sys.stderr.isatty():
            self._console.print(Text(text.sanitize(message), style="yellow"), soft_wrap=True)
        else:
            text.write_line(output.unblocked(sys.__stderr__), message)
