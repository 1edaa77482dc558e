"""Keeps one worker's exit handlers from removing what the template's other workers still use."""

import contextlib
import os
import struct
import sys
import time
from typing import Any

_REMOVERS = {"os": ("remove", "unlink", "rmdir", "kill"), "shutil": ("rmtree",)}
# The clock that stamps files lags by up to a tick of the kernel.
_TICK_SECONDS = 0.01
_AT_FDCWD, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, _BTIME_OFFSET = -100, 0x100, 0x800, 80

# It leaves the template's family, and reads paths until the last writer has gone.
_SWEEPER = """
import contextlib, os, sys
if os.fork() == 0:
    os.setsid()
    os.closerange(1, max(map(int, os.listdir("/proc/self/fd"))) + 1)
    import shutil
    for path in {*map(os.fsencode, sys.argv[1:]), *sys.stdin.buffer.read().split(b"\\0")}:
        shutil.rmtree(path, ignore_errors=True)
        with contextlib.suppress(OSError):
            os.remove(path)
os._exit(0)
"""


class _Prevented(BaseException):
    """Passes through a handler's `except OSError`, and through `ignore_errors`."""


class SharedPaths:
    """The files and the helper processes that are older than the template's first fork."""

    def __init__(self, began: float, helpers: list[int]) -> None:
        self.is_protected = False
        self._began, self._forked, self._helpers = began - _TICK_SECONDS, time.time(), helpers
        self._sweeper: int | None = None

    def remove_at_the_end(self, directories: list[str]) -> None:
        """Start a process that removes the template's own files once it and its workers are gone.

        The template cannot, since it ends by killing its children, and may be killed itself.
        """
        time.sleep(_TICK_SECONDS)  # Whatever a trial makes is now stamped later than `_forked`.
        reader, self._sweeper = os.pipe()
        # A fork would run the user's fork hooks, and keep the template's memory.
        command = [sys.executable, "-I", "-S", "-c", _SWEEPER, *directories]
        actions = [(os.POSIX_SPAWN_DUP2, reader, 0)]
        os.waitpid(os.posix_spawn(command[0], command, os.environ, file_actions=actions), 0)
        os.close(reader)

    def watch_removals(self) -> None:
        sys.addaudithook(self._check)
        report = sys.unraisablehook
        sys.unraisablehook = lambda each: None if each.exc_type is _Prevented else report(each)
        # With these, the rest of a handler runs too. A removal by another name ends the handler.
        for module, names in _REMOVERS.items():
            for name in names if module in sys.modules else ():
                setattr(sys.modules[module], name, _quiet(getattr(sys.modules[module], name)))

    def _check(self, event: str, arguments: tuple[Any, ...]) -> None:
        if not self.is_protected:
            return
        if event == "os.kill" and arguments[0] in self._helpers:
            raise _Prevented
        if event not in ("os.remove", "os.rmdir", "shutil.rmtree"):
            return
        path = os.fsencode(arguments[0])
        if len(arguments) > 1 and arguments[1] not in (None, -1):
            path = os.path.join(os.readlink(b"/proc/self/fd/%d" % arguments[1]), path)
        born = _birth_time(path)
        if born is None or born > self._forked:
            return
        # rmdir leaves a directory that has files, so the sweeper must not remove it with them.
        if born >= self._began and self._sweeper is not None and event != "os.rmdir":
            with contextlib.suppress(OSError):
                os.write(self._sweeper, os.path.abspath(path) + b"\0")
        raise _Prevented


def _quiet(function: Any) -> Any:
    def call(*arguments: Any, **keywords: Any) -> None:
        with contextlib.suppress(_Prevented):
            function(*arguments, **keywords)

    return call


def _birth_time(path: bytes) -> float | None:
    """None if the path does not exist. A directory of unknown age counts as old."""
    import ctypes

    if not os.path.lexists(path):
        return None
    status = ctypes.create_string_buffer(256)
    statx = getattr(ctypes.CDLL(None), "statx", None)
    is_read = statx and statx(_AT_FDCWD, path, _AT_SYMLINK_NOFOLLOW, _STATX_BTIME, status) == 0
    if is_read and struct.unpack_from("I", status)[0] & _STATX_BTIME:
        seconds, nanoseconds = struct.unpack_from("qI", status, _BTIME_OFFSET)
        return float(seconds + nanoseconds / 1e9)
    return 0 if os.path.isdir(path) else os.lstat(path).st_ctime
