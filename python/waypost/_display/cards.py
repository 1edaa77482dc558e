"""Results as small pieces of HTML, for a notebook."""

from collections.abc import Mapping
from typing import Any

from waypost import _core
from waypost._display import markup, text
from waypost._util.metric_values import flatten

_MAX_TRIALS = 20
_MAX_FAILED_TRIALS = 5
_MAX_COLUMNS = 12
_MAX_VALUES = 30
_MAX_ERROR = 3000
_MAX_LINE = 300
_BOOKKEEPING = frozenset(
    {
        *("config", "trial_id", "experiment_tag", "done", "date", "timestamp", "pid", "hostname"),
        *("node_ip", "checkpoint_dir_name", "should_checkpoint", "time_this_iter_s"),
        *("time_since_restore", "iterations_since_restore"),
    }
)


def result_card(
    metrics: Mapping[str, Any], path: str, checkpoint: str | None, error: Exception | None
) -> str:
    reported = {name: value for name, value in metrics.items() if name not in _BOOKKEEPING}
    tables = _values("metric", reported) + _values("config", metrics.get("config") or {})
    name = markup.escape(text.cell(metrics.get("trial_id", "")))
    parts = [
        f"<p><b>Trial {name}{' (failed)' * (error is not None)}</b></p>",
        f'<div style="display:flex;flex-wrap:wrap;gap:2em;align-items:flex-start">{tables}</div>',
        _line(f"Directory: {path}"),
        _line(f"Checkpoint: {checkpoint or 'none'}"),
    ]
    if error is not None:
        message = str(error)
        cut = "...\n" * (len(message) > _MAX_ERROR)
        parts.append(f"<pre>{markup.escape(cut + message[-_MAX_ERROR:])}</pre>")
    return markup.block(parts)


def grid_card(results: _core.Results, path: str, metric: str | None, mode: str | None) -> str:
    """A table of the best trial or the front, a few that failed, and then the first ones."""
    best = results.best_trial(metric, mode, "last", skip_infinite=True) if metric and mode else None
    front = (
        results.pareto_front(results.objectives())
        if best is None and len(results.objectives()) > 1
        else []
    )
    marks = dict.fromkeys(front, " (front)") if best is None else {best: " (best)"}
    failed = results.with_status("ERROR")
    first = range(min(len(results), _MAX_TRIALS))
    wanted = [*([] if best is None else [best]), *front, *failed[:_MAX_FAILED_TRIALS], *first]
    trials = [results.summary(index) for index in list(dict.fromkeys(wanted))[:_MAX_TRIALS]]
    metrics = [metric] if metric else text.main_metrics(results.settings())
    header, rows = text.trial_table(trials, metrics, _MAX_COLUMNS)
    for trial, row in zip(trials, rows, strict=True):
        row[0] += marks.get(trial["index"], "")
    parts = [
        _line(f"{text.plural(len(results), 'trial')}, {len(failed)} failed, in {path}"),
        markup.table(header, rows),
    ]
    if hidden := len(results) - len(trials):
        parts.append(_line(f"{hidden} more not shown. get_dataframe() has all."))
    return markup.block(parts)


def _values(heading: str, values: Mapping[Any, Any]) -> str:
    pairs = list(flatten(values).items())
    rows = [[text.cell(name), text.cell(value)] for name, value in pairs[:_MAX_VALUES]]
    if len(pairs) > _MAX_VALUES:
        rows.append([f"{len(pairs) - _MAX_VALUES} more", ""])
    return markup.table([heading, "value"], rows) if rows else ""


def _line(line: str) -> str:
    return f"<p>{markup.escape(line[:_MAX_LINE] + '...' * (len(line) > _MAX_LINE))}</p>"
