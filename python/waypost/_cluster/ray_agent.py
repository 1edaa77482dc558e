"""The Ray actor that runs a node's agent, and relays its stream."""

import contextlib
import os
import select
import socket
import threading
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from waypost import _core
from waypost._cluster import agent

# The most bytes that one call carries.
BATCH_BYTES = 8 << 20

_CHUNK_BYTES = 1 << 16
_BULK_PAUSE_MS = 2


class WaypostAgent:
    """The actor needs two threads: one call may `send` while another waits in `exchange`."""

    def start(self, setup: agent.Setup, payload: Any, address: str) -> None:
        # Ray may hide the GPUs from an actor that holds none. Each trial is given its own.
        for name in ("CUDA_VISIBLE_DEVICES", "HIP_VISIBLE_DEVICES"):
            if os.environ.get(name) == "":
                del os.environ[name]
        self._socket, theirs = socket.socketpair()
        self._writer = ThreadPoolExecutor(1)
        self._turn = threading.Condition()
        self._written = 0
        stack = contextlib.ExitStack()
        with open(_core.new_payload_descriptor(), "wb") as file:
            file.write(payload)
            file.flush()
            stream = theirs.fileno(), theirs.fileno()
            server = stack.enter_context(agent.opened(setup, file.fileno(), stream, address))

        def serve() -> None:
            with stack:
                server.run()
            theirs.shutdown(socket.SHUT_WR)

        threading.Thread(target=serve, daemon=True).start()

    def send(self, offset: int, data: bytes) -> None:
        """Queue data for the agent.

        This never waits, since the agent may be blocked on its output.
        """
        with self._turn:
            self._turn.wait_for(lambda: self._written == offset)
            self._writer.submit(self._socket.sendall, data)
            self._written += len(data)
            self._turn.notify_all()

    def exchange(self, offset: int, data: bytes) -> bytes:
        """Send data, and wait for the agent's output.

        The output is empty once the agent has ended.
        """
        if data:
            self.send(offset, data)
        parts = [self._socket.recv(_CHUNK_BYTES)]
        if len(parts[0]) == _CHUNK_BYTES:
            # A full chunk suggests a file, of which the socket holds little at a time.
            (readable := select.poll()).register(self._socket, select.POLLIN)
            while len(parts) < BATCH_BYTES // _CHUNK_BYTES and readable.poll(_BULK_PAUSE_MS):
                parts.append(self._socket.recv(_CHUNK_BYTES))
        return b"".join(parts)
