"""`waypost show` and `waypost best`: all about one trial."""

import enum
from typing import Annotated, Any

import typer

from waypost._buckets import shown_path
from waypost._display import text
from waypost._display.findings import why_none_is_feasible
from waypost._space.codec import unbound
from waypost._ui.cli import terminal
from waypost._ui.cli.arguments import Json, Location, Mode, TrialOrCheckpoint, required_trial
from waypost._ui.cli.exits import NothingYetError
from waypost._ui.cli.manager import status as manager_status
from waypost._ui.cli.manager.reading import find_run
from waypost._ui.cli.reading import Reading, read_experiment
from waypost._ui.cli.trial_table import TrialTable
from waypost._util.errors import UsageError
from waypost._util.metric_values import flatten
from waypost._util.trial_error import error_text


class Scope(str, enum.Enum):
    LAST = "last"
    ALL = "all"
    AVG = "avg"
    LAST_5_AVG = "last-5-avg"
    LAST_10_AVG = "last-10-avg"


def show(
    experiment: Location,
    trial: TrialOrCheckpoint = None,
    history: Annotated[bool, typer.Option("--history", help="With every result.")] = False,
    as_json: Json = False,
) -> None:
    """Show a trial's config, last result, checkpoints, lineage and error, or a run's checkpoint."""
    if run := find_run(experiment):
        with run:
            run.refuse("`waypost export DIR -o -` prints its reports", {"--history": history})
            manager_status.show(run.find(trial or "latest"), as_json)
        return
    reading = read_experiment(experiment, every_result=history)
    index = reading.find(required_trial(trial))
    details = _details(reading, index, reading.results.objective())
    if history:
        details["history"] = unbound(reading.results.history(index, 0))
    _print(details, as_json)


def best(
    experiment: Location,
    metric: Annotated[str | None, typer.Option(help="By default the search's.")] = None,
    mode: Annotated[Mode | None, typer.Option(help="Needed with another metric.")] = None,
    scope: Annotated[Scope, typer.Option(help="Which of a trial's values counts.")] = Scope.LAST,
    as_json: Json = False,
) -> None:
    """Show the best trial, with its config and its best checkpoint, or else the Pareto front."""
    if run := find_run(experiment):
        with run:
            run.refuse("each checkpoint has one value", {"--scope": scope is not Scope.LAST})
            objective = run.objective(metric, mode.value if mode else None)
            manager_status.show(run.best(*objective), as_json)
        return
    reading = read_experiment(experiment, every_result=scope is not Scope.LAST)
    if not metric and reading.results.objective() is None and reading.has_several_objectives():
        if mode or scope is not Scope.LAST:
            raise UsageError("The front goes by last values. --mode and --scope need --metric.")
        _print_front(reading, as_json)
        return
    objective = reading.objective(metric, mode.value if mode else None)
    _print(_details(reading, reading.best(*objective, scope.value), objective), as_json)


def _print_front(reading: Reading, as_json: bool) -> None:
    front = [_details(reading, index, None) for index in reading.front()]
    if not front:
        raise NothingYetError(
            why_none_is_feasible(reading.results)
            or "No trial has finite values for all the objectives. See `waypost status`."
        )
    if as_json:
        terminal.print_json(front)
        return
    table = TrialTable(front, text.main_metrics(reading.results.settings()))
    terminal.say(f"The Pareto front has {text.plural(len(front), 'trial')}.", "")
    terminal.print_rendered(table.lines())
    terminal.say("", "`waypost show DIR TRIAL` gives one's whole config and its checkpoint.")


def _details(reading: Reading, index: int, objective: tuple[str, str] | None) -> dict[str, Any]:
    latest, best = reading.latest_checkpoint(index), reading.best_checkpoint(index, objective)
    return {
        **reading.trial(index),
        "config": unbound(reading.results.config(index)),
        "lineage": unbound(reading.results.lineage(index)),
        "path": shown_path(reading.trial_path(index)),
        "checkpoint": latest and shown_path(latest),
        "best_checkpoint": best and shown_path(best),
    }


def _print(trial: dict[str, Any], as_json: bool) -> None:
    if as_json:
        terminal.print_json(trial)
        return
    facts = {
        "name": trial["name"],
        "status": text.trial_status(trial),
        "waiting": trial["waiting"],
        "stopped because": trial["stop_detail"],
        "not feasible": "; ".join(trial["broken_constraints"]),
        "iteration": str(trial["iteration"]),
        "time": text.duration(trial["seconds"]),
        "workers": trial["workers"],
        "rescales": trial["rescale_count"],
        "failures": trial["failures"],
        "directory": trial["path"],
        "checkpoint": trial["checkpoint"],
        "best checkpoint": trial["best_checkpoint"],
    }
    rows = [(name, str(value)) for name, value in facts.items() if value]
    lines = terminal.table(("trial", trial["trial_id"]), rows)
    for title, values in (("parameter", trial["config"]), ("metric", trial["metrics"])):
        if rows := [(name, str(value)) for name, value in flatten(values).items()]:
            lines += ["", *terminal.table((title, "value"), rows)]
    if len(trial["lineage"]) > 1:
        rows_of_lineage = (
            (step["trial_id"], str(step["iteration"]), _pairs(step["config"]))
            for step in trial["lineage"]
        )
        lines += ["", *terminal.table(("trained as", "from iteration", "config"), rows_of_lineage)]
    if trial.get("history"):
        lines += ["", *_history_table(trial)]
    if trial["status"] == "ERROR":
        lines += ["", terminal.safe(error_text(trial["error"]))]
    terminal.print_rendered(lines)


def _pairs(config: dict[Any, Any]) -> str:
    return text.pairs({name: text.cell(value) for name, value in flatten(config).items()})


def _history_table(trial: dict[str, Any]) -> list[str]:
    names = list(dict.fromkeys(["training_iteration", *flatten(trial["metrics"])]))
    rows = map(flatten, trial["history"])
    return terminal.table(names, ([text.cell(row.get(name, "")) for name in names] for row in rows))
