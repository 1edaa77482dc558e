"""Follows the files into which a program writes its metrics."""

import codecs
import csv
import glob
import itertools
import json
import os
import re
import time
from collections.abc import Iterator
from typing import BinaryIO

from waypost._util.errors import UsageError
from waypost._worker.command_metrics import Metrics, Steps, number_in
from waypost._worker.program import MAX_LINE_BYTES
from waypost._worker.tensorboard_events import Event, EventFile

# What Waypost itself writes into a trial's directory.
OWN_FILES = ("params.json", "result.json", "progress.csv", "stdout", "stderr")
_OWN_SUFFIX = ".waypost"
_EARLIER = ".earlier-"
_POLL_SECONDS = 0.1
_COMPARED_BYTES = 4096
_INDENTED_OBJECT = re.compile(rb"\s*(?=\{\s*\n)")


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
        began, found = time.monotonic(), list(self._found())
        # Large directories are searched less often, so that it takes at most a tenth of a core.
        self._next_read = time.monotonic() + max(_POLL_SECONDS, 9 * (time.monotonic() - began))
        events: list[Event] = []
        for path, prefix in found:
            if path not in self._files:
                self._files[path] = self._reader_for(path, prefix)
            try:
                opened = open(path, "rb")  # noqa: SIM115
            except FileNotFoundError:
                continue  # The program is replacing it.
            with opened:
                if isinstance(file := self._files[path], EventFile):
                    events += file.new_events(opened)
                else:
                    file.read(opened, is_last)
        self._add_events(events)
        self._steps.flush_if_due()

    def _reader_for(self, path: str, prefix: str) -> "EventFile | _TextFile":
        if "tfevents" in os.path.basename(path):
            return EventFile(path, prefix)
        kind = _Table if path.lower().endswith((".csv", ".tsv")) else _TextFile
        return kind(path, self._steps)

    def _add_events(self, events: list[Event]) -> None:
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
    """It is read on from where it ended, or from its start if the program has rewritten it."""

    # The first and the last bytes before the offset.
    _head: bytes
    _tail: bytes

    def __init__(self, path: str, steps: Steps) -> None:
        self._path, self._steps = path, steps
        self._version = (0, 0)
        self._start_over()

    def read(self, file: BinaryIO, is_last: bool) -> None:
        status = os.fstat(descriptor := file.fileno())
        if (version := (status.st_size, status.st_mtime_ns)) == self._version and not is_last:
            return
        self._version = version
        while True:
            # The block is read before the check, so that it cannot be of a later version.
            block = os.pread(descriptor, MAX_LINE_BYTES, self._offset)
            head = os.pread(descriptor, len(self._head), 0)
            tail = os.pread(descriptor, len(self._tail), self._offset - len(self._tail))
            if not (self._head.startswith(head) and self._tail.startswith(tail)):
                self._start_over()
                continue
            if tail != self._tail or self._offset >= status.st_size:
                return  # Nothing is new, or the program is writing the same rows again.
            if not (taken := block[: self._take_block(block, is_last)]):
                return
            self._offset += len(taken)
            self._head += taken[: _COMPARED_BYTES - len(self._head)]
            self._tail = (self._tail + taken)[-_COMPARED_BYTES:]

    def _start_over(self) -> None:
        self._offset = 0
        self._head = self._tail = b""
        self._is_in_long_line = False

    def _take_block(self, block: bytes, is_last: bool) -> int:
        """Pass on what is whole, and return its length."""
        is_full = len(block) == MAX_LINE_BYTES
        if self._is_in_long_line or (is_full and b"\n" not in block):
            self._is_in_long_line = b"\n" not in block
            return block.find(b"\n") + 1 or len(block)
        if block.startswith(codecs.BOM_UTF8):
            return len(codecs.BOM_UTF8)
        return self._take(block, is_last and not is_full)

    def _take(self, block: bytes, is_end: bool) -> int:
        if self._path.lower().endswith(".json") and (start := _INDENTED_OBJECT.match(block)):
            try:
                # In Latin-1, a character's position is that of its byte.
                _, end = json.JSONDecoder().raw_decode(block.decode("latin-1"), start.end())
            except (ValueError, RecursionError):
                return 0  # The rest is still to come.
            self._steps.add_line(b" ".join(block[:end].splitlines()))
            return end
        whole = _whole_lines(block, is_end)
        for line in whole.split(b"\n"):
            self._steps.add_line(line)
        return len(whole)


class _Table(_TextFile):
    def __init__(self, path: str, steps: Steps) -> None:
        self._header: list[str] = []
        self._delimiter = ","
        self._rows_read = 0  # In any version of the file.
        super().__init__(path, steps)

    def _start_over(self) -> None:
        super()._start_over()
        self._row = 0  # The next one's number. The header is 0.

    def _take(self, block: bytes, is_end: bool) -> int:
        header, rows_read = self._header, self._rows_read
        if self._row == 0:
            first = block.lstrip().partition(b"\n")[0].decode(errors="replace")
            self._delimiter = max(",\t;", key=first.count)
        metrics: Metrics = {}
        length = 0
        for row, end in self._rows(_whole_lines(block, is_end), is_end):
            length = end
            if not any(map(str.strip, row)):
                continue
            if self._row == 0:
                self._header = [name.strip() for name in row]
            else:
                metrics = self._numbers_in(row)
            if self._row > self._rows_read:
                self._rows_read += 1
                self._steps.add(metrics)
            self._row += 1
        # A program may keep only its latest row in the file.
        if (self._header, self._row, rows_read) == (header, 2, 1):
            self._steps.add(metrics)
        return length

    def _rows(self, data: bytes, is_end: bool) -> Iterator[tuple[list[str], int]]:
        """Yield each whole row, with the position after it."""
        lines = data.splitlines(keepends=True)
        ends = [0, *itertools.accumulate(map(len, lines))]
        # Only a cell whose quotes are still open takes in the added line.
        texts = [*(line.decode(errors="replace") for line in lines), ""]
        reader = csv.reader(texts, delimiter=self._delimiter)
        try:
            for row in reader:
                if reader.line_num < len(texts) or is_end:
                    yield row, ends[min(reader.line_num, len(lines))]
        except csv.Error as error:
            raise UsageError(f"{self._path} cannot be read as CSV: {error}.") from None

    def _numbers_in(self, row: list[str]) -> Metrics:
        if any(map(str.strip, row[len(self._header) :])):
            raise UsageError(
                f"Row {self._row} of {self._path} has more cells than its header, "
                f"{self._header!r:.200}. Name every column on the first line, and quote any cell "
                f"that has {self._delimiter!r}."
            )
        return {
            name: number
            for name, cell in zip(self._header, row, strict=False)
            if name and (number := number_in(cell)) is not None
        }


def _whole_lines(block: bytes, is_end: bool) -> bytes:
    return block if is_end else block[: block.rfind(b"\n") + 1]
