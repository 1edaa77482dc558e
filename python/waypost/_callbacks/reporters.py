"""Progress tables with the columns that the user chooses."""

import math
import sys
import time
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from typing import Any

from waypost import _core
from waypost._display import text
from waypost._display.panel import Panel, in_notebook, text_table
from waypost._policies.trial import Trial
from waypost._util import checks, goal, metric_values
from waypost._util.directions import warn_if_backwards
from waypost._util.errors import UsageError

_COUNTERS = {"training_iteration": "iter", "time_total_s": "total time (s)"}
_FILLED_IN = frozenset(
    {
        *_COUNTERS,
        "timestamp",
        "pid",
        "time_this_iter_s",
        "time_since_restore",
        "iterations_since_restore",
    }
)
_STATUS_ORDER = (Trial.RUNNING, Trial.PAUSED, Trial.ERROR, Trial.TERMINATED, Trial.PENDING)

# Keys, or a dict from each key to its heading.
_Columns = Iterable[str] | Mapping[str, str] | None


class ProgressReporter:
    """Shows progress in place of the built-in display. For `RunConfig(progress_reporter=)`."""

    _constraints: Sequence[list[Any]] = ()  # The search sets these before `setup`.

    def setup(
        self,
        start_time: float | None = None,
        total_samples: int | None = None,
        metric: str | None = None,
        mode: str | None = None,
        **kwargs: Any,
    ) -> None:
        """Before the first trial of each run."""

    def should_report(self, trials: list[Trial], done: bool = False) -> bool:
        """Asked after each event, and once more with `done`."""
        return True

    def report(self, trials: list[Trial], done: bool, *sys_info: Any) -> None:
        """Show the trials. Called when `should_report` says so."""
        raise NotImplementedError(f"{type(self).__name__} must define report(trials, done).")


