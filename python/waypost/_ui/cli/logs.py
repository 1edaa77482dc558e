"""`waypost logs`: what a trial has printed."""

import enum
import io
import os
import time
from collections import deque
from collections.abc import Iterable, Iterator
from typing import Annotated, BinaryIO

import typer

from waypost._buckets import backend_behind, is_cached, shown_path
from waypost._ui.cli import terminal
from waypost._ui.cli.arguments import Json, Location, Trial
from waypost._ui.cli.reading import Reading, read_experiment
from waypost._util.errors import StorageError, UsageError

_FOLLOW_SECONDS = 0.5
_BUCKET_FOLLOW_SECONDS = 5
_MAX_LINE_BYTES = 1 << 20


class Stream(str, enum.Enum):
    STDOUT = "stdout"
    STDERR = "stderr"
    ERROR = "error"


class LogFile:
    """Reads a log that may be growing, on a disk or in a bucket."""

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


def logs(
    experiment: Location,
    trial: Trial,
    stream: Annotated[
        Stream | None, typer.Option(help="Only this one. 'error' has the tracebacks.")
    ] = None,
    tail: Annotated[
        int | None, typer.Option("--tail", "-n", min=0, max=2**31, help="The last lines of each.")
    ] = None,
    follow: Annotated[
        bool, typer.Option("--follow", "-f", help="Go on until the trial or the search ends.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Print a trial's output and its tracebacks."""
    reading = read_experiment(experiment)
    index = reading.find(trial)
    files = _files_of(reading, index, stream)
    heading = None
    for name, line in _lines(experiment, reading, index, files, tail, follow):
        if as_json:
            terminal.print_json({"stream": name, "line": line}, indent=None)
        else:
            if name != heading and stream is None:
                terminal.note(f"--- {name} ---")
            terminal.say(line)
        heading = name
    if heading is None and tail != 0:
        terminal.note("The trial's logs are empty.")


def _files_of(reading: Reading, index: int, only: Stream | None) -> dict[str, LogFile]:
    directory = os.path.realpath(reading.trial_path(index))
    names = [*(reading.results.settings().get("log_files") or ("stdout", "stderr")), "error.txt"]
    streams: dict[str, str] = {}
    for stream, name in zip(Stream, names, strict=True):
        if only not in (None, stream):
            continue
        # An untrusted experiment could name, or link to, any file on this machine.
        if not os.path.realpath(os.path.join(directory, name)).startswith(directory + os.sep):
            raise UsageError(
                f"The log {name!r} is outside the trial's directory. Open it yourself."
            )
        streams.setdefault(os.path.join(reading.trial_path(index), name), stream.value)
    return {stream: LogFile(path) for path, stream in streams.items()}


def _lines(
    location: str,
    reading: Reading,
    index: int,
    files: dict[str, LogFile],
    tail: int | None,
    follow: bool,
) -> Iterator[tuple[str, str]]:
    while True:
        has_ended = reading.trial(index)["status"] in ("TERMINATED", "ERROR")
        is_last = has_ended or not (follow and reading.is_live)
        for stream, file in files.items():
            lines: Iterable[str] = file.new_lines(unfinished_too=is_last)
            yield from ((stream, line) for line in (lines if tail is None else deque(lines, tail)))
        if is_last:
            return
        tail = None
        time.sleep(_BUCKET_FOLLOW_SECONDS if is_cached(reading.path) else _FOLLOW_SECONDS)
        reading = read_experiment(location)
