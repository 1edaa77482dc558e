"""The trial that callbacks, policies and analyses are given."""

import functools
import math
import os
from array import array
from collections.abc import Callable, Iterable
from typing import Any

from waypost._checkpoint import Checkpoint
from waypost._util.metric_values import flatten
from waypost._worker.resources import PlacementGroupFactory


class Trial:
    """A trial as callbacks and policies see it. Changing it changes nothing about the search."""

    PENDING = "PENDING"
    RUNNING = "RUNNING"
    PAUSED = "PAUSED"
    TERMINATED = "TERMINATED"
    ERROR = "ERROR"

    def __init__(
        self,
        *,
        index: int,
        trial_id: str,
        trainable_name: str,
        path: str,
        config: dict[str, Any],
        evaluated_params: dict[str, Any],
        name: str | None = None,
    ) -> None:
        self.trial_id = trial_id
        self.trainable_name = trainable_name
        self.path = path
        self.config = config
        self.evaluated_params = evaluated_params
        self.status = self.PENDING
        self.last_result: dict[str, Any] = {"trial_id": trial_id}
        self.checkpoint: Checkpoint | None = None
        self.num_failures = 0
        self.placement_group_factory: PlacementGroupFactory | None = None
        self._index = index
        self._name = name or f"{trainable_name}_{trial_id}"
        self._error: Exception | None = None
        self._values: dict[str, array[float]] = {}
        self._unread: Callable[[], Iterable[dict[str, Any]]] = tuple

    @property
    def experiment_tag(self) -> str:
        """Its index and the values that vary, such as `3_lr=0.0100`."""
        return _experiment_tag(self._index, self.evaluated_params)

    @property
    def local_path(self) -> str:
        """The same as `path`."""
        return self.path

    @property
    def logdir(self) -> str:
        """The same as `path`."""
        return self.path

    @property
    def local_experiment_path(self) -> str:
        """The experiment's directory."""
        return os.path.dirname(os.path.dirname(self.path))

    @property
    def experiment_dir_name(self) -> str:
        """The last part of `local_experiment_path`."""
        return os.path.basename(self.local_experiment_path)

    @property
    def error_file(self) -> str | None:
        """The file with its traceback, if it has failed."""
        return os.path.join(self.path, "error.txt") if self._error else None

    @property
    def metric_analysis(self) -> dict[str, dict[str, float]]:
        """For each numeric key, its "max", "min", "avg", "last", "last-5-avg" and "last-10-avg"."""
        for result in self._unread():
            self._count(result)
        self._unread = tuple
        return {key: _statistics(values) for key, values in self._values.items()}

    def get_error(self) -> Exception | None:
        """Why it failed, if it did."""
        return self._error

    def has_checkpoint(self) -> bool:
        """Whether `checkpoint` is set."""
        return self.checkpoint is not None

    def is_finished(self) -> bool:
        """Whether it has ended, or failed for good."""
        return self.status in (self.TERMINATED, self.ERROR)

    def __repr__(self) -> str:
        return self._name

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_unread": functools.partial(list, self._unread())}

    def _count(self, result: dict[str, Any]) -> None:
        for key, value in flatten({**result, "config": None}).items():
            if type(value) is float or (isinstance(value, int) and value.bit_length() < 1000):
                self._values.setdefault(key, array("d")).append(value)


def _experiment_tag(index: int, parameters: dict[str, Any]) -> str:
    values = ",".join(
        f"{path.rpartition('/')[2]}={format(value, '.4f') if type(value) is float else value}"
        for path, value in parameters.items()
    )
    return f"{index}_{values}" if values else str(index)


def _statistics(values: "array[float]") -> dict[str, float]:
    ordered = [value for value in values if not math.isnan(value)] or [math.nan]
    means = {"avg": values, "last-5-avg": values[-5:], "last-10-avg": values[-10:]}
    return {
        "max": max(ordered),
        "min": min(ordered),
        "last": values[-1],
        **{name: sum(part) / len(part) for name, part in means.items()},
    }
