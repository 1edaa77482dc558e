"""The actor that holds a node's agent, and carries its stream."""

import asyncio
import contextlib
import os
import socket
import threading
from typing import Any

from waypost._cluster import agent

# The most that one call carries.
BATCH_BYTES = 8 << 20


class WaypostAgent:
    async def start(self, setup: agent.Setup, payload: Any) -> None:
        # Ray may hide the GPUs from an actor that holds none. Each trial is given its own.
        if os.environ.get("CUDA_VISIBLE_DEVICES") == "":
            del os.environ["CUDA_VISIBLE_DEVICES"]
        ours, theirs = socket.socketpair()
        self._reader, self._writer = await asyncio.open_connection(sock=ours, limit=BATCH_BYTES)
        self._stack = contextlib.ExitStack()
        with open(os.memfd_create("waypost-trainable"), "wb") as file:
            file.write(payload)
            file.flush()
            stream = theirs.fileno(), theirs.fileno()
            server = self._stack.enter_context(agent.opened(setup, file.fileno(), stream))

        def serve() -> None:
            with self._stack:
                server.run()
            theirs.shutdown(socket.SHUT_WR)

        threading.Thread(target=serve, daemon=True).start()

    async def send(self, data: bytes) -> None:
        self._writer.write(data)
        with contextlib.suppress(ConnectionError):
            await self._writer.drain()

    async def receive(self) -> bytes:
        """Empty once the agent has ended."""
        return await self._reader.read(BATCH_BYTES)
