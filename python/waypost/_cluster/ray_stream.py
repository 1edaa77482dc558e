"""Relays the stream between the engine and an agent's actor, in as few calls as possible."""

import asyncio
import contextlib
import socket
from typing import Any

from ray.exceptions import RayError

from waypost._cluster.ray_agent import BATCH_BYTES

# How long to wait for the engine's answer, so that one call both sends it and polls the agent.
_ANSWER_SECONDS = 0.002


class Stream:
    def __init__(self, actor: Any) -> None:
        self._actor = actor
        self._sent = 0
        # Resolves to the next `exchange` call, once that call has been made.
        self._exchange: asyncio.Future[Any] | None = None

    async def relay(self, engine: socket.socket) -> None:
        """Relay both ways until the agent has ended or its actor has died."""
        reader, writer = await asyncio.open_connection(sock=engine, limit=BATCH_BYTES)
        sending = asyncio.create_task(self._send_all(reader))
        try:
            with contextlib.suppress(RayError, ConnectionError):
                while data := await (await self._next_exchange()):
                    writer.write(data)
                    await writer.drain()
        finally:
            sending.cancel()
            writer.close()

    async def _next_exchange(self) -> Any:
        loop = asyncio.get_running_loop()
        self._exchange = made = loop.create_future()
        timer = loop.call_later(_ANSWER_SECONDS, self._make_exchange, b"")
        try:
            return await made
        finally:
            timer.cancel()

    def _make_exchange(self, data: bytes) -> bool:
        """Send the data with the next `exchange` call. Return False if no such call is due."""
        if self._exchange is None or self._exchange.done():
            return False
        self._exchange.set_result(self._actor.exchange.remote(self._sent, data))
        return True

    async def _send_all(self, reader: asyncio.StreamReader) -> None:
        with contextlib.suppress(RayError, ConnectionError):
            while data := await reader.read(BATCH_BYTES):
                is_sent = self._make_exchange(data)
                call = None if is_sent else self._actor.send.remote(self._sent, data)
                self._sent += len(data)
                if call:
                    await call
