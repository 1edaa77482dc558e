"""Follows the experiments and runs of a storage path."""

import functools
import math
import os
import threading
import urllib.parse
from typing import Any

from waypost import _core
from waypost._ui.page.feed import Feed
from waypost._ui.storage_path import experiments_in, run_at
from waypost._util.errors import WaypostError
from waypost._util.metric_values import flatten

_MAX_FEEDS = 32  # A feed holds all of an experiment's results in memory.


class Listing:
    """Any thread may use it. An experiment is read in full only once it is asked for."""

    def __init__(self, path: str) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._summaries: dict[str, _core.SummaryReader | _core.RunDirectory] = {}
        self._feed_at = functools.lru_cache(_MAX_FEEDS)(Feed)

    def feed(self, name: str) -> Feed | None:
        is_listed = name in experiments_in(self.path)
        return self._feed_at(os.path.join(self.path, name)) if is_listed else None

    def rows(self) -> list[dict[str, Any]]:
        with self._lock:
            self._summaries = {
                name: self._summaries.get(name) or _reader_of(os.path.join(self.path, name))
                for name in experiments_in(self.path)
            }
            return [_row(name, reader) for name, reader in self._summaries.items()]


def _reader_of(path: str) -> _core.SummaryReader | _core.RunDirectory:
    try:
        return run_at(path) or _core.SummaryReader(path)
    except WaypostError:
        return _core.SummaryReader(path)  # Its refresh gives the row's problem.


def _run_cells(run: _core.RunDirectory) -> dict[str, Any]:
    run.refresh(_core.RunDepth.ATTEMPTS)
    summary, checkpoints = run.summary(), run.storage(None)["checkpoints"]
    best = next((each["score"] for each in checkpoints if each["best"]), None)
    return {
        **{key: summary[key] for key in ("live", "state", "detail", "metric")},
        "saved step": next((c["step"] for c in reversed(checkpoints) if not c["damaged"]), None),
        "best": best if best is None or math.isfinite(best) else str(best),
    }


def _row(name: str, reader: _core.SummaryReader | _core.RunDirectory) -> dict[str, Any]:
    """An experiment that cannot be read has a `problem`, and does not spoil the list."""
    quoted = urllib.parse.quote(name, safe="", errors="surrogateescape")
    row = {"name": name, "title": _core.chart_text(name), "url": f"experiments/{quoted}/"}
    try:
        if isinstance(reader, _core.RunDirectory):
            return {**row, **_run_cells(reader)}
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
