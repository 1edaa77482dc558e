"""Prints an overview once, or again whenever it changes."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from waypost._ui.cli import terminal

# It has "live" and, unless it is for JSON, its "lines".
Overview = dict[str, Any]


def redraws(*, watch: bool, as_json: bool) -> bool:
    return watch and not as_json and sys.stdout.isatty()


def show(overviews: Iterable[Overview], *, watch: bool, as_json: bool) -> None:
    if redraws(watch=watch, as_json=as_json):
        _redraw(overviews)
        return
    for overview in overviews:
        if as_json:
            terminal.print_json(overview, indent=None if watch else 2)
        else:
            terminal.print_rendered(overview["lines"] + [""] * watch)


def changes(refresh: Callable[[], Overview], interval: float) -> Iterator[Overview]:
    """Yield each overview that differs from the one before, until one is not live."""
    shown = ""
    while True:
        overview = refresh()
        # Overviews are compared as text, since NaN equals nothing.
        if shown != (shown := repr(overview)):
            yield overview
        if not overview["live"]:
            return
        time.sleep(interval)


def _redraw(overviews: Iterable[Overview]) -> None:
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    with Live(console=Console(), auto_refresh=False) as live:
        for overview in overviews:
            lines = "\n".join(overview["lines"])
            live.update(Text.from_ansi(lines, no_wrap=True, overflow="ellipsis"), refresh=True)
