"""`ExperimentAnalysis`, the results in the form that `tune.run` returns."""

from __future__ import annotations

import functools
import os
from collections.abc import Sequence
from typing import Any

from waypost import _core
from waypost._buckets import stored_path
from waypost._checkpoint import Checkpoint
from waypost._policies.trial import Trial
from waypost._results.importances import Importances
from waypost._results.result import data_frame
from waypost._results.result_grid import ResultGrid
from waypost._space.codec import unbound
from waypost._util import checks
from waypost._util.errors import UsageError, WaypostError
from waypost._util.paths import PathLike
from waypost._util.user_warnings import warn_of_input


class _CheckpointAsPath(Checkpoint):
    """Ray 1.x's analysis gave paths, which scripts join and open.

    Other checkpoints are no paths, or one that is put among the metrics would pass as text.
    """

    def __fspath__(self) -> str:
        return self.path


class ExperimentAnalysis:
    """An experiment's results by trial. The `best_` properties go by its metric and mode."""

    def __init__(
        self,
        experiment_checkpoint_path: PathLike,
        *,
        storage_filesystem: Any = None,
        trials: list[Trial] | None = None,
        default_metric: str | None = None,
        default_mode: str | None = None,
    ) -> None:
        checks.one_of("default_mode", default_mode, "min", "max", None)
        path = stored_path(experiment_checkpoint_path, storage_filesystem)
        path = os.path.dirname(path) if os.path.isfile(path) else path
        self._grid = ResultGrid(_core.Results.read(path), path, None)
        if default_metric and not default_mode and self.default_mode:
            default_mode = self._grid._objective(default_metric, None)[1]
        self.default_mode = default_mode or self.default_mode
        self.default_metric = default_metric or self.default_metric or (default_mode and "_metric")
        if trials is not None and [each.trial_id for each in trials] != list(self.results):
            message = "trials= has no effect: all are read from the experiment. Filter .trials."
            warn_of_input("ignored", message, "trials")

    @classmethod
    def _of(cls, grid: ResultGrid) -> ExperimentAnalysis:
        analysis = cls.__new__(cls)
        analysis._grid = grid
        return analysis

    @property
    def default_metric(self) -> str | None:
        """The metric where none is given."""
        return self._grid._default_metric

    @default_metric.setter
    def default_metric(self, metric: str | None) -> None:
        self._grid._default_metric = metric

    @property
    def default_mode(self) -> str | None:
        """The mode where none is given."""
        return self._grid._default_mode

    @default_mode.setter
    def default_mode(self, mode: str | None) -> None:
        self._grid._default_mode = mode

    @property
    def experiment_path(self) -> str:
        """`<storage_path>/<name>`."""
        return self._grid.experiment_path

    @functools.cached_property
    def trials(self) -> list[Trial]:
        """Every trial, in the order of creation."""
        name = self._grid._results.settings()["trainable"]
        return [self._build_trial(index, name) for index in range(len(self._grid))]

    @property
    def best_trial(self) -> Trial:
        """The trial with the best last value. It raises if there is none."""
        if (best := self.get_best_trial()) is None:
            raise WaypostError(self._grid._why_no_best(self._grid._objective(None, None)[0]))
        return best

    @property
    def best_config(self) -> dict[str, Any]:
        """The best trial's config."""
        return self.best_trial.config

    @property
    def best_checkpoint(self) -> Checkpoint | None:
        """The best trial's best checkpoint."""
        return self.get_best_checkpoint(self.best_trial)

    @property
    def best_logdir(self) -> str:
        """The best trial's directory."""
        return self.best_trial.path

    @property
    def best_result(self) -> dict[str, Any]:
        """The best trial's last result."""
        return self.best_trial.last_result

    @property
    def best_result_df(self) -> Any:
        """`best_result` as a pandas DataFrame."""
        return data_frame([self.best_result]).set_index("trial_id")

    @property
    def best_dataframe(self) -> Any:
        """The best trial's history as a pandas DataFrame."""
        return self._grid[self.best_trial._index].metrics_dataframe

    @property
    def results(self) -> dict[str, dict[str, Any]]:
        """Each trial's last result, by its id."""
        return {trial.trial_id: trial.last_result for trial in self.trials}

    @property
    def results_df(self) -> Any:
        """`results` as a pandas DataFrame."""
        frame = data_frame(list(self.results.values()))
        return frame.set_index("trial_id") if self.trials else frame

    @property
    def trial_dataframes(self) -> dict[str, Any]:
        """Each trial's history as a pandas DataFrame, by its id."""
        return {trial.trial_id: self._grid[trial._index].metrics_dataframe for trial in self.trials}

    def dataframe(self, metric: str | None = None, mode: str | None = None) -> Any:
        """A row for each trial: its last, or with a `mode` its best."""
        return self._grid.get_dataframe(metric, mode)

    def get_all_configs(self, prefix: bool = False) -> dict[str, dict[str, Any]]:
        """Each trial's config, by its id. With `prefix`, each is under the key "config"."""
        return {
            trial.trial_id: {"config": trial.config} if prefix else trial.config
            for trial in self.trials
        }

    def get_best_trial(
        self,
        metric: str | None = None,
        mode: str | None = None,
        scope: str = "last",
        filter_nan_and_inf: bool = True,
    ) -> Trial | None:
        """As `ResultGrid.get_best_result`, but None if no trial has a usable value."""
        index = self._grid._best_index(metric, mode, scope, filter_nan_and_inf)
        return None if index is None else self.trials[index]

    def pareto_front(
        self, metric: Sequence[str] | None = None, mode: Sequence[str] | None = None
    ) -> list[Trial]:
        """The trials of `ResultGrid.pareto_front`."""
        return [self.trials[index] for index in self._grid._front(metric, mode)]

    def importances(self, metric: str | None = None, mode: str | None = None) -> Importances:
        """As `ResultGrid.importances`."""
        return self._grid.importances(metric, mode)

    def get_best_config(
        self, metric: str | None = None, mode: str | None = None, scope: str = "last"
    ) -> dict[str, Any] | None:
        """The config of `get_best_trial`."""
        best = self.get_best_trial(metric, mode, scope)
        return best.config if best else None

    def get_best_logdir(
        self, metric: str | None = None, mode: str | None = None, scope: str = "last"
    ) -> str | None:
        """The directory of `get_best_trial`."""
        best = self.get_best_trial(metric, mode, scope)
        return best.path if best else None

    def get_best_checkpoint(
        self, trial: Trial | PathLike, metric: str | None = None, mode: str | None = None
    ) -> Checkpoint | None:
        """The best of the checkpoints that the trial has kept. NaN never wins."""
        trial = self._trial_of(trial)
        objective = self._grid._objective(
            metric or self.default_metric or "training_iteration", mode
        )
        stored = self._grid._results.checkpoints(trial._index)
        rows: list[dict[str, Any]] = [
            {} if each["breaks_constraint"] else each["metrics"] for each in stored["all"]
        ]
        index = _core.best_of(rows, *objective)
        if index is None:
            if stored["all"]:
                hint = _core.did_you_mean(objective[0], list(stored["all"][-1]["metrics"]))
                within = " within the constraints" * ({} in rows)
                message = f"No checkpoint of the trial has a finite {objective[0]!r}{within}.{hint}"
                warn_of_input("unreported", message, objective[0])
            return None
        path = os.path.join(trial.path, stored["all"][index]["name"])
        return _CheckpointAsPath._from_store(path, stored["experiment"])

    def get_last_checkpoint(
        self,
        trial: Trial | PathLike | None = None,
        metric: str = "training_iteration",
        mode: str = "max",
    ) -> Checkpoint | None:
        """The latest checkpoint of that trial, or else of the best by `metric` and `mode`."""
        if trial is None:
            trial = self.trials[0] if len(self.trials) == 1 else self.get_best_trial(metric, mode)
        latest = self._trial_of(trial).checkpoint if trial else None
        return _CheckpointAsPath._of(latest._contents) if latest else None

    def _trial_of(self, given: Trial | PathLike) -> Trial:
        if isinstance(given, Trial):
            return given
        path = os.path.realpath(given) if isinstance(given, str | os.PathLike) else None
        for trial in self.trials:
            if os.path.realpath(trial.path) == path:
                return trial
        raise UsageError(f"trial must be one of .trials, or its directory, not {given!r}.")

    def _build_trial(self, index: int, trainable_name: str) -> Trial:
        result, summary = self._grid[index], self._grid._results.summary(index)
        trial = Trial(
            index=index,
            trial_id=summary["id"],
            trainable_name=trainable_name,
            path=result.path,
            config=result.config,
            evaluated_params=unbound(summary["parameters"]),
            name=summary["name"],
        )
        trial.status = Trial.RUNNING if summary["status"] == "SAVING" else summary["status"]
        trial.last_result, trial.checkpoint = result.metrics, result.checkpoint
        trial.num_failures = summary["failures"]
        trial._error, trial._unread = result.error, result._history
        return trial
