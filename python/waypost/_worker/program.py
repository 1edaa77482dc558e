"""Runs another program as a trial's child process."""

import contextlib
import enum
import os
import select
import signal
import socket
import termios
import time
from collections.abc import Iterator

from waypost import _core
from waypost._util.errors import UsageError

_CHUNK_BYTES = 1 << 16
# The rest of a longer line of output is only logged.
MAX_LINE_BYTES = 1 << 20
_POLL_MS = 200
# After the program exits, a child such as `tee` may still pass on its last lines. Another may hold
# the streams open, or write to them, for ever.
_LINGER_SECONDS = 1.0
_LINGER_BYTES = 1 << 20
_SEND_SECONDS = 10.0
_RESET_SIGNALS = (signal.SIGPIPE, signal.SIGXFSZ)  # Python ignores these.


class Stream(enum.Enum):
    STDOUT = 1
    STDERR = 2
    MESSAGES = enum.auto()


class Program:
    """A running program. Its stdout is a terminal, since the C library buffers output to a pipe."""

    def __init__(self, arguments: list[str], environment: dict[bytes, bytes]) -> None:
        self._output, terminal = os.openpty()
        self._errors, their_errors = os.pipe()
        self._channel, theirs = socket.socketpair()
        self._channel.settimeout(_SEND_SECONDS)
        settings = termios.tcgetattr(terminal)
        settings[1] &= ~termios.OPOST
        termios.tcsetattr(terminal, termios.TCSANOW, settings)
        actions = [
            (os.POSIX_SPAWN_DUP2, terminal, 1),
            (os.POSIX_SPAWN_DUP2, their_errors, 2),
            (os.POSIX_SPAWN_DUP2, theirs.fileno(), _core.CHANNEL_DESCRIPTOR),
        ]
        try:
            self._pid = os.posix_spawnp(
                arguments[0],
                arguments,
                environment,
                file_actions=actions,
                setpgroup=0,
                setsigdef=_RESET_SIGNALS,
            )
        except (OSError, ValueError) as error:
            self._close()
            raise UsageError(f"Cannot run {arguments[0]!r} in {os.getcwd()}: {error}") from None
        finally:
            os.close(terminal)
            os.close(their_errors)
            theirs.close()
        self.status: int | None = None  # Its exit code, or minus the signal that ended it.

    def lines(self, seconds: float = float("inf")) -> Iterator[tuple[Stream | None, bytes]]:
        """Yield each line with its stream until the program exits, and None after each wait."""
        deadline = time.monotonic() + seconds
        streams = {
            self._channel.fileno(): Stream.MESSAGES,
            self._output: Stream.STDOUT,
            self._errors: Stream.STDERR,
        }
        partial = {descriptor: bytearray() for descriptor in streams}
        waiting = select.poll()
        for descriptor in partial:
            waiting.register(descriptor, select.POLLIN)
        ready: list[tuple[int, int]] = []
        # Only waiting uses up these seconds, so that slow reports lose no lines.
        seconds_left, bytes_left = _LINGER_SECONDS, _LINGER_BYTES
        while partial and min(seconds_left, bytes_left, deadline - time.monotonic()) > 0:
            has_exited, began = self._has_exited(os.WNOHANG), time.monotonic()
            ready = waiting.poll(_POLL_MS)
            if has_exited:
                # Any longer than the poll's limit, and this process was not running.
                seconds_left -= min(time.monotonic() - began, _POLL_MS / 1000)
            for descriptor, _ in ready:
                data = _read(descriptor, stream := streams[descriptor])
                if has_exited:
                    bytes_left -= len(data)
                for line in _whole_lines(partial[descriptor], data, stream is Stream.MESSAGES):
                    yield stream, line
                if not data:
                    waiting.unregister(descriptor)
                    del partial[descriptor]
            yield None, b""
        if not ready:  # If data was still arriving, the last line may be cut short.
            for descriptor, rest in partial.items():
                for line in _whole_lines(rest, b"", streams[descriptor] is Stream.MESSAGES):
                    yield streams[descriptor], line
        if seconds == float("inf"):
            self._has_exited(0)

    def send(self, message: dict[str, object]) -> None:
        try:
            with contextlib.suppress(ConnectionError):
                self._channel.sendall(_core.to_json(message).encode() + b"\n")
        except TimeoutError:
            raise UsageError(
                "The program does not read its answers. Have it read a line from descriptor "
                f"{_core.CHANNEL_DESCRIPTOR} after each message."
            ) from None

    def wait_for_exit(self, seconds: float) -> None:
        """Give the program that long to exit. Its output is only logged meanwhile."""
        deadline = time.monotonic() + seconds
        with contextlib.suppress(OSError):
            self._channel.shutdown(socket.SHUT_WR)
        for _ in self.lines(seconds):
            pass
        while not self._has_exited(os.WNOHANG) and time.monotonic() < deadline:
            time.sleep(0.001)

    def terminate(self) -> None:
        self._signal(signal.SIGTERM)

    def end(self) -> None:
        """Kill every process of the program's group, and reap them.

        A child that has left the group is not killed here.
        """
        self._signal(signal.SIGKILL)
        with contextlib.suppress(ChildProcessError):
            while True:
                os.waitpid(-self._pid, 0)
        self._close()

    def _has_exited(self, flags: int) -> bool:
        # Only `end` reaps the process, so that no other process group can take its id before then.
        if self.status is None and (
            ended := os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOWAIT | flags)
        ):
            self.status = ended.si_status if ended.si_code == os.CLD_EXITED else -ended.si_status
        return self.status is not None

    def _signal(self, number: int) -> None:
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(self._pid, number)

    def _close(self) -> None:
        os.close(self._output)
        os.close(self._errors)
        self._channel.close()


def _read(descriptor: int, stream: Stream) -> bytes:
    """Read what has arrived, and pass output on to the trial's logs."""
    try:
        data = os.read(descriptor, _CHUNK_BYTES)
    except OSError:
        return b""  # A terminal whose other end is closed raises EIO.
    rest = memoryview(b"" if stream is Stream.MESSAGES else data)
    while rest:
        rest = rest[os.write(stream.value, rest) :]
    return data


def _whole_lines(partial: bytearray, data: bytes, is_message: bool) -> list[bytes]:
    """Add `data` to the unfinished line, and return the finished ones.

    Empty data ends the stream.
    """
    *lines, rest = (data or b"\n").split(b"\n")
    if lines:
        lines[0] = bytes(partial) + lines[0]
        partial.clear()
    partial += rest
    if is_message and len(partial) > _core.MAX_MESSAGE_BYTES:
        limit = _core.MAX_MESSAGE_BYTES >> 20
        raise UsageError(f"A message is longer than {limit} MiB. Put large data in a checkpoint.")
    if not is_message and len(partial) > MAX_LINE_BYTES:
        # Keep only what a progress bar drew last. A NUL marks any other long line to be dropped.
        redrawn = partial.rfind(b"\r")
        partial[:] = partial[redrawn:] if redrawn > 0 else b"\0"
    return [line for line in lines if line.strip() and not line.startswith(b"\0")]
