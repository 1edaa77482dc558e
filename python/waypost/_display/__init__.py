"""Shows progress and results as text: in a terminal, in a notebook, or in a log."""

import os
import sys
from typing import Any

from waypost._display.base import Display
from waypost._display.notebook import NotebookDisplay
from waypost._display.panel import in_notebook
from waypost._display.plain import PlainDisplay


def open_display(path: str, settings: dict[str, Any]) -> Display:
    if not settings["verbose"]:
        return Display(path, settings)
    if in_notebook():
        return NotebookDisplay(path, settings)
    if sys.stdout is not None and sys.stdout.isatty() and os.environ.get("TERM") != "dumb":
        from waypost._display.live import LiveDisplay

        return LiveDisplay(path, settings)
    return PlainDisplay(path, settings)
