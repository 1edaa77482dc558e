"""The result of one trial."""

from __future__ import annotations

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from waypost import _core
from waypost._buckets import shown_path, stored_path
from waypost._checkpoint import Checkpoint
from waypost._policies.trial import _experiment_tag
from waypost._space.codec import bind_config, unbound
from waypost._space.fields import field_columns
from waypost._util.errors import UsageError, WaypostError
from waypost._util.metric_values import flatten
from waypost._util.paths import local_filesystem
from waypost._util.trial_error import rebuild_exception

if TYPE_CHECKING:
    from pathlib import Path


@dataclass(eq=False)
class Result:
    """One trial's last metrics, checkpoints and error.

    `checkpoint` is the latest, which need not be the best.
    `best_checkpoints` holds (checkpoint, metrics) pairs, from worst to best.
    `stop_reason` is None until the trial ends. It is then "completed", "stop_condition" or "error",
    or what stopped it early: "scheduler", "searcher", "budget", "diverged", "search_ended",
    "user" or "repair".
    """

    metrics: dict[str, Any]
    checkpoint: Checkpoint | None
    error: Exception | None
    path: str
    best_checkpoints: list[tuple[Checkpoint, dict[str, Any]]] = field(repr=False)
    _history: Callable[[], list[dict[str, Any]]] = field(repr=False)
    stop_reason: str | None = None
    # The places in `best_checkpoints` of those that break a constraint.
    _infeasible: frozenset[int] = field(default=frozenset(), repr=False)

    @property
    def config(self) -> dict[str, Any]:
        """The config that it last trained with."""
        config: dict[str, Any] = self.metrics["config"]
        return config

    @property
    def filesystem(self) -> Any:
        """pyarrow's local filesystem, where `path` is."""
        return local_filesystem()

    @property
    def log_dir(self) -> Path:
        """`path` as a `pathlib.Path`."""
        from pathlib import Path

        return Path(self.path)

    @functools.cached_property
    def metrics_dataframe(self) -> Any:
        """A pandas DataFrame with a row for each iteration."""
        return data_frame(self._history())

    def get_best_checkpoint(self, metric: str, mode: str) -> Checkpoint:
        """The best of `best_checkpoints` by another measure, within the constraints if any is."""
        if not self.best_checkpoints:
            raise WaypostError(f"The trial in {self.path} has no checkpoint.")
        rows = [{**metrics, "config": None} for _, metrics in self.best_checkpoints]
        feasible = [{} if place in self._infeasible else row for place, row in enumerate(rows)]
        index = _core.best_of(feasible, metric, mode)
        if index is None:
            index = _core.best_of(rows, metric, mode)
        if index is None:
            hint = _core.did_you_mean(metric, list(flatten(rows[-1])))
            raise WaypostError(f"No checkpoint in {self.path} has a value for '{metric}'.{hint}")
        return self.best_checkpoints[index][0]

    @classmethod
    def from_path(cls, path: str | os.PathLike[str], storage_filesystem: Any = None) -> Result:
        """Read the trial whose directory this is, without the training code."""
        path = stored_path(path, storage_filesystem)
        experiment = os.path.dirname(os.path.dirname(path))
        if _core.holds_experiment(experiment):
            results = _core.Results.read(experiment)
            for index, (_, directory) in enumerate(results.directories()):
                if _core.trial_path(experiment, directory) == path:
                    return build_result(results, experiment, index, None)
        raise UsageError(f"{path} is not a trial's directory, <storage_path>/<name>/trials/<id>.")

    def _repr_html_(self) -> str:
        from waypost._display.cards import result_card

        checkpoint = shown_path(self.checkpoint.path) if self.checkpoint else None
        return result_card(self.metrics, shown_path(self.path), checkpoint, self.error)

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_history": functools.partial(list, self._history())}


def build_result(results: _core.Results, experiment: str, index: int, space: Any) -> Result:
    summary = results.summary(index)
    path = _core.trial_path(experiment, summary["directory"])

    def bound(stored_config: Any) -> Any:
        try:
            return bind_config(stored_config, space)
        except UsageError:
            return unbound(stored_config)  # The trial's own error says why binding fails.

    def with_config(row: dict[str, Any]) -> dict[str, Any]:
        return {**row, "config": bound(row["config"]) if "config" in row else config}

    config = bound(results.config(index))
    last = results.history(index, max(results.rows(index) - 1, 0))
    checkpoints = results.checkpoints(index)

    def stored(trial_directory: str, name: str) -> Checkpoint:
        directory = os.path.join(_core.trial_path(experiment, trial_directory), name)
        return Checkpoint._from_store(directory, checkpoints["experiment"])

    failed = summary["status"] == "ERROR"
    without_reports = {"trial_id": summary["id"]}
    if summary["status"] == "TERMINATED":
        without_reports["done"] = True
    return Result(
        metrics={
            **summary["metrics"],  # With those of the constraints that only earlier reports had.
            **(last[-1] if last else without_reports),
            "config": config,
            "experiment_tag": _experiment_tag(index, unbound(summary["parameters"])),
        },
        checkpoint=stored(*checkpoints["latest"]) if checkpoints["latest"] else None,
        error=rebuild_exception(summary["name"], summary["error"]) if failed else None,
        path=path,
        best_checkpoints=[
            (stored(summary["directory"], each["name"]), with_config(each["metrics"]))
            for each in checkpoints["best"]
        ],
        _history=lambda: [with_config(row) for row in results.history(index, 0)],
        stop_reason=summary["stop_reason"],
        _infeasible=frozenset(
            place for place, each in enumerate(checkpoints["best"]) if each["breaks_constraint"]
        ),
    )


def data_frame(rows: list[dict[str, Any]]) -> Any:
    try:
        import pandas
    except ImportError:
        raise WaypostError("Data frames need pandas. Run: pip install pandas") from None
    return pandas.DataFrame([flatten(row) | field_columns(row.get("config")) for row in rows])
