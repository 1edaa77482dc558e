"""Keeps the data of a served page up to date."""

import hashlib
import threading
import time
from dataclasses import dataclass
from typing import Any

from waypost import _core
from waypost._ui.storage_path import run_at

_MIN_PAUSE_SECONDS = 0.5
_PAUSE_PER_SECOND_OF_READING = 4  # Watching a search should leave the processor to its trials.


@dataclass(frozen=True)
class PageData:
    """`data` is the JSON that the page draws, and `index` locates the trials' logs and errors."""

    data: bytes
    version: str
    index: dict[str, Any]


class _RunReader:
    """Reads a manager's directory as a PageReader does an experiment. A run has no trials."""

    def __init__(self, directory: _core.RunDirectory) -> None:
        self._directory = directory

    def refresh(self) -> tuple[bytes, dict[str, Any]]:
        self._directory.refresh(_core.RunDepth.REPORTS)
        return self._directory.page_json(), {"trials": [], "best": None}

    def importances(self) -> list[dict[str, Any]]:
        return []


class Feed:
    """Follows one experiment or run. Any thread may call its methods or read `last`.

    `page` says which of the two it is. A caller that has read the `run` already may pass it on.
    """

    last: PageData

    def __init__(self, path: str, run: _core.RunDirectory | None = None) -> None:
        run = run or run_at(path)
        self.path, self.page = path, "run" if run else "experiment"
        self._lock = threading.Lock()
        self._reader = _RunReader(run) if run else _core.PageReader(path)
        self._importances: list[dict[str, Any]] = []
        self._importances_version = ""
        self._next_importances = 0.0
        self._refresh()
        # The first reading is of everything, so its time says nothing about the next one's.
        self._next_refresh = time.monotonic() + _MIN_PAUSE_SECONDS

    def newest(self) -> PageData:
        with self._lock:
            if time.monotonic() >= self._next_refresh:
                self._refresh()
            return self.last

    def importances(self) -> list[dict[str, Any]]:
        """Those of each objective. They lag behind a live search, since they are slow to find."""
        with self._lock:
            began = time.monotonic()
            if self._importances_version != self.last.version and began >= self._next_importances:
                self._importances = self._reader.importances()
                self._importances_version = self.last.version
                self._next_importances = _after_a_pause(began)
            return self._importances

    def _refresh(self) -> None:
        began = time.monotonic()
        if changed := self._reader.refresh():
            data, index = changed
            self.last = PageData(data, hashlib.sha256(data).hexdigest()[:32], index)
        self._next_refresh = _after_a_pause(began)


def _after_a_pause(began: float) -> float:
    """The time at which work that began then, and has just ended, may be done again."""
    pause = (time.monotonic() - began) * _PAUSE_PER_SECOND_OF_READING
    return time.monotonic() + max(pause, _MIN_PAUSE_SECONDS)
