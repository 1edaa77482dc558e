"""Follows the experiments of a storage path."""

import functools
import os
import threading
import urllib.parse
from typing import Any

from waypost import _core
from waypost._ui.page.feed import Feed
from waypost._ui.storage_path import experiments_in
from waypost._util.errors import WaypostError
from waypost._util.metric_values import flatten

_MAX_FEEDS = 32  # A feed holds all of an experiment's results in memory.


class Listing:
    """Any thread may use it. An experiment is read in full only once it is asked for."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._summaries: dict[str, _core.SummaryReader] = {}
        self._feed_at = functools.lru_cache(_MAX_FEEDS)(Feed)

    def feed(self, name: str) -> Feed | None:
        is_listed = name in experiments_in(self.path)
        return self._feed_at(os.path.join(self.path, name)) if is_listed else None

    def rows(self) -> list[dict[str, Any]]:
        with self._lock:
            self._summaries = {
                name: self._summaries.get(name)
                or _core.SummaryReader(os.path.join(self.path, name))
                for name in experiments_in(self.path)
            }
            return [_row(name, reader) for name, reader in self._summaries.items()]


def _row(name: str, reader: _core.SummaryReader) -> dict[str, Any]:
    """An experiment that cannot be read has a `problem`, and does not spoil the list."""
    quoted = urllib.parse.quote(name, safe="", errors="surrogateescape")
    row = {"name": name, "title": _core.chart_text(name), "url": f"experiments/{quoted}/"}
    try:
        results = reader.refresh()
    except WaypostError as error:
        return {**row, "problem": str(error)}
    objectives = results.objectives()
    best: float | str | None = None
    if len(objectives) > 1:
        best = f"{len(results.pareto_front(objectives)):,} on the front"
    elif objectives:
        index = results.best_trial(*objectives[0], "last", skip_infinite=True)
        best = None if index is None else _value(results, index, objectives[0][0])
    return {
        **row,
        "live": results.is_live(),
        "trials": len(results),
        "failed": len(results.with_status("ERROR")),
        "metric": ", ".join(metric for metric, _ in objectives),
        "best": best,
    }


def _value(results: _core.Results, index: int, metric: str) -> float | None:
    """The trial's last value. A later report may lack the metric."""
    for start in reversed(range(results.rows(index))):
        value = flatten(results.history(index, start)[0]).get(metric)
        if isinstance(value, int | float):
            return value
    return None
