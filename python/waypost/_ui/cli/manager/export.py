"""`waypost export` for a manager: a checkpoint, or the reports as CSV."""

import os
from collections.abc import Callable, Iterator
from typing import Any

from waypost._checkpoint import Checkpoint
from waypost._ui.cli.manager.reading import Run, title_of
from waypost._util.errors import DamagedError

_ROWS_AT_A_TIME = 10_000


def copy_checkpoint(run: Run, word: str, copy: Callable[[Checkpoint], None]) -> str:
    """Copy it and say which it was. If retention replaces it meanwhile, choose again."""
    while True:
        row = run.find(word)
        try:
            copy(Checkpoint._from_store(os.path.join(run.path, row["name"])))
        except DamagedError as error:
            run.refresh()
            if any(each["name"] == row["name"] for each in run.sound()):
                raise DamagedError(
                    f"{run.with_urls(str(error))} Name another of `waypost checkpoints`."
                ) from None
            continue
        return f"{run.shown_path}/{title_of(row)}"


def report_table(run: Run) -> tuple[list[str], Iterator[list[Any]]]:
    """The header, and a row for each report."""
    run.refresh(with_reports=True)
    own = [run.summary["across"], "time_total_s", "timestamp"]
    names = (each["name"] for each in run.summary["latest"])
    return [*own, *(f"metrics/{name}" if name in own else name for name in names)], _rows(run)


def _rows(run: Run) -> Iterator[list[Any]]:
    first = 0
    while rows := run.directory.rows(first, _ROWS_AT_A_TIME):
        yield from rows
        first += len(rows)
