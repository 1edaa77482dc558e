"""`waypost status`, `show` and `best` for a manager: how far its run is, and one checkpoint."""

import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from waypost import _core
from waypost._display import text
from waypost._ui.cli import terminal, watching
from waypost._ui.cli.arguments import column_names
from waypost._ui.cli.manager.reading import Row, Run, title_of
from waypost._ui.cli.sizes import shown_size
from waypost._ui.cli.watching import Overview
from waypost._util.errors import UsageError
from waypost._util.metric_values import flatten

_DEFAULT_STARTS = 5
_DEFAULT_METRICS = 8
_MIN_SILENCE_SECONDS = 60
_FROM_SUMMARY = (
    *("live", "state", "detail", "step", "planned_steps", "steps_per_second", "seconds_left"),
    *("unsaved_steps", "seconds", "reported_at", "metric", "mode"),
)


@dataclass(frozen=True)
class Options:
    show_all: bool
    limit: int | None
    columns: list[str] | None
    as_json: bool


def status(run: Run, options: Options, interval: float | None) -> None:
    """With an `interval`, go on until no process has the directory open to write."""
    watch, as_json = interval is not None, options.as_json
    redraws = watching.redraws(watch=watch, as_json=as_json)

    def rendered(overview: Overview) -> Overview:
        return overview if as_json else {**overview, "lines": _render(run, overview, options)}

    def refresh() -> Overview:
        run.refresh(with_reports=True)
        overview = _overview(run, options)
        # The ages keep changing, which is worth a redraw, but not more lines in a log.
        return rendered(overview) if redraws else overview

    overviews = watching.changes(refresh, interval) if interval else [refresh()]
    watching.show(overviews if redraws else map(rendered, overviews), watch=watch, as_json=as_json)


def _overview(run: Run, options: Options) -> Overview:
    summary, (rows, used) = run.summary, run.storage()
    sound = [row for row in rows if not row["damaged"]]
    attempts = summary["attempts"]
    default = len(attempts) if options.as_json else _DEFAULT_STARTS
    limit = len(attempts) if options.show_all else options.limit
    return {
        "path": run.shown_path,
        **{key: summary[key] for key in _FROM_SUMMARY},
        "metrics": {each["name"]: each["value"] for each in summary["latest"]},
        "checkpoint": sound[-1] if sound else None,
        "best_checkpoint": next((row for row in sound if row["best"]), None),
        "checkpoints": len(rows),
        "bytes": used,
        "restarts": max(len(attempts) - 1, 0),
        "starts": attempts[max(len(attempts) - (default if limit is None else limit), 0) :],
    }


def _render(run: Run, overview: Overview, options: Options) -> list[str]:
    lines = [
        f"{overview['path']}: {_state(overview)}",
        *_progress(overview),
        *_latest(run, overview, options.columns),
        *_checkpoints(overview),
    ]
    lines = [terminal.one_line(line) for line in lines]
    if not (restarts := overview["restarts"]):
        return lines
    lines.append(f"Restarted {text.plural(restarts, 'time')}")
    if starts := overview["starts"]:
        header = ("started", "from step", "to step", "host", "ranks", "outcome")
        lines += ["", *terminal.table(header, map(_start_cells, starts))]
    if earlier := restarts + 1 - len(starts):
        lines.append(f"... and {earlier} earlier; --all lists them.")
    return lines


def _state(subject: dict[str, Any]) -> str:
    words = {
        "signalled": f"stopped by {subject['detail']}",
        "failed": f"failed with {subject['detail']}",
        "idle": "not running",
    }
    return str(words.get(subject["state"], subject["state"]))


