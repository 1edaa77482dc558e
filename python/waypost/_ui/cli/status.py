"""`waypost status`: the state of a search, and a table of its trials."""

import enum
import math
import shutil
from typing import Annotated, Any

import typer

from waypost import _core
from waypost._buckets import shown_path
from waypost._display import findings, text
from waypost._ui.cli import terminal, watching
from waypost._ui.cli.arguments import Json, Location, column_names
from waypost._ui.cli.manager import status as manager_status
from waypost._ui.cli.manager.reading import find_run
from waypost._ui.cli.reading import Reading, follow_experiment
from waypost._ui.cli.trial_table import TrialTable
from waypost._ui.cli.watching import Overview
from waypost._util.errors import UsageError
from waypost._util.metric_values import ABSENT, find
from waypost._util.wording import first_and_dots

_DEFAULT_ROWS = 20
_DEFAULT_INTERVAL = 2
_LINES_AROUND_THE_TABLE = 9
_MAX_NAMED_COLUMNS = 6
_STATUSES = ("RUNNING", "SAVING", "ERROR", "PAUSED", "PENDING", "TERMINATED")


class Status(str, enum.Enum):
    PENDING = "pending"
    RUNNING = "running"
    PAUSED = "paused"
    SAVING = "saving"
    FINISHED = "finished"
    STOPPED = "stopped"  # Those of the finished trials that were stopped early.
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
    columns: Annotated[
        list[str] | None,
        typer.Option(help="The metrics and parameters to show, with commas between, or `all`."),
    ] = None,
    watch: Annotated[
        bool, typer.Option("--watch", "-w", help="Keep it up to date until the search ends.")
    ] = False,
    interval: Annotated[
        float, typer.Option(min=0.05, max=86400, help="Seconds between looks.")
    ] = _DEFAULT_INTERVAL,
    as_json: Json = False,
) -> None:
    """Show how far a search or a manager's run is, its trials, and why any of them wait."""
    if show_all and limit is not None:
        terminal.note("--limit has no effect beside --all. Give only one.")
    if interval != _DEFAULT_INTERVAL and not watch:
        terminal.note("--interval has no effect without --watch.")
    if columns and as_json:
        terminal.note("--columns has no effect beside --json, which has them all.")
    if run := find_run(experiment):
        with run:
            run.refuse("its status lists no trials", {"--only": only, "--ranked": ranked})
            options = manager_status.Options(show_all, limit, columns, as_json)
            manager_status.status(run, options, interval if watch else None)
        return
    redraws = watching.redraws(watch=watch, as_json=as_json)
    words = [each.value for each in only or Status]
    readings = follow_experiment(experiment)

    def refresh() -> Overview:
        fitting = max(shutil.get_terminal_size().lines - _LINES_AROUND_THE_TABLE, 1)
        default = None if as_json else fitting if redraws else _DEFAULT_ROWS
        rows = None if show_all else default if limit is None else limit
        reading = next(readings)
        overview = _overview(reading, words, limit=rows, ranked=ranked)
        return overview if as_json else {**overview, "lines": _render(reading, overview, columns)}

    overviews = watching.changes(refresh, interval) if watch else [refresh()]
    watching.show(overviews, watch=watch, as_json=as_json)


def _overview(reading: Reading, words: list[str], *, limit: int | None, ranked: bool) -> Overview:
    results = reading.results
    by_status = {each: results.with_status(each) for each in _STATUSES}
    groups = [found for each, found in by_status.items() if text.status_word(each) in words]
    stopped = results.stopped_early()
    if "stopped" in words and "finished" not in words:
        groups.append(sorted({*stopped} & {*by_status["TERMINATED"]}))
    objective = results.objective()
    front = reading.front() if reading.has_several_objectives() else None
    best = results.best_trial(*objective, "last", skip_infinite=True) if objective else None
    listed = (
        _ranked(reading, groups, front or [])[:limit]
        if ranked
        else _representative(groups, {best, *(front or ())}, limit)
    )
    several = [list(each) for each in zip(*results.objectives(), strict=True)]
    metric, mode = objective or several or (results.settings()["metric"], None)
    return {
        "path": shown_path(reading.path),
        "live": reading.is_live,
        "metric": metric,
        "mode": mode,
        "counts": {each: len(found) for each, found in by_status.items()},
        "stopped_early": len(stopped),
        "waiting": reading.waiting or None,
        "best": None if best is None else reading.trial(best),
        "front": front and [results.summary(index)["id"] for index in front],
        "trials": [reading.trial(index) for index in listed],
        "omitted": sum(map(len, groups)) - len(listed),
    }


