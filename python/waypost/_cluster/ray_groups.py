"""The placement groups of a search."""

import asyncio
import time
from collections import Counter
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError
from ray.util.scheduling_strategies import PlacementGroupSchedulingStrategy

Placements = list[dict[str, Any]]  # Each rank's "node" and "gpus".

# A released group is kept this long, so that the next trial can reuse it without a call to Ray.
_LINGER_SECONDS = 0.05
# Ray loses a bundle's resources for good if its group is removed while a node is reserving them.
# That follows at once on a group's creation or on another's removal, so a group that is not ready
# is removed only when neither has happened for this long.
_SETTLE_SECONDS = 0.25


class Shape(NamedTuple):
    bundle: tuple[tuple[str, float], ...]
    ranks: int


@dataclass(eq=False)
class _Group:
    shape: Shape
    handle: Any
    placements: Placements | None = None  # It is None until the group is ready.
    is_stale: bool = False  # Whether one of its nodes has failed.
    # The task that waits for the group to be ready, or the timer that removes it once it is idle.
    pending: "asyncio.Task[None] | asyncio.TimerHandle | None" = None

    def cancel_pending(self) -> None:
        if self.pending:
            self.pending.cancel()
        self.pending = None


class PlacementGroups:
    """Keeps a placement group for each running trial.

    It also requests groups for the trials that cannot start yet, so that the autoscaler sees their
    demand.
    """

    def __init__(
        self,
        spawn: Callable[[Coroutine[Any, Any, None]], "asyncio.Task[None]"],
        on_placed: Callable[[int, Placements], None],
    ) -> None:
        self._spawn = spawn
        self._on_placed = on_placed
        self._requested: dict[int, Shape] = {}  # The key is the reservation id.
        self._held: dict[int, _Group] = {}  # The key is the reservation id.
        self._idle: list[_Group] = []
        self._unready: list[_Group] = []
        self._demand: Counter[Shape] = Counter()
        self._settled_at = 0.0
        self._retry: asyncio.TimerHandle | None = None

    def request(self, reservation: int, shape: Shape) -> None:
        if not self._assign_idle(reservation, shape):
            self._requested[reservation] = shape
            self._reconcile()

    def release(self, reservation: int) -> None:
        if group := self._held.pop(reservation, None):
            self._make_idle(group)
        if self._requested:
            self._requested.pop(reservation, None)
            self._reconcile()

    def set_demand(self, shape: Shape, trials: int) -> None:
        self._demand = Counter({shape: trials})
        self._reconcile()

    def without_room(self) -> list[int]:
        """Return the requests for which Ray has not set resources aside.

        The others may still wait for a worker on each node, which a runtime_env can delay.
        """
        wanted = set(self._requested.values())
        created = Counter(
            group.shape
            for group in self._unready
            if group.shape in wanted
            and ray.util.placement_group_table(group.handle)["state"] == "CREATED"
        )
        reservations = []
        for reservation, shape in self._requested.items():
            created[shape] -= 1
            if created[shape] < 0:
                reservations.append(reservation)
        return reservations

    def avoid(self, node: str) -> None:
        for group in [*self._held.values(), *self._idle]:
            group.is_stale |= any(placement["node"] == node for placement in group.placements or ())
            if group.is_stale and group in self._idle:
                self._remove(group)

    async def remove_all(self) -> None:
        self._requested.clear()
        self._demand.clear()
        for group in self._idle:
            group.cancel_pending()
        if self._unready:
            await asyncio.sleep(self._settled_at - time.monotonic())
        for group in [*self._unready, *self._held.values(), *self._idle]:
            self._remove(group)

    def _assign_idle(self, reservation: int, shape: Shape) -> bool:
        group = next((each for each in self._idle if each.shape == shape), None)
        if group:
            self._idle.remove(group)
            group.cancel_pending()
            self._held[reservation] = group
            self._on_placed(reservation, group.placements or [])
        return group is not None

    def _reconcile(self) -> None:
        for reservation, shape in list(self._requested.items()) if self._idle else ():
            if self._assign_idle(reservation, shape):
                del self._requested[reservation]
        needed = Counter(self._requested.values())
        # No idle or speculative group may hold or queue for the resources of a waiting trial.
        if needed.keys() <= self._demand.keys():
            needed += self._demand
        surplus = []
        for group in self._unready:
            needed[group.shape] -= 1
            if needed[group.shape] < 0:
                surplus.append(group)
        self._remove_unready(surplus)
        for group in list(self._idle) if self._requested else ():
            self._remove(group)
        for shape in needed.elements():
            self._settled_at = time.monotonic() + _SETTLE_SECONDS
            handle = ray.util.placement_group([dict(shape.bundle)] * shape.ranks, "PACK")
            self._unready.append(group := _Group(shape, handle))
            group.pending = self._spawn(self._await_ready(group))

    def _remove_unready(self, groups: list[_Group]) -> None:
        if self._retry:
            self._retry.cancel()
        wait = self._settled_at - time.monotonic()
        if groups and wait > 0:
            self._retry = asyncio.get_running_loop().call_later(wait, self._reconcile)
            return
        for group in groups:
            self._remove(group)

    async def _await_ready(self, group: _Group) -> None:
        try:
            await group.handle.ready()
            group.placements = await _placements_of(group)
        except RayError:
            await asyncio.sleep(1)  # A replacement is requested next, so avoid a busy loop.
        self._unready.remove(group)
        group.pending = None
        group.is_stale = not group.placements or not all(
            placement["node"] for placement in group.placements
        )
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
        if group not in self._unready:
            self._settled_at = time.monotonic() + _SETTLE_SECONDS
        for groups in (self._idle, self._unready):
            if group in groups:
                groups.remove(group)
        ray.util.remove_placement_group(group.handle)


def _gpus_here() -> list[str]:
    return [str(each) for each in ray.get_gpu_ids()]


async def _placements_of(group: _Group) -> Placements:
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
