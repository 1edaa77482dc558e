"""`waypost status`: the state of a search, and a table of its trials."""

import enum
import math
import shutil
import sys
import time
from collections.abc import Callable, Iterator
from typing import Annotated, Any

import typer

from waypost._buckets import shown_path
from waypost._display import text
from waypost._ui.cli import terminal
from waypost._ui.cli.arguments import Json, Location
from waypost._ui.cli.reading import Reading, follow_experiment
from waypost._util.metric_values import ABSENT, find

_DEFAULT_ROWS = 20
_DEFAULT_INTERVAL = 2
_LINES_AROUND_THE_TABLE = 8
_STATUSES = ("RUNNING", "SAVING", "ERROR", "PAUSED", "PENDING", "TERMINATED")

Overview = dict[str, Any]


class Status(str, enum.Enum):
    PENDING = "pending"
    RUNNING = "running"
    PAUSED = "paused"
    SAVING = "saving"
    FINISHED = "finished"
    FAILED = "failed"


def status(
    experiment: Location,
    show_all: Annotated[bool, typer.Option("--all", "-a", help="List every trial.")] = False,
    limit: Annotated[
        int | None,
        typer.Option("--limit", "-n", min=0, help="List this many: by default 20, or all as JSON."),
    ] = None,
    only: Annotated[
        list[Status] | None, typer.Option(case_sensitive=False, help="List only such trials.")
    ] = None,
    ranked: Annotated[bool, typer.Option("--ranked", help="List the best first.")] = False,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Keep it up to date until the search ends.")
    ] = False,
    interval: Annotated[
        float, typer.Option(min=0.05, max=86400, help="Seconds between looks.")
    ] = _DEFAULT_INTERVAL,
    as_json: Json = False,
) -> None:
    """Show how far a search is, its trials, and why any of them wait."""
    if show_all and limit is not None:
        terminal.note("--limit has no effect beside --all. Give only one.")
    if interval != _DEFAULT_INTERVAL and not watch:
        terminal.note("--interval has no effect without --watch.")
    redraws = watch and not as_json and sys.stdout.isatty()
    words = [each.value for each in only or Status]
    readings = follow_experiment(experiment)

    def refresh() -> Overview:
        fitting = max(shutil.get_terminal_size().lines - _LINES_AROUND_THE_TABLE, 1)
        default = None if as_json else fitting if redraws else _DEFAULT_ROWS
        rows = None if show_all else default if limit is None else limit
        return _overview(next(readings), words, limit=rows, ranked=ranked)

    overviews = _changes(refresh, interval) if watch else iter([refresh()])
    if redraws:
        _redraw(overviews)
        return
    for overview in overviews:
        if as_json:
            terminal.print_json(overview, indent=None if watch else 2)
        else:
            terminal.print_rendered(_render(overview) + [""] * watch)


def _changes(refresh: Callable[[], Overview], interval: float) -> Iterator[Overview]:
    """Yield each overview that differs from the one before, until the search has ended."""
    shown = ""
    while True:
        overview = refresh()
        # Overviews are compared as text, since NaN equals nothing.
        if shown != (shown := repr(overview)):
            yield overview
        if not overview["live"]:
            return
        time.sleep(interval)


def _redraw(overviews: Iterator[Overview]) -> None:
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    with Live(console=Console(), auto_refresh=False) as live:
        for overview in overviews:
            lines = "\n".join(_render(overview))
            live.update(Text.from_ansi(lines, no_wrap=True, overflow="ellipsis"), refresh=True)


def _overview(reading: Reading, words: list[str], *, limit: int | None, ranked: bool) -> Overview:
    results = reading.results
    by_status = {each: results.with_status(each) for each in _STATUSES}
    groups = [found for each, found in by_status.items() if text.status_word(each) in words]
    objective = results.objective()
    best = results.best_trial(*objective, "last", skip_infinite=True) if objective else None
    listed = _ranked(reading, groups)[:limit] if ranked else _representative(groups, best, limit)
    metric, mode = objective or (results.settings()["metric"], None)
    return {
        "path": shown_path(reading.path),
        "live": reading.is_live,
        "metric": metric,
        "mode": mode,
        "counts": {each: len(found) for each, found in by_status.items()},
        "waiting": reading.waiting or None,
        "best": None if best is None else reading.trial(best),
        "trials": [reading.trial(index) for index in listed],
        "omitted": sum(map(len, groups)) - len(listed),
    }


def _representative(groups: list[list[int]], best: int | None, limit: int | None) -> list[int]:
    """Choose the best trial, then the newest of each status in turn, so that each status shows."""
    turns = [
        (-1 if index == best else turn, place, index)
        for place, group in enumerate(groups)
        for turn, index in enumerate(reversed(group))
    ]
    return sorted(index for _, _, index in sorted(turns)[:limit])


def _score(trial: dict[str, Any], metric: str) -> Any:
    counters = {"training_iteration": trial["iteration"], "time_total_s": trial["seconds"]}
    value = find({**counters, **trial["metrics"]} if trial["iteration"] else {}, metric)
    return "?" if value is ABSENT else value


def _ranked(reading: Reading, groups: list[list[int]]) -> list[int]:
    metric, mode = reading.objective()

    def loss(index: int) -> tuple[float, int]:
        value = _score(reading.results.summary(index), metric)
        is_score = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
        return (value if mode == "min" else -value) if is_score else math.inf, index

    return sorted((index for group in groups for index in group), key=loss)


def _render(overview: Overview) -> list[str]:
    counts, metric = overview["counts"], overview["metric"]
    tally = ", ".join(f"{n} {text.status_word(each)}" for each, n in counts.items() if n)
    lines = [
        f"{overview['path']}: {'a search is running' if overview['live'] else 'not running'}",
        text.plural(sum(counts.values()), "trial") + f": {tally}" * bool(tally),
    ]
    if overview["waiting"]:
        lines.append(f"Waiting: {overview['waiting']}")
    if best := overview["best"]:
        name = best["trial_id"] + text.failure_note(best["status"])
        score = text.cell(_score(best, metric))
        lines.append(f"Best: {metric}={score}, trial {name} at iteration {best['iteration']}")
    lines = [terminal.one_line(line) for line in lines]
    if overview["trials"]:
        lines += ["", *_table(overview["trials"], metric)]
    if overview["omitted"]:
        lines.append(f"... and {overview['omitted']} more; --all lists them.")
    return lines


def _table(trials: list[dict[str, Any]], metric: str | None) -> list[str]:
    cells = text.table_cells(trials, metric)
    columns = text.columns_of(cells)
    reasons = [_reason(trial) for trial in trials]
    has_reasons = any(reasons)
    header = ["trial", "status", "iter", "time", *(name for _, name in columns)]
    rows = (
        [
            trial["trial_id"],
            text.status_word(trial["status"]),
            str(trial["iteration"]),
            text.duration(trial["seconds"]),
            *(row.get(column, "") for column in columns),
            *[reason] * has_reasons,
        ]
        for trial, row, reason in zip(trials, cells, reasons, strict=True)
    )
    return terminal.table(header + ["why"] * has_reasons, rows)


def _reason(trial: dict[str, Any]) -> str:
    if trial["status"] != "ERROR":
        return str(trial["waiting"] or "")
    headline = trial["error"]["message"].partition("\n")[0]
    return f"{trial['error']['type']}: {headline:.80}"
