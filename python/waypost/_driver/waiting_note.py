"""A file that tells other processes why a live search starts no further trial.

The note is not part of the journal. It is never synced or uploaded, and write errors are ignored.
"""

import contextlib
import math
import os
import time

_NAME = ".waypost-waiting"
_MIN_SECONDS_BETWEEN_WRITES = 1
_MAX_CHARACTERS = 1000


class WaitingNote:
    def __init__(self, experiment: str) -> None:
        self._path = os.path.join(experiment, _NAME)
        self._reason: str | None = None
        self._written_at = -math.inf

    def update(self, reason: str) -> None:
        now = time.monotonic()
        if reason == self._reason or now - self._written_at < _MIN_SECONDS_BETWEEN_WRITES:
            return
        self._written_at = now
        with contextlib.suppress(OSError):
            if reason:
                self._write_next(reason)
                os.replace(f"{self._path}.new", self._path)
            else:
                self.close()
            self._reason = reason
            # A full disk has no room for a new file, so the next note's is made in advance.
            self._write_next(" ")

    def _write_next(self, text: str) -> None:
        descriptor = os.open(f"{self._path}.new", os.O_WRONLY | os.O_CREAT, 0o666)
        with open(descriptor, "w", encoding="utf-8", errors="replace") as file:
            file.write(text)
            file.truncate()

    def close(self) -> None:
        for path in (self._path, f"{self._path}.new"):
            with contextlib.suppress(OSError):
                os.unlink(path)


def read_waiting_note(experiment: str) -> str:
    """Read the note. Call this only for a live search, since a killed one leaves its note."""
    try:
        with open(os.path.join(experiment, _NAME), encoding="utf-8", errors="replace") as file:
            return file.read(_MAX_CHARACTERS)
    except OSError:
        return ""
