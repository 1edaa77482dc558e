"""Brings the engine Ray's nodes, and an agent on each one that a trial is placed on."""

import asyncio
import contextlib
import mmap
import pickle
import socket
from typing import Any

import ray
from ray.exceptions import RayActorError, RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from waypost._cluster.provider import Provider
from waypost._cluster.ray_agent import BATCH_BYTES, WaypostAgent
from waypost._cluster.ray_groups import Groups, Seats, Shape
from waypost.tune import _checks
from waypost.tune.executors import RayExecutor

_NODE_POLL_SECONDS = 1


class RayProvider(Provider):
    places = True

    def __init__(self, executor: RayExecutor) -> None:
        if not ray.is_initialized():
            ray.init(executor.address)
        super().__init__()
        self._patience_s = _checks.seconds("wait_for_nodes_s", executor.wait_for_nodes_s)
        self._groups = Groups(self._spawn, self._on_placed)
        self._nodes: dict[str, dict[str, Any]] = {}
        self._actors: dict[str, Any] = {}
        self._stored_payload: Any = None

    async def _open(self) -> None:
        self._say("terms", patience_s=self._patience_s)
        while True:
            self._note_nodes(await asyncio.to_thread(ray.nodes))
            await asyncio.sleep(_NODE_POLL_SECONDS)

    def _note_nodes(self, table: list[dict[str, Any]]) -> None:
        alive = {node["NodeID"]: node for node in table if node["Alive"]}
        for node in self._nodes.keys() - alive.keys():
            self._say("withdraw", node=node)
            self._groups.avoid(node)
        for node in alive.keys() - self._nodes.keys():
            amounts = alive[node]["Resources"]
            self._say("offer", node=node, resources={**amounts, "GPU": int(amounts.get("GPU", 0))})
        self._nodes = alive

    def _hear(self, op: str, message: dict[str, Any]) -> None:
        if op == "place":
            self._groups.ask(message["ticket"], Shape.of(message))
        elif op == "release":
            self._groups.release(message["ticket"])
        elif op == "want":
            self._groups.signal(Shape.of(message), message["trials"])
        elif op == "lost":
            self._groups.avoid(message["node"])
            if actor := self._actors.pop(message["node"], None):
                ray.kill(actor)

    def _on_placed(self, ticket: int, seats: Seats) -> None:
        nodes = {seat["node"] for seat in seats}
        if nodes - self._nodes.keys():
            self._note_nodes(ray.nodes())
        for node in (nodes & self._nodes.keys()) - self._actors.keys():
            self._start_agent(node)
        self._say("placed", ticket=ticket, seats=seats)

    def _start_agent(self, node: str) -> None:
        if self._stored_payload is None:
            memory = mmap.mmap(self._payload.fileno(), 0, prot=mmap.PROT_READ)
            self._stored_payload = ray.put(pickle.PickleBuffer(memory))
        here = NodeAffinitySchedulingStrategy(node, soft=False)
        actor = ray.remote(WaypostAgent).options(num_cpus=0, scheduling_strategy=here).remote()
        self._actors[node] = actor
        ours, engines = socket.socketpair()
        host, address = (self._nodes[node][f"NodeManager{key}"] for key in ("Hostname", "Address"))
        self._say(
            "agent", node=node, host=host, address=address, gpus=[], descriptor=engines.detach()
        )
        self._spawn(self._carry(actor, host, ours))

    async def _carry(self, actor: Any, host: str, engine: socket.socket) -> None:
        reader, writer = await asyncio.open_connection(sock=engine, limit=BATCH_BYTES)

        async def downwards() -> None:
            with contextlib.suppress(RayError, ConnectionError):
                while data := await reader.read(BATCH_BYTES):
                    await actor.send.remote(data)

        with contextlib.closing(writer), contextlib.suppress(RayError, ConnectionError):
            await self._await_start(actor, host)
            self._spawn(downwards())
            while data := await actor.receive.remote():
                writer.write(data)
                await writer.drain()

    async def _await_start(self, actor: Any, host: str) -> None:
        try:
            await actor.start.remote(self._setup, self._stored_payload)
        except (RayTaskError, RayActorError) as error:
            if isinstance(error, RayTaskError) or error.actor_init_failed:
                advice = "Every node needs Waypost, in the Python that Ray runs."
                self._say("fail", text=f"No agent starts on {host}. {advice}\n{error}")
            raise

    async def _give_back(self) -> None:
        if ray.is_initialized():
            self._groups.remove_all()
            for actor in self._actors.values():
                ray.kill(actor)
