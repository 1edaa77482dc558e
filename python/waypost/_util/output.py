"""Writes to standard output and error without being held up by whatever reads them.

A write to a full pipe or a stopped terminal blocks for as long as the reader likes, so a thread
makes it. That thread bypasses Python's buffers, whose flush at exit would block too.
"""

import contextlib
import io
import logging
import os
import select
import signal
import stat
import sys
import threading
import time
from collections import deque
from collections.abc import Iterator
from typing import Any

_MAX_BACKLOG_BYTES = 4 << 20
_CHUNK_BYTES = select.PIPE_BUF
# A writer waits this long, so that its text keeps its place among that of other processes.
_WRITE_SECONDS = 0.1
# A reader that takes nothing for this long is not waited for.
_STALL_SECONDS = 1.0
# Starting a thread costs far more than writing a line, so an idle one stays this long.
_IDLE_SECONDS = 0.2


class _Backlog:
    """The bytes on their way to one pipe or terminal."""

    def __init__(self) -> None:
        self.is_broken = False
        self.is_busy = False
        self._changed = threading.Condition()
        self._chunks: deque[tuple[int, bytes]] = deque()
        self._bytes = self._dropped = 0
        self._moved_at = 0.0
        self._has_thread = False

    def write(self, descriptor: int, data: bytes) -> None:
        with self._changed:
            for start in range(0, len(data), _CHUNK_BYTES):
                self._chunks.append((descriptor, data[start : start + _CHUNK_BYTES]))
            self._bytes += len(data)
            while self._bytes > _MAX_BACKLOG_BYTES:
                self._dropped += len(self._pop()[1])
            if self.is_busy:
                return
            self.is_busy, self._moved_at = True, time.monotonic()
            had_thread, self._has_thread = self._has_thread, True
            self._changed.notify_all()
        try:
            if not had_thread:
                threading.Thread(target=self._send_in_background, daemon=True).start()
        except RuntimeError:
            self._has_thread = False
            self._send_all()  # The message may be the one that names the limit on threads.
        with self._changed:
            self._changed.wait_for(lambda: not self.is_busy, _WRITE_SECONDS)

    def wait(self, until: float) -> None:
        with self._changed:
            while self.is_busy:
                left = min(until, self._moved_at + _STALL_SECONDS) - time.monotonic()
                if left <= 0:
                    return
                self._changed.wait(left)

    def _pop(self) -> tuple[int, bytes]:
        descriptor, chunk = self._chunks.popleft()
        self._bytes -= len(chunk)
        return descriptor, chunk

    def _send_in_background(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGPIPE, signal.SIGTTOU})
        while True:
            self._send_all()
            with self._changed:
                if not self._changed.wait_for(lambda: self.is_busy, _IDLE_SECONDS):
                    self._has_thread = False
                    return

    def _send_all(self) -> None:
        while True:
            with self._changed:
                self._moved_at = time.monotonic()
                if not self._chunks:
                    self.is_busy = False
                    self._changed.notify_all()
                    return
                descriptor, chunk = self._pop()
                if dropped := self._dropped:
                    self._dropped = 0
                    note = f"\n({dropped} bytes were not read in time, and are left out)\n"
                    chunk = note.encode() + chunk
            self._send(descriptor, chunk)

    def _send(self, descriptor: int, chunk: bytes) -> None:
        while chunk:
            try:
                chunk = chunk[os.write(descriptor, chunk) :]
            except BlockingIOError:
                _is_writable(descriptor, wait=True)
            except OSError:
                self.is_broken = True
                return


# Both streams share a backlog if they lead to one place, so that their order holds.
_backlogs: dict[tuple[int, int], _Backlog] = {}
os.register_at_fork(after_in_child=_backlogs.clear)


def _backlog_of(descriptor: int) -> _Backlog:
    status = os.fstat(descriptor)
    place = status.st_dev, status.st_ino
    return _backlogs.get(place) or _backlogs.setdefault(place, _Backlog())


