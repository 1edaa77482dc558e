"""Prints the command's output. Text from an experiment is sanitised so that it stays text."""

import json
import math
import os
import sys
from collections.abc import Iterable, Sequence
from typing import Any, TextIO

import typer

from waypost import _core
from waypost._display import text

_COLOURS = {
    "running": "cyan",
    "finished": "green",
    "failed": "red",
    "paused": "yellow",
    "stopped": "blue",
}


def safe(words: str) -> str:
    return text.sanitize(words)


def one_line(words: str) -> str:
    return " ".join(safe(words).split())


def say(*lines: str) -> None:
    print_rendered(map(safe, lines))


def note(words: str) -> None:
    """Print a remark on stderr, where a program that reads the output does not see it."""
    _write(sys.stderr, safe(words) + "\n")


def print_rendered(lines: Iterable[str]) -> None:
    """Print lines that `safe` or `table` made, which may hold Waypost's own colours."""
    _write(sys.stdout, "".join(f"{line}\n" for line in lines))


def print_json(value: Any, indent: int | None = 2) -> None:
    _write(sys.stdout, json.dumps(as_json(value), indent=indent) + "\n")


def as_json(value: Any) -> Any:
    """Convert a value to strict JSON, which has no NaN, no bytes and only text for keys."""
    if value is None or isinstance(value, str | int):
        return value
    if isinstance(value, float):
        return value if math.isfinite(value) else json.dumps(value)
    if isinstance(value, dict):
        return {str(key): as_json(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return [as_json(member) for member in value]
    if isinstance(value, _core.Tagged):
        return {value.tag: as_json(value.payload)}
    return as_json(value.tolist()) if hasattr(value, "tolist") else repr(value)


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> list[str]:
    """Lay out a table.

    The columns are aligned here, since Rich takes seconds over thousands of rows.
    """
    cells = [[one_line(cell) for cell in row] for row in (header, *rows)]
    widths = [max(map(_width, column)) for column in zip(*cells, strict=True)]
    padded = [
        [cell + " " * (width - _width(cell)) for cell, width in zip(row, widths, strict=True)]
        for row in cells
    ]
    if _has_colour():
        padded[0] = [typer.style(cell, bold=True) for cell in padded[0]]
        if "status" in header:
            column = header.index("status")
            for row in padded[1:]:
                row[column] = typer.style(row[column], fg=_COLOURS.get(row[column].rstrip()))
    return ["  ".join(row).rstrip() for row in padded]


def _has_colour() -> bool:
    is_refused = os.environ.get("NO_COLOR") or os.environ.get("TERM") == "dumb"
    return sys.stdout.isatty() and not is_refused


def _width(cell: str) -> int:
    if cell.isascii():
        return len(cell)
    from rich.cells import cell_len

    return cell_len(cell)


def _write(stream: TextIO, words: str) -> None:
    encoding = stream.encoding or "utf-8"
    stream.write(words.encode(encoding, "replace").decode(encoding))
    stream.flush()
