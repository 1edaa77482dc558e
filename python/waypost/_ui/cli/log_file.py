"""A log that may be growing, on a disk or in a bucket."""

import io
import os
from collections.abc import Iterator
from typing import BinaryIO

from waypost._buckets import backend_behind, shown_path
from waypost._util.errors import StorageError

_MAX_LINE_BYTES = 1 << 20


class LogFile:
    def __init__(self, path: str) -> None:
        self._path = path
        self._bucket = backend_behind(path)
        self._offset = 0

    def new_lines(self, unfinished_too: bool) -> Iterator[str]:
        """Yield the lines since the last call.

        A progress bar's line is given as it was last drawn.
        """
        with self._open() as file:
            file.seek(self._offset)
            while line := file.readline(_MAX_LINE_BYTES):
                if not (line.endswith(b"\n") or unfinished_too or len(line) == _MAX_LINE_BYTES):
                    return
                self._offset += len(line)
                yield line.rstrip(b"\r\n").rpartition(b"\r")[2].decode(errors="replace")

    def _open(self) -> BinaryIO:
        # A search on this machine appends to the cached file, so no download may replace that.
        uploaded = self._uploaded()
        if os.path.isfile(self._path) and os.path.getsize(self._path) > len(uploaded):
            return open(self._path, "rb")
        return io.BytesIO(uploaded)

    def _uploaded(self) -> bytes:
        if self._bucket is None:
            return b""
        backend, root, _ = self._bucket
        try:
            return backend.get(os.path.relpath(self._path, root)) or b""
        except Exception as error:
            message, _ = backend.explain(error)
            raise StorageError(f"Cannot read {shown_path(self._path)}: {message}") from None
