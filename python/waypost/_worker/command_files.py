"""Follows the files into which a program writes its metrics."""

import csv
import glob
import io
import itertools
import os
import time
from collections.abc import Iterator

from waypost._util.errors import UsageError
from waypost._worker.command_metrics import Metrics, Steps, number_in
from waypost._worker.tensorboard_events import EventFile

# What Waypost itself writes into a trial's directory.
OWN_FILES = ("params.json", "result.json", "progress.csv", "stdout", "stderr")
_OWN_SUFFIX = ".waypost"
_EARLIER = ".earlier-"
_POLL_SECONDS = 0.1


class MetricFiles:
    """The files that match a glob pattern, and the TensorBoard files in directories that do."""

    def __init__(self, pattern: str, trial_dir: str, steps: Steps) -> None:
        self._pattern, self._steps = pattern, steps
        self._own = {os.path.join(os.path.abspath(trial_dir), name) for name in OWN_FILES}
        self._files: dict[str, EventFile | _TextFile] = {}
        self._next_read = 0.0
        # A program that starts over would have its earlier attempt's metrics read as its own.
        for path in dict(self._found()):
            names = (f"{path}{_EARLIER}{number}" for number in itertools.count(1))
            os.rename(path, next(name for name in names if not os.path.lexists(name)))

    @property
    def exist(self) -> bool:
        return bool(self._files)

    def read(self, *, is_last: bool = False) -> None:
        if not is_last and time.monotonic() < self._next_read:
            return
        began, events = time.monotonic(), []
        rows: list[bytes | Metrics] = []
        for path, prefix in self._found():
            if path not in self._files:
                is_events = "tfevents" in os.path.basename(path)
                self._files[path] = EventFile(path, prefix) if is_events else _TextFile(path)
            try:
                if isinstance(file := self._files[path], EventFile):
                    events += file.new_events()
                else:
                    rows += file.new_rows(is_last)
            except FileNotFoundError:
                continue  # The program is replacing it.
        # Large files are read less often, so that reading takes at most a tenth of a core.
        self._next_read = time.monotonic() + max(_POLL_SECONDS, 9 * (time.monotonic() - began))
        for row in rows:
            if isinstance(row, bytes):
                self._steps.add_line(row)
            else:
                self._steps.add(row)
        events.sort(key=lambda event: event.time)
        for step, group in itertools.groupby(events, key=lambda event: event.step):
            scalars: Metrics = {}
            for event in group:
                # A program that gives no steps writes every value at step 0.
                if scalars.keys() & event.scalars.keys():
                    self._steps.add({"step": step, **scalars})
                    scalars = {}
                scalars |= event.scalars
            self._steps.add({"step": step, **scalars})
        self._steps.flush_if_due()

    def _found(self) -> Iterator[tuple[str, str]]:
        """Yield each file, with the subdirectory that goes before its TensorBoard tags."""
        for match in sorted(glob.glob(self._pattern, recursive=True)):
            is_directory = os.path.isdir(match)
            inside = glob.glob("**/*tfevents*", root_dir=match, recursive=True) * is_directory
            for name in sorted(inside) if is_directory else [""]:
                path = os.path.abspath(os.path.join(match, name))
                is_ours = path in self._own or path.endswith(_OWN_SUFFIX)
                if os.path.isfile(path) and not (is_ours or _EARLIER in os.path.basename(path)):
                    yield path, os.path.dirname(name)


class _TextFile:
    """It is read whole after each change, since programs also rewrite such files as they grow."""

    def __init__(self, path: str) -> None:
        self._path = path
        self._version = (0, 0)
        self._read = b""
        self._rows_read = 0
        self._header: list[str] = []

    def new_rows(self, is_last: bool) -> list[bytes] | list[Metrics]:
        with open(self._path, "rb") as file:
            status = os.fstat(file.fileno())
            if (version := (status.st_size, status.st_mtime_ns)) == self._version and not is_last:
                return []
            self._version, data = version, file.read()
        if not is_last:
            data = data[: data.rfind(b"\n") + 1]
        if self._read.startswith(data):
            return []
        known, self._read = self._read, data
        if self._path.lower().endswith((".csv", ".tsv")):
            return self._new_table_rows(data.decode("utf-8-sig", "replace"))
        return data.removeprefix(known).split(b"\n")

    def _new_table_rows(self, text: str) -> list[Metrics]:
        delimiter = max(",\t;", key=text.partition("\n")[0].count)
        try:
            table = filter(None, csv.reader(io.StringIO(text, newline=""), delimiter=delimiter))
            header = [name.strip() for name in next(table, [])]
            rows = list(table)
        except csv.Error as error:
            raise UsageError(f"{self._path} cannot be read as CSV: {error}.") from None
        # A program may keep only its latest row in the file.
        is_replaced = header == self._header and len(rows) == self._rows_read == 1
        rows = rows if is_replaced else rows[self._rows_read :]
        self._rows_read += 0 if is_replaced else len(rows)
        self._header = header
        return [
            {
                name: number
                for name, cell in zip(header, row, strict=False)
                if name and (number := number_in(cell)) is not None
            }
            for row in rows
        ]
