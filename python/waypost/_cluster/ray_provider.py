"""The provider for Ray. It offers Ray's nodes, and starts an agent on each that gets a trial."""

import asyncio
import mmap
import pickle
import socket
from typing import TYPE_CHECKING, Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from waypost._cluster.provider import Provider
from waypost._cluster.ray_agent import WaypostAgent
from waypost._cluster.ray_groups import PlacementGroups, Placements, Shape
from waypost._cluster.ray_stream import Stream
from waypost._util import checks

if TYPE_CHECKING:
    from waypost._cluster.executors import RayExecutor

_NODE_POLL_SECONDS = 1
# An idle agent is ended after this long, since it keeps the autoscaler from removing its node.
_IDLE_SECONDS = 30
_OVER_HALF = 0.5001  # Ray counts in ten-thousandths.
_Agent = ray.remote(num_cpus=0, max_concurrency=2, enable_task_events=False)(WaypostAgent)


class RayProvider(Provider):
    places_trials = True

    def __init__(self, executor: "RayExecutor") -> None:
        if not ray.is_initialized():
            ray.init(executor.address)
        super().__init__(shared_storage=executor.shared_storage)
        self._wait_for_nodes_s = checks.seconds("wait_for_nodes_s", executor.wait_for_nodes_s)
        self._groups = PlacementGroups(self._spawn, self._on_placed)
        self._nodes: dict[str, dict[str, Any]] = {}
        self._actors: dict[str, Any] = {}
        self._stored_payload: Any = None
        self._has_raised_share = False

    async def _open(self) -> None:
        self._send("limits", wait_for_nodes_s=self._wait_for_nodes_s, idle_s=_IDLE_SECONDS)
        while True:
            self._note_nodes(await asyncio.to_thread(ray.nodes))
            for reservation in self._groups.without_room():
                self._send("no_room", reservation=reservation)
            await asyncio.sleep(_NODE_POLL_SECONDS)

    def _note_nodes(self, table: list[dict[str, Any]]) -> None:
        alive = {node["NodeID"]: node for node in table if node["Alive"]}
        for node in self._nodes.keys() - alive.keys():
            self._send("withdraw", node=node)
            self._groups.avoid(node)
        for node in alive.keys() - self._nodes.keys():
            amounts = alive[node]["Resources"]
            self._send("offer", node=node, resources={**amounts, "GPU": int(amounts.get("GPU", 0))})
        self._nodes = alive

    def _on_message(self, op: str, message: dict[str, Any]) -> None:
        if op == "place":
            self._groups.request(message["reservation"], self._shape_of(message))
        elif op == "release":
            self._groups.release(message["reservation"])
        elif op == "demand":
            self._groups.set_demand(self._shape_of(message), message["trials"])
        elif op == "lost":
            self._groups.avoid(message["node"])
            if actor := self._actors.pop(message["node"], None):
                ray.kill(actor)

    def _shape_of(self, message: dict[str, Any]) -> Shape:
        """Ray packs fractions onto one GPU, and NCCL refuses two ranks of a trial there."""
        bundle, ranks = message["resources"], message["ranks"]
        gpus = sum(node["Resources"].get("GPU", 0) for node in self._nodes.values())
        if ranks > 1 and bundle.get("GPU", 1) < _OVER_HALF and not 0 < gpus < ranks:
            if not self._has_raised_share:
                self._has_raised_share = True
                checks.ignored(
                    "gpu",
                    f"On Ray, each rank reserves just over half a GPU and not {bundle['GPU']:g}, "
                    "so that a trial's ranks get different GPUs. Fewer trials then run at once.",
                )
            bundle = {**bundle, "GPU": _OVER_HALF}
        return Shape(tuple(bundle.items()), ranks)

    def _on_placed(self, reservation: int, placements: Placements) -> None:
        nodes = {placement["node"] for placement in placements}
        if nodes - self._nodes.keys():
            self._note_nodes(ray.nodes())
        for node in (nodes & self._nodes.keys()) - self._actors.keys():
            self._start_agent(node)
        self._send("placed", reservation=reservation, placements=placements)

    def _start_agent(self, node: str) -> None:
        if self._stored_payload is None:
            memory = mmap.mmap(self._payload.fileno(), 0, prot=mmap.PROT_READ)
            self._stored_payload = ray.put(pickle.PickleBuffer(memory))
        here = NodeAffinitySchedulingStrategy(node, soft=False)
        actor = _Agent.options(scheduling_strategy=here).remote()
        self._actors[node] = actor
        relay_socket, engine_socket = socket.socketpair()
        host, address = (self._nodes[node][f"NodeManager{key}"] for key in ("Hostname", "Address"))
        self._send(
            "agent",
            node=node,
            host=host,
            address=address,
            gpus=[],
            descriptor=engine_socket.detach(),
        )
        self._spawn(self._run_agent(actor, host, address, relay_socket))

    async def _run_agent(self, actor: Any, host: str, address: str, engine: socket.socket) -> None:
        try:
            await actor.start.remote(self._setup, self._stored_payload, address)
        except RayError as error:
            if isinstance(error, RayTaskError) or getattr(error, "actor_init_failed", False):
                advice = "Every node needs Waypost installed, and access to the storage."
                self._send("fail", text=f"Could not start an agent on {host}. {advice}\n{error}")
            engine.close()
        else:
            await Stream(actor).relay(engine)

    async def _release(self) -> None:
        self._stored_payload = None
        if ray.is_initialized():
            await self._groups.remove_all()
            for actor in self._actors.values():
                ray.kill(actor)