def _representative(groups: list[list[int]], best: set[int | None], limit: int | None) -> list[int]:
    """Choose the best trials, then the newest of each status in turn, so that each status shows."""
    turns = [
        (-1 if index in best else turn, place, index)
        for place, group in enumerate(groups)
        for turn, index in enumerate(reversed(group))
    ]
    return sorted(index for _, _, index in sorted(turns)[:limit])


def _score(trial: dict[str, Any], metric: str) -> Any:
    counters = {"training_iteration": trial["iteration"], "time_total_s": trial["seconds"]}
    value = find({**counters, **trial["metrics"]} if trial["iteration"] else {}, metric)
    return "?" if value is ABSENT else value


def _ranked(reading: Reading, groups: list[list[int]], front: list[int]) -> list[int]:
    """With several objectives, the front comes first, and then the rest by the first objective."""
    results, on_front = reading.results, {*front}
    metric, mode = (
        results.objective() or next(iter(results.objectives()), None) or reading.objective()
    )

    def badness(index: int) -> tuple[bool, bool, float, int]:
        trial = results.summary(index)
        value = _score(trial, metric)
        is_score = isinstance(value, int) or (isinstance(value, float) and math.isfinite(value))
        loss = (value if mode == "min" else -value) if is_score else math.inf
        return index not in on_front, bool(trial["broken_constraints"]), loss, index

    return sorted((index for group in groups for index in group), key=badness)


def _chosen_columns(reading: Reading, overview: Overview, given: list[str]) -> list[str]:
    known = [name for _, name in text.columns_of(list(map(text.all_cells, overview["trials"])))]
    if given == ["all"] and "all" not in known:
        return list(dict.fromkeys(known))
    names = column_names(given, known)
    names = [name if name in known else name.removeprefix("config/") for name in names]
    results = reading.results
    # A search that goes on may yet report a name.
    for name in () if reading.is_live else sorted({*names} - {*known}):
        cells = (text.all_cells(results.summary(index)) for index in range(len(results)))
        if not any(name == column for row in cells for _, column in row):
            hint = _core.did_you_mean(name, known) or " `--columns all` shows them."
            raise UsageError(f"No trial has a metric or parameter {name!r}.{hint}")
    return list(dict.fromkeys(names))


def _render(reading: Reading, overview: Overview, columns: list[str] | None) -> list[str]:
    counts, metric = overview["counts"], overview["metric"]
    tally = findings.tally(counts, overview["stopped_early"])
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
    if front := overview["front"]:
        lines.append(
            f"Pareto front: {text.plural(len(front), 'trial')}; `waypost best` lists them."
        )
    if infeasible := findings.why_none_is_feasible(reading.results):
        lines.append(infeasible)
    lines = [terminal.one_line(line) for line in lines]
    chosen = _chosen_columns(reading, overview, columns) if columns else None
    table = TrialTable(overview["trials"], text.main_metrics(reading.results.settings()), chosen)
    if overview["trials"]:
        lines += ["", *table.lines()]
    if overview["omitted"]:
        lines.append(f"... and {overview['omitted']} more; --all lists them.")
    if table.hidden and not columns:
        some = first_and_dots(list(map(text.cell, table.hidden)), _MAX_NAMED_COLUMNS)
        lines.append(
            f"{text.plural(len(table.hidden), 'column')} hidden: {some}; --columns picks others."
        )
    return lines