def _is_writable(descriptor: int, *, wait: bool = False) -> bool:
    waiting = select.poll()
    waiting.register(descriptor, select.POLLOUT)
    return bool(waiting.poll(None if wait else 0))


class _Outlet(io.RawIOBase):
    def __init__(self, descriptor: int, name: Any) -> None:
        self._descriptor, self.name, self._pid = descriptor, name, os.getpid()

    def writable(self) -> bool:
        return True

    def fileno(self) -> int:
        return self._descriptor

    def isatty(self) -> bool:
        return os.isatty(self._descriptor)

    def write(self, data: Any) -> int:
        data = bytes(data)
        with contextlib.suppress(OSError):
            if os.getpid() != self._pid:  # A forked child may exit before a thread has written.
                return os.write(self._descriptor, data)
            _backlog_of(self._descriptor).write(self._descriptor, data)
        return len(data)


def unblocked(stream: Any) -> Any:
    """A stand-in for a standard stream, whose writes neither block nor fail.

    A file never blocks, and a stream that someone has replaced or patched may do more than write.
    Those are returned as they are.
    """
    if type(stream) is not io.TextIOWrapper or "write" in vars(stream):
        return stream
    try:
        descriptor = stream.fileno()
        is_file = stat.S_ISREG(os.fstat(descriptor).st_mode)
    except (OSError, ValueError):
        return stream
    if descriptor not in (1, 2) or is_file or isinstance(stream.buffer, _Outlet):
        return stream
    if _is_writable(descriptor):
        with contextlib.suppress(OSError):
            stream.flush()
    outlet: Any = _Outlet(descriptor, getattr(stream, "name", descriptor))
    return io.TextIOWrapper(outlet, stream.encoding, stream.errors, line_buffering=True)


def would_block() -> bool:
    """Whether a write to standard output or error would wait for its reader."""
    return not (_is_writable(1) and _is_writable(2))


def is_behind() -> bool:
    """Whether a reader has yet to take earlier output."""
    return any(backlog.is_busy for backlog in list(_backlogs.values()))


def _wait_for_readers(*, briefly: bool) -> None:
    """Wait for as long as the readers go on taking the backlog, or else only `briefly`."""
    until = time.monotonic() + (_STALL_SECONDS if briefly else float("inf"))
    for backlog in list(_backlogs.values()):
        backlog.wait(until)


@contextlib.contextmanager
def all_unblocked() -> Iterator[None]:
    """Put stand-ins where `print` and logging find their streams.

    They stay if the reader has gone, or has stalled when a signal ends the program. Its last
    prints and its traceback would otherwise fail or hang.
    """
    places: list[tuple[Any, str]] = [(sys, "stdout"), (sys, "stderr")]
    for logger in (logging.getLogger(), logging.getLogger("waypost")):
        places += [(each, "stream") for each in logger.handlers if "stream" in vars(each)]
    replaced = []
    for owner, name in places:
        if (stand_in := unblocked(original := getattr(owner, name))) is not original:
            setattr(owner, name, stand_in)
            replaced.append((owner, name, original, stand_in))
    is_exiting = False
    try:
        yield
    except (KeyboardInterrupt, SystemExit):
        is_exiting = True
        raise
    finally:
        for *_, stand_in in replaced:
            with contextlib.suppress(ValueError):
                stand_in.flush()
        if replaced:
            _wait_for_readers(briefly=is_exiting)
        for owner, name, original, stand_in in replaced:
            if getattr(owner, name) is stand_in and not _must_stay(stand_in, is_exiting):
                setattr(owner, name, original)


def _must_stay(stand_in: Any, is_exiting: bool) -> bool:
    try:
        descriptor = stand_in.fileno()
        backlog = _backlog_of(descriptor)
    except (OSError, ValueError):
        return False
    return backlog.is_broken or (is_exiting and (backlog.is_busy or not _is_writable(descriptor)))
