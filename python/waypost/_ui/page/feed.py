"""The newest data of a page that is being served, read no more often than is useful."""

import hashlib
import os
import threading
import time
from dataclasses import dataclass
from typing import Any

from waypost import _core
from waypost._buckets import is_cached

_LEAST_REST_SECONDS = 0.5
_REST_PER_SECOND_OF_READING = 4  # Watching is to leave the processor to training.


@dataclass(frozen=True)
class Reading:
    data: bytes
    version: str
    index: dict[str, Any]


class Feed:
    def __init__(self, path: str) -> None:
        self.path = path
        self._lock = threading.Lock()
        self._read()

    def newest(self) -> Reading:
        with self._lock:
            if time.monotonic() >= self._rest_until and self._may_have_changed():
                self._read()
            return self.last

    def _may_have_changed(self) -> bool:
        # A live search can end by dying, which changes no file.
        is_unknown = self.last.index["live"] or self._stamp is None
        return is_unknown or self._stamp != _journal_stamp(self.path)

    def _read(self) -> None:
        began = time.monotonic()
        stamp = _journal_stamp(self.path)
        data, index = _core.read_page_data(self.path)
        self.last = Reading(data, hashlib.sha256(data).hexdigest()[:32], index)
        self._stamp = stamp
        rest = (time.monotonic() - began) * _REST_PER_SECOND_OF_READING
        self._rest_until = time.monotonic() + max(rest, _LEAST_REST_SECONDS)


def _journal_stamp(path: str) -> set[tuple[str, int, int]] | None:
    if is_cached(path):
        return None
    try:
        with os.scandir(os.path.join(path, "journal")) as files:
            return {(each.name, each.stat().st_size, each.stat().st_mtime_ns) for each in files}
    except OSError:
        return None