def _progress(overview: Overview) -> Iterator[str]:
    step, planned, rate = overview["step"], overview["planned_steps"], overview["steps_per_second"]
    if step is None:
        return
    parts = [f"Step {step}" + (f" of {planned} ({100 * step // planned}%)" if planned else "")]
    if overview["seconds"]:
        parts.append(f"trained for {text.duration(overview['seconds'])}")
    if rate:
        speed = f"{rate:.0f}" if rate >= 100 else f"{rate:.3g}"
        parts.append(f"{speed} steps/s" if rate >= 1 else f"{text.duration(1 / rate)} a step")
    if left := overview["seconds_left"]:
        parts.append(f"about {text.duration(left)} left")
    yield ", ".join(parts)


def _latest(run: Run, overview: Overview, columns: list[str] | None) -> Iterator[str]:
    latest = {each["name"]: each for each in run.summary["latest"]}
    names = _chosen_metrics(list(latest), overview, columns)
    if not names:
        return
    newest = max(each["step"] for each in latest.values())
    cells = [
        f"{text.cell(name)}={text.cell(latest[name]['value'])}"
        + f" ({run.summary['across']} {latest[name]['step']})" * (latest[name]["step"] < newest)
        for name in names
    ]
    hidden = 0 if columns else len(latest) - len(names)
    more = f", and {hidden} more; --columns picks others" * bool(hidden)
    # A run that hangs still looks as if it were running.
    silence = time.time() - (overview["reported_at"] or time.time())
    is_silent = overview["state"] == "running" and silence > _MIN_SILENCE_SECONDS
    yield f"Latest{f', {text.duration(silence)} ago' * is_silent}: {', '.join(cells)}{more}"


def _chosen_metrics(known: list[str], overview: Overview, given: list[str] | None) -> list[str]:
    if not given:
        return sorted(known, key=lambda name: name != overview["metric"])[:_DEFAULT_METRICS]
    if given == ["all"] and "all" not in known:
        return known
    names = column_names(given, known)
    # A run that goes on may yet report a name.
    for name in () if overview["live"] else names:
        if name not in known:
            hint = _core.did_you_mean(name, known) or " `--columns all` shows them."
            raise UsageError(f"The run has no metric {name!r}.{hint}")
    return [name for name in dict.fromkeys(names) if name in known]


def _checkpoints(overview: Overview) -> Iterator[str]:
    newest, best = overview["checkpoint"], overview["best_checkpoint"]
    line = f"Newest checkpoint: {title_of(newest) if newest else 'none'}"
    if newest and newest["time"]:
        line += f", {text.duration(max(time.time() - newest['time'], 0))} ago"
    if unsaved := overview["unsaved_steps"]:
        cost = "a kill now would cost" if overview["state"] == "running" else "a resume repeats"
        line += f"; {cost} {text.plural(unsaved, 'step')}"
    yield line
    if best:
        yield f"Best checkpoint: {title_of(best)}, {overview['metric']}={text.cell(best['score'])}"
    if count := overview["checkpoints"]:
        yield f"Storage: {shown_size(overview['bytes'])} in {text.plural(count, 'checkpoint')}"


def _start_cells(start: dict[str, Any]) -> list[str]:
    return [
        shown_time(start["started"]),
        str(start["first_step"]),
        "" if start["last_step"] is None else str(start["last_step"]),
        start["host"],
        str(start["ranks"]),
        text.cell(_state(start)),
    ]


def shown_time(seconds: float | None) -> str:
    return "" if seconds is None else time.strftime("%Y-%m-%d %H:%M:%S", time.localtime(seconds))


def show(row: Row, as_json: bool) -> None:
    if as_json:
        terminal.print_json(row)
        return
    facts = {
        "path": row["path"],
        "saved": shown_time(row["time"]),
        "size": shown_size(row["bytes"]),
        "gc would delete it" if row["deleted"] else "kept because": row["reason"],
    }
    lines = terminal.table(
        ("checkpoint", title_of(row)), (each for each in facts.items() if each[1])
    )
    if metrics := [(name, str(value)) for name, value in flatten(row["metrics"]).items()]:
        lines += ["", *terminal.table(("metric", "value"), metrics)]
    terminal.print_rendered(lines)
