"""The results of a whole search."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, overload

import cloudpickle

from waypost import _core
from waypost._buckets import shown_path
from waypost._display import findings
from waypost._results.importances import Importances
from waypost._results.result import Result, build_result, data_frame
from waypost._util import goal
from waypost._util.directions import warn_if_backwards
from waypost._util.errors import UsageError, WaypostError
from waypost._util.metric_values import flatten
from waypost._util.paths import local_filesystem
from waypost._util.user_warnings import warn_of_input


class ResultGrid(Sequence[Result]):
    """A `Result` for each trial, in the order in which the trials were created."""

    def __init__(self, results: _core.Results, path: str, space: Any) -> None:
        self._results = results
        self._path = path
        self._space = space
        self._built: dict[int, Result] = {}
        self._named_failures: set[int] = set()
        settings = results.settings()
        metric, mode = results.objective() or (settings["metric"], settings["mode"])
        if isinstance(metric, list) or isinstance(mode, list):
            metric = mode = None
        self._default_mode: str | None = mode
        self._default_metric: str | None = metric or (mode and "_metric")

    def __len__(self) -> int:
        return len(self._results)

    @overload
    def __getitem__(self, index: int) -> Result: ...
    @overload
    def __getitem__(self, index: slice) -> list[Result]: ...
    def __getitem__(self, index: int | slice) -> Result | list[Result]:
        if isinstance(index, slice):
            return [self[i] for i in range(len(self))[index]]
        index = range(len(self))[index]
        if index not in self._built:
            self._built[index] = build_result(self._results, self._path, index, self._space)
        return self._built[index]

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy reads the experiment again.

        The pickle holds the space, for the configs' objects.
        """
        objective = {"_default_metric": self._default_metric, "_default_mode": self._default_mode}
        return _reopen, (self._path, cloudpickle.dumps(self._space)), objective

    def __repr__(self) -> str:
        return (
            f"ResultGrid({len(self)} trials, {self.num_errors} failed, in {self.experiment_path!r})"
        )

    def _repr_html_(self) -> str:
        from waypost._display.cards import grid_card

        objective = self._default_metric, self._default_mode
        return grid_card(self._results, self.experiment_path, *objective)

    @property
    def experiment_path(self) -> str:
        """`<storage_path>/<name>`."""
        return shown_path(self._path)

    @property
    def filesystem(self) -> Any:
        """pyarrow's local filesystem."""
        return local_filesystem()

    @property
    def errors(self) -> list[Exception]:
        """The error of each trial that has failed."""
        failed = (self[index].error for index in self._results.with_status("ERROR"))
        return [error for error in failed if error is not None]

    @property
    def num_errors(self) -> int:
        """How many trials have failed."""
        return len(self._results.with_status("ERROR"))

    @property
    def num_terminated(self) -> int:
        """How many trials have ended without an error."""
        return len(self._results.with_status("TERMINATED"))

    def get_best_result(
        self,
        metric: str | None = None,
        mode: str | None = None,
        scope: str = "last",
        filter_nan_and_inf: bool = True,
    ) -> Result:
        """The best trial within the constraints, by TuneConfig's metric and mode.

        `scope` is which of a trial's values counts: "last", "all" (its best), "avg",
        "last-5-avg" or "last-10-avg". A trial that failed can be the best, which draws a warning.
        Without a metric and a mode, a lone trial is the best. Without `filter_nan_and_inf`,
        infinities count, and NaN does if no trial has anything else.
        """
        index = self._best_index(metric, mode, scope, filter_nan_and_inf)
        if index is None:
            raise WaypostError(self._why_no_best(metric or self._default_metric or ""))
        return self[index]

    def pareto_front(
        self, metric: Sequence[str] | None = None, mode: Sequence[str] | None = None
    ) -> list[Result]:
        """The trials that no other beats on every objective, the best by the first one first.

        It goes by last values, and by default by the search's objectives. Trials that break a
        constraint or have failed are left out.
        """
        return [self[index] for index in self._front(metric, mode)]

    def importances(self, metric: str | None = None, mode: str | None = None) -> Importances:
        """How much each parameter matters to a metric's final value, by default the search's.

        The result is a dict that sums to 1, with a standard error for each parameter in `.errors`.
        `.explained` is the share of the variance that the parameters predict. If that is small, or
        there are few trials, it warns.
        """
        if metric and not mode:
            # The direction only says at which end the outliers are.
            mode = self._results.mode_of(metric) or _core.usual_mode(metric) or "min"
        found = self._results.importances(*self._objective(metric, mode))
        if found["problem"]:
            raise WaypostError(found["problem"])
        if found["doubt"]:
            warn_of_input(
                "importances", f"These importances deserve little trust. {found['doubt']}"
            )
        return Importances(found)

    def get_dataframe(
        self, filter_metric: str | None = None, filter_mode: str | None = None
    ) -> Any:
        """A pandas DataFrame with each trial's last row, or its best by the filter."""
        objective = self._objective(filter_metric, filter_mode) if filter_mode else None
        if filter_metric and not filter_mode:
            message = f"The rows are the last, not the best by {filter_metric!r}."
            warn_of_input("ignored", f"{message} For those, also give a mode.", "metric")
        rows, has_score = [], False
        for result in self:
            row = result.metrics
            if objective:
                history = result._history()
                best = _core.best_of(history, *objective)
                row = row if best is None else history[best]
                has_score = has_score or best is not None
            rows.append({**row, "logdir": row["trial_id"]})
            rows[-1].pop("experiment_tag", None)
        if objective and rows and not has_score:
            message = f"The rows are the last. {self._why_no_best(objective[0])}"
            warn_of_input("unreported", message, objective[0])
        return data_frame(rows)

    def plot(
        self,
        kind: str,
        *,
        metric: str | Sequence[str] | None = None,
        params: str | Sequence[str] | None = None,
    ) -> Any:
        """A chart of the search as a Plotly figure, which needs `pip install plotly`.

        `kind` is "history", "curves", "slices", "contour", "parallel", "importances" or "pareto".
        `metric` is by default the objectives, and `params` those that differ between the trials.
        """
        from waypost._charts.figure import plot

        return plot(self._results, kind, metric, params)

    def _best_index(
        self, metric: str | None, mode: str | None, scope: str, skips_infinite: bool
    ) -> int | None:
        # "_metric" is only a guess at what a search without a metric reports.
        is_ranked = (metric or self._default_metric not in (None, "_metric")) and (
            mode or self._default_mode
        )
        if findings.why_none_is_feasible(self._results):
            return None
        if len(self) == 1 and not is_ranked:
            return 0
        objective = self._objective(metric, mode)
        index = self._results.best_trial(*objective, scope, skip_infinite=bool(skips_infinite))
        if index is None and not skips_infinite:
            values = (flatten(result.metrics).get(objective[0]) for result in self)
            index = next((i for i, value in enumerate(values) if value != value), None)
        if index is None and len(self) == 1:
            message = f"The only trial is returned as the best. {self._why_no_best(objective[0])}"
            warn_of_input("unreported", message, objective[0])
            return 0
        if index is not None and index not in self._named_failures:
            self._warn_if_failed(index)
        return index

    def _warn_if_failed(self, index: int) -> None:
        trial = self._results.summary(index)
        if trial["status"] == "ERROR":
            self._named_failures.add(index)
            warn_of_input(
                "failed",
                f"The best trial, {trial['id']}, failed after iteration {trial['iteration']} with "
                f"{trial['error']['type']!r}, so it is not fully trained. To finish it, fix the "
                "cause and pass resume_errored=True to Tuner.restore.",
            )

    def _first_new_error(self) -> Exception | None:
        """The first error of this run. Failures of earlier runs do not count."""
        errors = (self[index].error for index in self._results.recent_endings())
        return next((error for error in errors if error is not None), None)

    def _objective(self, metric: str | None, mode: str | None) -> tuple[str, str]:
        if metric and not mode and metric != self._default_metric:
            mode = self._results.mode_of(metric)
            if not mode and self._default_mode:
                warn_if_backwards(metric, self._default_mode, what="result", argument="mode")
        metric, mode = metric or self._default_metric, mode or self._default_mode
        if not metric and (names := [name for name, _ in self._results.objectives()]):
            raise UsageError(
                f"The search has several objectives, {names}. Pass one as metric=, or use "
                "pareto_front() for the trials that trade them off best."
            )
        if not metric or not mode:
            missing = "mode" if metric else "metric"
            raise UsageError(f"No {missing} is set. Pass {missing}= here or to TuneConfig.")
        return metric, mode

    def _objectives(self, metric: Any, mode: Any) -> list[tuple[str, str]]:
        metric, mode = goal.checked_objectives(metric, mode)
        names = goal.listed(metric) or [name for name, _ in self._results.objectives()]
        modes = goal.listed(mode) or [self._results.mode_of(name) or "" for name in names]
        if not names or not all(modes) or len(names) != len(modes):
            raise UsageError("Pass a list as metric=, and as mode= a 'min' or 'max' for each.")
        return list(zip(names, modes, strict=True))

    def _front(self, metric: Any, mode: Any) -> list[int]:
        objectives = self._objectives(metric, mode)
        front = self._results.pareto_front(objectives)
        if not front and len(self):
            message = f"The Pareto front is empty. {self._why_no_front(objectives)}"
            warn_of_input("unreported", message, "front")
        return front

    def _why_no_front(self, objectives: list[tuple[str, str]]) -> str:
        for objective in objectives:
            if self._results.best_trial(*objective, "last", skip_infinite=True) is None:
                return self._why_no_best(objective[0])
        return "Each trial has failed, or lacks a finite last value for an objective."

    def _why_no_best(self, metric: str) -> str:
        if infeasible := findings.why_none_is_feasible(self._results):
            return infeasible
        keys = sorted({key for result in self[:20] for key in flatten(result.metrics)})
        message = f"No trial has a finite value for '{metric}'."
        if metric == "_metric" and metric not in keys:
            message += " That is the default when no metric is set. Pass metric=."
        elif metric not in keys:
            message += _core.did_you_mean(metric, keys)
        if len(self) and not any(map(self._results.rows, range(len(self)))):
            message += " None reported anything."
        if self.num_errors:
            message += f" {self.num_errors} of {len(self)} trials failed; see .errors."
        return message


def _reopen(path: str, space: bytes) -> ResultGrid:
    return ResultGrid(_core.Results.read(path), path, cloudpickle.loads(space))
