"""The placement groups of a search."""

import asyncio
from collections import Counter
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

Placement = list[dict[str, Any]]  # A "node" and its "gpus" for each rank.

# A trial that starts at once takes over the last one's group, which spares a round trip to Ray.
_LINGER_SECONDS = 0.05


class Shape(NamedTuple):
    bundle: tuple[tuple[str, float], ...]
    ranks: int

    @classmethod
    def of(cls, message: dict[str, Any]) -> "Shape":
        return cls(tuple(message["resources"].items()), message["ranks"])


@dataclass(eq=False)
class _Group:
    shape: Shape
    handle: Any
    seats: Placement | None = None  # None until the group is ready.
    is_stale: bool = False  # Whether one of its nodes has failed.
    pending: "asyncio.Task[None] | asyncio.TimerHandle | None" = None  # Its readying or removal.

    def cancel_pending(self) -> None:
        if self.pending:
            self.pending.cancel()
        self.pending = None


class PlacementGroups:
    """Keeps a group for each running trial, and unready ones that show the autoscaler demand."""

    def __init__(
        self,
        spawn: Callable[[Coroutine[Any, Any, None]], "asyncio.Task[None]"],
        on_placed: Callable[[int, Placement], None],
    ) -> None:
        self._spawn = spawn
        self._on_placed = on_placed
        self._requested: dict[int, Shape] = {}  # By ticket.
        self._held: dict[int, _Group] = {}  # By ticket.
        self._idle: list[_Group] = []
        self._unready: list[_Group] = []
        self._demand: Counter[Shape] = Counter()

    def request(self, ticket: int, shape: Shape) -> None:
        if not self._assign_idle(ticket, shape):
            self._requested[ticket] = shape
            self._reconcile()

    def release(self, ticket: int) -> None:
        if group := self._held.pop(ticket, None):
            self._make_idle(group)
        if self._requested:
            self._requested.pop(ticket, None)
            self._reconcile()

    def set_demand(self, shape: Shape, trials: int) -> None:
        self._demand = Counter({shape: trials})
        self._reconcile()

    def avoid(self, node: str) -> None:
        for group in [*self._held.values(), *self._idle]:
            group.is_stale |= any(seat["node"] == node for seat in group.seats or ())
            if group.is_stale and group in self._idle:
                self._remove(group)

    def remove_all(self) -> None:
        for group in [*self._held.values(), *self._idle, *self._unready]:
            self._remove(group)

    def _assign_idle(self, ticket: int, shape: Shape) -> bool:
        group = next((each for each in self._idle if each.shape == shape), None)
        if group:
            self._idle.remove(group)
            group.cancel_pending()
            self._held[ticket] = group
            self._on_placed(ticket, group.seats or [])
        return group is not None

    def _reconcile(self) -> None:
        for ticket, shape in list(self._requested.items()) if self._idle else ():
            if self._assign_idle(ticket, shape):
                del self._requested[ticket]
        needed = Counter(self._requested.values())
        # No idle or speculative group may hold or queue for the resources of a waiting trial.
        for group in list(self._idle) if needed else ():
            self._remove(group)
        if needed.keys() <= self._demand.keys():
            needed += self._demand
        for group in list(self._unready):
            needed[group.shape] -= 1
            if needed[group.shape] < 0:
                self._remove(group)
        for shape in needed.elements():
            handle = ray.util.placement_group([dict(shape.bundle)] * shape.ranks, "PACK")
            self._unready.append(group := _Group(shape, handle))
            group.pending = self._spawn(self._await_ready(group))

    async def _await_ready(self, group: _Group) -> None:
        try:
            await group.handle.ready()
            group.seats = await _placement_of(group)
        except RayError:
            await asyncio.sleep(1)  # A replacement is requested next, so avoid a busy loop.
        self._unready.remove(group)
        group.pending = None
        group.is_stale = not group.seats or not all(seat["node"] for seat in group.seats)
        self._make_idle(group)
        self._reconcile()

    def _make_idle(self, group: _Group) -> None:
        if group.is_stale:
            self._remove(group)
        else:
            self._idle.append(group)
            loop = asyncio.get_running_loop()
            group.pending = loop.call_later(_LINGER_SECONDS, self._remove, group)

    def _remove(self, group: _Group) -> None:
        group.cancel_pending()
        for groups in (self._idle, self._unready):
            if group in groups:
                groups.remove(group)
        ray.util.remove_placement_group(group.handle)


def _gpus_here() -> list[str]:
    return [str(each) for each in ray.get_gpu_ids()]


async def _placement_of(group: _Group) -> Placement:
    nodes = ray.util.placement_group_table(group.handle)["bundles_to_node_id"]
    ranks = range(group.shape.ranks)
    gpus: list[list[str]] = [[] for _ in ranks]
    if amount := dict(group.shape.bundle).get("GPU"):
        # Only a task inside a bundle is told which devices it has.
        probe = ray.remote(num_cpus=0, num_gpus=amount, max_retries=0)(_gpus_here)
        inside = (PlacementGroupSchedulingStrategy(group.handle, rank) for rank in ranks)
        gpus = await asyncio.gather(
            *(probe.options(scheduling_strategy=each).remote() for each in inside)
        )
    return [{"node": nodes[rank], "gpus": gpus[rank]} for rank in ranks]
