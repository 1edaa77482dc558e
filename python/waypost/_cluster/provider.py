"""The protocol between the engine and a provider. src/cluster/fleet.cpp is the other end.

The engine sends:
  demand   resources, ranks, trials        That many more trials would start if they had nodes.
  place    reservation, resources, ranks   Reserve these. It is sent only if `places_trials` is set.
  release  reservation                     Give up a reservation that `place` asked for.
  leaving  node                            The node's agent has been told that its time is up.
  lost     node, as_told                   The node's agent has gone, on the engine's order or not.

The provider sends:
  agent    node, host, address, gpus,      An agent has started, and `descriptor` leads to it. The
           descriptor, resources           resources are left out if `offer` has given them.
  offer    node, resources                 The node can take trials, but has no agent yet.
  withdraw node                            An offered node is no longer available.
  no_room  reservation                     The cluster has not found its resources yet. It is sent
                                           about once a second.
  placed   reservation, placements         Each rank's node and gpus, in answer to `place`.
  limits   max_nodes, wait_for_nodes_s,    How many nodes there can be, how long a trial waits for
           idle_s, silence_s               more, and how long an idle or silent node is kept. One
                                           that is left out stays as it was.
  no_more_nodes                            Every node that will come has come. A loss undoes this.
  status   text                            What the provider is waiting for.
  notice   text                            A warning for the user.
  fail     text                            Why the search must end.
"""

import abc
import asyncio
import contextlib
import json
import os
import socket
import threading
import traceback
from collections.abc import Coroutine
from typing import Any, BinaryIO

from waypost._cluster.agent import Setup
from waypost._util.environment import seconds_in


class Provider(abc.ABC):
    """Supplies a cluster's nodes to the engine.

    It runs on its own thread from `start` to `close`.
    """

    # Whether the provider chooses each trial's nodes, in place of the engine.
    places_trials = False
    # Whether the nodes are this search's alone, so that nobody else can use what it leaves idle.
    grants_nodes = False
    # Whether the batch job that this process runs in is about to end.
    is_out_of_time = False

    def __init__(self, *, shared_storage: bool) -> None:
        self._shared_storage = shared_storage
        # An agent speaks every 2 s. Ray and Slurm notice a dead node, but not always a hung one.
        self._silence_s = seconds_in("WAYPOST_NODE_TIMEOUT_S", 120, least=5)
        self.engine_socket, self._socket = socket.socketpair()
        self._thread = threading.Thread(target=self._run, name="waypost-cluster", daemon=True)
        self._tasks: set[asyncio.Task[None]] = set()

    def start(self, path: str, settings: dict[str, Any], payload_descriptor: int) -> None:
        """Start serving. The engine must have its own copy of `engine_socket` by then."""
        self._setup = Setup.of(path, settings, self._shared_storage)
        self.engine_socket.close()
        self._payload: BinaryIO = open(os.dup(payload_descriptor), "rb")  # noqa: SIM115
        self._thread.start()

    def close(self) -> None:
        """Stop serving, and release everything that the provider holds on the cluster."""
        self.engine_socket.close()
        if self._thread.ident is not None:
            with contextlib.suppress(OSError):
                self._socket.shutdown(socket.SHUT_RD)
            self._thread.join()
            self._payload.close()
        self._socket.close()

    def after_running_out_of_time(self, has_advanced: bool) -> None:  # noqa: B027
        """Called when the job's time has run out and the trials are saved."""

    @abc.abstractmethod
    async def _open(self) -> None: ...
    @abc.abstractmethod
    def _on_message(self, op: str, message: dict[str, Any]) -> None: ...
    @abc.abstractmethod
    async def _release(self) -> None: ...

    def _send(self, op: str, **fields: Any) -> None:
        if not self._writer.is_closing():
            self._writer.write(json.dumps({"op": op, **fields}).encode() + b"\n")

    def _spawn(self, work: Coroutine[Any, Any, None]) -> "asyncio.Task[None]":
        self._tasks.add(task := asyncio.create_task(work))
        task.add_done_callback(self._on_done)
        return task

    def _on_done(self, task: "asyncio.Task[None]") -> None:
        self._tasks.discard(task)
        if not task.cancelled() and (error := task.exception()):
            cause = "".join(traceback.format_exception_only(error)).strip()
            self._send("fail", text=f"The cluster failed: {cause}")

    def _run(self) -> None:
        asyncio.run(self._serve())

    async def _serve(self) -> None:
        reader, self._writer = await asyncio.open_connection(sock=self._socket.dup())
        self._send("limits", silence_s=self._silence_s)
        self._spawn(self._open())
        await asyncio.wait([self._spawn(self._listen(reader))])
        for task in list(self._tasks):
            task.cancel()
        await asyncio.gather(*self._tasks, return_exceptions=True)
        self._writer.close()
        self._socket.close()
        await self._release()

    async def _listen(self, reader: asyncio.StreamReader) -> None:
        with contextlib.suppress(ConnectionError):
            async for line in reader:
                message = json.loads(line)
                self._on_message(message["op"], message)
