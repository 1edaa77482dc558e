"""A table in a notebook that is replaced in place."""

import sys
from collections.abc import Iterable
from typing import Any


def in_notebook() -> bool:
    ipython = sys.modules.get("IPython")
    return bool(ipython and getattr(ipython.get_ipython(), "kernel", None))


class Panel:
    def __init__(self) -> None:
        self._handle: Any = None

    def show(self, lines: Iterable[str], header: list[str], rows: list[list[str]]) -> None:
        from IPython.display import display

        lines = [line for line in lines if line]
        body = "".join(_row("td", row) for row in rows)
        page = "".join(f"<p>{_escape(line)}</p>" for line in lines)
        page += f"<table><thead>{_row('th', header)}</thead><tbody>{body}</tbody></table>"
        bundle = {
            # These two classes keep MathJax from reading a "$" in the user's text as a formula.
            "text/html": f'<div class="tex2jax_ignore mathjax_ignore">{page}</div>',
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


def _row(tag: str, cells: list[str]) -> str:
    return f"<tr>{''.join(f'<{tag}>{_escape(cell)}</{tag}>' for cell in cells)}</tr>"


def _escape(text: str) -> str:
    import html

    return html.escape(text)
