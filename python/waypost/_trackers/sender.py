"""The process that talks to a tracker.

A tracker's library takes seconds to import, waits for its server without a limit, and reads its
key from the environment. In a process of its own, none of that reaches the search or the trials.
"""

import dataclasses
import json
import os
import pickle
import signal
import subprocess
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from multiprocessing.connection import Connection, Pipe

from waypost import _core
from waypost._trackers.runs import Backend, Update

_MAIN = (
    "import json, sys; sys.path[:] = json.loads(sys.argv[1]); "
    "from waypost._trackers.sender import serve; serve(int(sys.argv[2]))"
)


@dataclass
class Reply:
    error: str | None = None
    is_outage: bool = False  # Whether waiting may mend the error.
    needs_all_rows: bool = False
    warnings: list[str] = field(default_factory=list)


class Sender:
    """Starts the process, which dies with the thread that made this object."""

    def __init__(self, open_backend: Callable[[], Backend], variables: dict[str, str]) -> None:
        self._connection, theirs = Pipe()
        path = json.dumps([os.fspath(each) for each in sys.path])
        with theirs:
            self._process = subprocess.Popen(
                [sys.executable, "-c", _MAIN, path, str(theirs.fileno())],
                env={**os.environ, **variables},
                pass_fds=[theirs.fileno()],
                stdin=subprocess.DEVNULL,
                stdout=subprocess.DEVNULL,
                stderr=subprocess.DEVNULL,
                start_new_session=True,  # After a Ctrl-C it still has the last results to send.
            )
        self._open_backend: Callable[[], Backend] | None = open_backend

    def send(self, update: Update, rows: list[bytes], *, from_first_row: bool) -> Reply:
        """Waits for the tracker. Raises OSError or EOFError if the process has died."""
        if self._open_backend:
            self._connection.send(self._open_backend)
            self._open_backend = None
        self._connection.send((update, rows, from_first_row))
        reply: Reply = self._connection.recv()
        return reply

    def kill(self) -> None:
        """Any thread may call this."""
        self._process.send_signal(signal.SIGKILL)

    def close(self) -> None:
        self.kill()
        self._process.wait()
        self._connection.close()


def serve(descriptor: int) -> None:
    _core.die_with_parent()
    connection = Connection(descriptor)
    os.set_inheritable(descriptor, False)
    open_backend, backend = connection.recv(), None
    while True:
        update, rows, from_first_row = connection.recv()
        try:
            backend = backend or open_backend()
            if from_first_row or backend.is_open(update.key):
                update = dataclasses.replace(update, rows=list(map(pickle.loads, rows)))
                reply = Reply(warnings=backend.write(update))
            else:
                reply = Reply(needs_all_rows=True)
        except Exception as error:
            is_outage = isinstance(error, ConnectionError)
            reply = Reply(f"{type(error).__name__}: {error}", is_outage)
        connection.send(reply)