class CLIReporter(ProgressReporter):
    """Prints a table of the trials, at most every `max_report_frequency` seconds and at the end.

    By default it shows the parameters that vary, the counters, and `infer_limit` metrics.
    """

    _given_total: int | None = None  # A reporter that release 0.1 pickled lacks it.

    def __init__(
        self,
        *,
        metric_columns: _Columns = None,
        parameter_columns: _Columns = None,
        total_samples: int | None = None,
        max_progress_rows: int = 20,
        max_error_rows: int = 20,
        max_column_length: int = 20,
        max_report_frequency: float = 5,
        infer_limit: int = 3,
        print_intermediate_tables: bool | None = None,
        metric: str | None = None,
        mode: str | None = None,
        sort_by_metric: bool = False,
    ) -> None:
        checks.one_of("mode", mode, "min", "max", None)
        self._metric_columns = _headings(metric_columns)
        self._parameter_columns = _headings(parameter_columns)
        self._infer_limit = 0 if self._metric_columns else infer_limit
        self._metric_columns = self._metric_columns or dict(_COUNTERS)
        self._total, self._metric, self._mode = total_samples, metric, mode
        self._max_rows, self._max_errors = max_progress_rows, max_error_rows
        self._max_length = checks.whole("max_column_length", max_column_length, 4)
        self._interval, self._sort_by_metric = max_report_frequency, sort_by_metric
        self._shows_intermediate = print_intermediate_tables is None or print_intermediate_tables
        self._due = 0.0
        self._given_total = total_samples
        checks.flag("sort_by_metric", sort_by_metric)
        checks.flag("print_intermediate_tables", print_intermediate_tables)

    def setup(
        self,
        start_time: float | None = None,
        total_samples: int | None = None,
        metric: str | None = None,
        mode: str | None = None,
        **kwargs: Any,
    ) -> None:
        self._total, self._due = self._given_total or total_samples, 0.0
        if self._metric not in (None, metric) and mode and not self._mode:
            warn_if_backwards(str(self._metric), mode, what="reporter's trial", argument="mode")
        self._metric, self._mode = self._metric or metric, self._mode or mode
        if self._sort_by_metric and not (self._metric and self._mode):
            checks.ignored(
                "sort_by_metric",
                "sort_by_metric has no effect without a metric and a mode. Pass them to TuneConfig "
                "or to the reporter.",
            )

    def add_metric_column(self, metric: str, representation: str | None = None) -> None:
        """Show that metric too, under the heading `representation`."""
        _add_column(self._metric_columns, metric, representation)

    def add_parameter_column(self, parameter: str, representation: str | None = None) -> None:
        """Show that value of the config too, under the heading `representation`."""
        _add_column(self._parameter_columns, parameter, representation)

    def should_report(self, trials: list[Trial], done: bool = False) -> bool:
        if not done and (not trials or time.monotonic() < self._due):
            return False
        self._due = time.monotonic() + self._interval
        return True

    def report(self, trials: list[Trial], done: bool, *sys_info: Any) -> None:
        lines = self._lines(trials)
        if done or self._shows_intermediate:
            lines.append(text_table(*self._table(trials, done)))
        text.write_line(sys.stdout, "\n".join(["== Status ==", *lines, ""]))

    def _lines(self, trials: list[Trial]) -> list[str]:
        counts = sorted(Counter(trial.status for trial in trials).items())
        tally = ", ".join(f"{count} {status}" for status, count in counts)
        lines = [
            f"Number of trials: {len(trials)}{f'/{self._total}' if self._total else ''} ({tally})"
        ]
        best = min(trials, key=self._badness, default=None)
        if best and self._metric and self._badness(best) < math.inf:
            value = self._cell(best.last_result, self._metric)
            name = text.cell(best) + text.failure_note(best.status)
            lines.append(f"Current best trial: {name} with {self._metric}={value}")
        failed = [trial for trial in trials if trial.status == Trial.ERROR][: self._max_errors]
        return [*lines, *(f"{text.cell(trial)} failed: {trial.error_file}" for trial in failed)]

    def _table(self, trials: list[Trial], done: bool) -> tuple[list[str], list[list[str]]]:
        if done:
            self._warn_of_empty_columns(trials)
        shown = sorted(trials, key=self._badness) if self._sort_by_metric else trials
        shown = sorted(shown, key=lambda trial: _STATUS_ORDER.index(trial.status))
        shown = shown if done else shown[: self._max_rows]
        varying = (path for trial in shown for path in trial.evaluated_params)
        parameters = self._parameter_columns or _headings(varying)
        metrics = self._metric_columns | _headings(self._inferred_metrics(shown))
        header = ["Trial name", "status", *parameters.values(), *metrics.values()]
        rows = [
            [
                text.cell(trial),
                trial.status,
                *(self._cell(trial.evaluated_params | trial.config, key) for key in parameters),
                *(self._cell(trial.last_result, key) for key in metrics),
            ]
            for trial in shown
        ]
        return [text.cell(heading) for heading in header], rows

    def _warn_of_empty_columns(self, trials: list[Trial]) -> None:
        reported = [trial for trial in trials if "training_iteration" in trial.last_result]
        for columns, rows in (
            (self._metric_columns, [trial.last_result for trial in reported]),
            (
                self._parameter_columns,
                [trial.evaluated_params | trial.config for trial in reported],
            ),
        ):
            for key in columns if rows else ():
                if all(metric_values.find(row, key) is metric_values.ABSENT for row in rows):
                    hint = _core.did_you_mean(str(key), list(metric_values.flatten(rows[0])))
                    checks.ignored(str(key), f"No trial has a value for the column {key!r}.{hint}")

    def _inferred_metrics(self, trials: list[Trial]) -> list[str]:
        numeric = dict.fromkeys(
            key
            for trial in trials
            for key, value in metric_values.flatten({**trial.last_result, "config": None}).items()
            if type(value) in (int, float)
            and key not in _FILLED_IN
            and key not in self._metric_columns
        )
        return sorted(numeric, key=lambda key: key != self._metric)[: self._infer_limit]

    def _cell(self, values: Mapping[str, Any], key: str) -> str:
        value = metric_values.find(values, key)
        cell = "" if value is metric_values.ABSENT else text.cell(value)
        return cell if len(cell) <= self._max_length else cell[: self._max_length - 3] + "..."

    def _badness(self, trial: Trial) -> float:
        value = metric_values.find(trial.last_result, self._metric or "")
        if not self._mode or not isinstance(value, int | float) or not math.isfinite(value):
            return math.inf
        if max(goal.violations(list(self._constraints), trial.last_result), default=0) > 0:
            return math.inf
        return value if self._mode == "min" else -value


class JupyterNotebookReporter(CLIReporter):
    """The table as HTML in a notebook, which `overwrite` updates in place. Elsewhere it prints."""

    def __init__(self, *, overwrite: bool = True, **options: Any) -> None:
        super().__init__(**options)
        self._overwrite = overwrite
        self._panel = Panel()

    def setup(self, *arguments: Any, **keywords: Any) -> None:
        super().setup(*arguments, **keywords)
        self._panel = Panel()

    def report(self, trials: list[Trial], done: bool, *sys_info: Any) -> None:
        if not in_notebook():
            super().report(trials, done)
            return
        panel = self._panel if self._overwrite else Panel()
        panel.show(map(text.sanitize, self._lines(trials)), *self._table(trials, done))


def _headings(columns: _Columns) -> dict[str, str]:
    if isinstance(columns, str):
        raise UsageError(f"Give columns as a list, such as [{columns!r}].")
    return dict(columns) if isinstance(columns, Mapping) else {key: key for key in columns or ()}


def _add_column(columns: dict[str, str], key: str, heading: str | None) -> None:
    if key in columns:
        raise UsageError(f"There is a column for '{key}' already.")
    columns[key] = heading or key
