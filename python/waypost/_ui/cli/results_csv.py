"""Writes results as CSV, with each cell escaped so that a spreadsheet runs no formula."""

import contextlib
import csv
import io
import json
import os
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, TextIO

from waypost import _core
from waypost._space.codec import unbound
from waypost._ui.cli import terminal
from waypost._ui.cli.reading import Reading
from waypost._util.metric_values import flatten
from waypost._util.paths import replacing

_FIRST_COLUMNS = ("trial_id", "status", "training_iteration", "time_total_s")


def write_results(
    reading: Reading, indexes: Sequence[int], history: bool, target: str | None
) -> None:
    """Write a row for each trial, or with `history` each result. Without a `target`, print them."""
    columns = dict.fromkeys(_FIRST_COLUMNS)
    # The rows are read twice, so that finding the header does not hold them all in memory.
    for row in _rows(reading, indexes, history):
        columns.update(row)
    names = sorted(columns, key=lambda name: (name.startswith("config/"), name == "stop_reason"))
    rows = ([row.get(name) for name in names] for row in _rows(reading, indexes, history))
    write_table(names, rows, target)


def write_table(names: list[str], rows: Iterable[list[Any]], target: str | None) -> None:
    with _opened(target) as file:
        writer = csv.writer(file, lineterminator="\n")
        writer.writerow(map(_cell, names))
        writer.writerows(map(_cell, row) for row in rows)


@contextlib.contextmanager
def _opened(target: str | None) -> Iterator[TextIO]:
    if target is None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(encoding="utf-8")  # CSV is UTF-8 in any locale.
        yield sys.stdout
        sys.stdout.flush()
        return
    os.makedirs(os.path.dirname(target), exist_ok=True)
    with replacing(target) as temporary, open(temporary, "w", encoding="utf-8", newline="") as file:
        yield file


def _rows(reading: Reading, indexes: Sequence[int], history: bool) -> Iterator[dict[str, Any]]:
    results = reading.results
    for index in indexes:
        trial, config = reading.trial(index), results.config(index)
        if history:
            rows = results.history(index, 0)
        else:
            rows = results.history(index, max(results.rows(index) - 1, 0)) or [{}]
            rows = [trial["metrics"] | rows[0]]
        for row in rows:
            own_config = unbound(row.pop("config", config))
            # A metric that is itself named "status" is the user's, and wins.
            yield flatten(
                {
                    "trial_id": trial["trial_id"],
                    "status": trial["status"],
                    **row,
                    "stop_reason": row.get("stop_reason", trial["stop_reason"]),
                    "config": own_config,
                }
            )


def _cell(value: Any) -> Any:
    if value is None or isinstance(value, int | float):
        return value
    plain = terminal.as_json(value)
    return _core.spreadsheet_text(plain if isinstance(plain, str) else json.dumps(plain))
