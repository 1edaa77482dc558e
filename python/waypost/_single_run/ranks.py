"""The processes of one torch.distributed job, as they agree on what a manager does."""

import threading
from collections.abc import Callable
from datetime import timedelta
from typing import Any, TypeVar, cast

from waypost import _core
from waypost._util import rank_info
from waypost._util.errors import WaypostError
from waypost._util.log import logger

_T = TypeVar("_T")

_QUIET_SECONDS = 15
# One rank may evaluate for hours. A rank that dies is noticed at once, by its closed connection.
_TIMEOUT = timedelta(days=7)


class Ranks:
    """Every rank must make the same calls, in the same order. Without a job it is one rank."""

    def __init__(self, group: Any = None) -> None:
        self._distributed = distributed = rank_info.distributed()
        self._group = group
        self.rank: int = distributed.get_rank() if distributed else 0
        self.count: int = distributed.get_world_size() if distributed else 1

    @classmethod
    def with_own_group(cls) -> "Ranks":
        """Messages go between the hosts, so they neither wait for a GPU nor meet the job's own."""
        if (ranks := cls()).count == 1:
            return ranks
        message = (
            "Waiting for the other ranks. Every rank must call the CheckpointManager's track and "
            "steps, not only rank 0."
        )
        notice = threading.Timer(_QUIET_SECONDS, logger.warning, [message])
        notice.daemon = True
        notice.start()
        try:
            return cls(ranks._distributed.new_group(backend="gloo", timeout=_TIMEOUT))
        finally:
            notice.cancel()

    @property
    def is_first(self) -> bool:
        return self.rank == 0

    @property
    def are_connected(self) -> bool:
        return self.count == 1 or rank_info.distributed() is not None

    def gather(self, value: _T) -> list[_T]:
        values = [value] * self.count
        if self.count > 1:
            self._distributed.all_gather_object(values, value, group=self._group)
        return values

    def largest(self, *numbers: int) -> list[int]:
        """The largest of each number over the ranks."""
        if self.count == 1:
            return list(numbers)
        import torch

        tensor = torch.tensor(numbers, dtype=torch.int32, device="cpu")
        self._distributed.all_reduce(tensor, self._distributed.ReduceOp.MAX, group=self._group)
        return tensor.tolist()

    def from_first(self, call: Callable[[], _T]) -> _T:
        """Have rank 0 make the call. Every rank returns its result, or raises its error."""
        if self.count == 1:
            return call()
        outcome: list[_T | WaypostError | None] = [None]
        if self.is_first:
            try:
                outcome = [call()]
            except WaypostError as error:
                outcome = [error]
        self._distributed.broadcast_object_list(outcome, group=self._group)
        if isinstance(outcome[0], WaypostError):
            raise outcome[0]
        return cast(_T, outcome[0])

    def save_together(
        self, engine: _core.Manager, source: _core.Source, label: _core.Label
    ) -> _core.CommitHandle:
        """Save one checkpoint from every rank's source. The ranks then meet through files."""
        rendezvous = self.from_first(engine.open_rendezvous)
        return engine.save_together(source, label, rendezvous, self.rank, self.count)
