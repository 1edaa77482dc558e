"""`waypost explain`: which parameters mattered, and what to try next."""

from typing import Annotated, Any

import typer

from waypost._display import findings, text
from waypost._ui.cli import terminal
from waypost._ui.cli.arguments import Json, Location, Mode
from waypost._ui.cli.exits import NothingYetError
from waypost._ui.cli.reading import read_experiment

_BAR_WIDTH = 30


def explain(
    experiment: Location,
    metric: Annotated[str | None, typer.Option(help="By default each objective.")] = None,
    mode: Annotated[Mode | None, typer.Option(help="Needed with another metric.")] = None,
    as_json: Json = False,
) -> None:
    """Show how much each parameter mattered, and the advice that follows from the trials."""
    reading = read_experiment(experiment, every_result=True)
    objectives = [] if metric or mode else reading.results.objectives()
    objectives = objectives or [reading.objective(metric, mode.value if mode else None)]
    explanation = reading.results.explain(objectives)
    if all(each["problem"] for each in explanation["importances"]):
        raise NothingYetError(explanation["importances"][0]["problem"])
    if infeasible := findings.why_none_is_feasible(reading.results):
        message = f"{infeasible} Resume the search with more trials or a looser bound."
        explanation["advice"].insert(
            0, {"kind": "infeasible", "parameter": None, "message": message}
        )
    if as_json:
        terminal.print_json(explanation)
        return
    for found in explanation["importances"]:
        _print_importances(found)
    advice = [f"- {terminal.one_line(each['message'])}" for each in explanation["advice"]]
    terminal.say(*(["Advice", *advice] if advice else ["No advice follows from these trials."]))


def _print_importances(found: dict[str, Any]) -> None:
    if found["problem"]:
        terminal.say(terminal.one_line(found["problem"]), "")
        return
    heading = f"What mattered to {found['metric']}, in {text.plural(found['trials'], 'trial')}"
    if found["estimated"]:
        heading += f", with an estimate for the {found['estimated']} that did not run to their end"
    rows = (
        (name, f"{share:4.0%}", f"{found['errors'][name]:4.0%}", "#" * round(share * _BAR_WIDTH))
        for name, share in found["shares"].items()
    )
    terminal.say(terminal.one_line(heading))
    terminal.print_rendered(terminal.table(("parameter", "share", "error", ""), rows))
    trust = f"The parameters predict {found['explained']:.0%} of how the trials differ."
    terminal.say(f"These deserve little trust. {found['doubt']}" if found["doubt"] else trust, "")
