"""`waypost explain`: which parameters mattered, and what to try next."""

from typing import Annotated, Any

import typer

from waypost import _core
from waypost._display import findings, text
from waypost._ui.cli import terminal
from waypost._ui.cli.arguments import Json, Location, Mode
from waypost._ui.cli.exits import NothingYetError
from waypost._ui.cli.reading import read_experiment
from waypost._util.errors import UsageError

_BAR_WIDTH = 30
_NEARLY_ALL = 0.9


def explain(
    experiment: Location,
    metric: Annotated[str | None, typer.Option(help="By default each objective.")] = None,
    mode: Annotated[Mode | None, typer.Option(help="Needed with another metric.")] = None,
    as_json: Json = False,
) -> None:
    """Show how much each parameter mattered, and the advice that follows from the trials."""
    reading = read_experiment(experiment, every_result=True)
    objectives = reading.results.objectives()
    if metric:
        direction = mode.value if mode else reading.results.mode_of(metric)
        objectives = [(metric, direction or _core.usual_mode(metric) or "")]
    elif mode or not objectives:
        raise UsageError("Name the metric to explain with --metric.")
    if not objectives[0][1]:
        # A misspelt name is the likelier mistake.
        problem = reading.results.importances(objectives[0][0], "min")["problem"]
        raise UsageError(problem or f"Say whether {metric!r} is better high or low, with --mode.")
    explanation = reading.results.explain(objectives)
    if all(each["problem"] for each in explanation["importances"]):
        raise NothingYetError(explanation["importances"][0]["problem"])
    if infeasible := findings.why_none_is_feasible(reading.results):
        is_reported = reading.results.nearest_to_feasible() is not None
        remedy = (
            "Resume with more trials or a looser bound" if is_reported else "Report that metric"
        )
        message = f"{infeasible} {remedy}."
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
    if found["explained"] < _NEARLY_ALL:
        trust += " The rest is noise, or an effect that the shares miss."
    terminal.say(f"These deserve little trust. {found['doubt']}" if found["doubt"] else trust, "")
