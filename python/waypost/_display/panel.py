"""A table in a notebook that is replaced in place."""

import sys
from collections.abc import Iterable
from typing import Any

from waypost._display import markup


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return bool(ipython and getattr(ipython.get_ipython(), "kernel", None))


class Panel:
    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, lines: Iterable[str], header: list[str], rows: list[list[str]]) -> None:
        from IPython.display import display

        lines = [line for line in lines if line]
        paragraphs = [f"<p>{markup.escape(line)}</p>" for line in lines]
        bundle = {
            "text/html": markup.block([*paragraphs, markup.table(header, rows)]),
            "text/plain": "\n".join([*lines, text_table(header, rows)]),
        }
        if self._handle is None:
            self._handle = display(bundle, raw=True, display_id=True)
        else:
            self._handle.update(bundle, raw=True)


def text_table(header: list[str], rows: list[list[str]]) -> str:
    widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
    rule = ["-" * width for width in widths]
    return "\n".join(
        "  ".join(map(str.ljust, row, widths)).rstrip() for row in [header, rule, *rows]
    )
