"""The summary that is printed when a search ends."""

from collections import Counter
from typing import Any, TextIO

from waypost import _core
from waypost._display import findings, text

_MAX_KINDS_OF_ERROR = 5
_MAX_NAMED_TRIALS = 5
_MAX_FRONT_LINES = 10


def print_summary(results: _core.Results, path: str, seconds: float, stream: TextIO) -> None:
    failed = results.with_status("ERROR")
    counts = {
        "TERMINATED": len(results.with_status("TERMINATED")),
        "ERROR": len(failed),
        "PAUSED": len(results.with_status("PAUSED")),
        "unfinished": len(results.with_status("PENDING")),
    }
    tally = findings.tally(counts, len(results.stopped_early()))
    lines = [
        f"{text.plural(len(results), 'trial')}{': ' + tally if tally else ''}. "
        f"This run took {text.duration(seconds)}.",
        *_error_lines([results.summary(index)["error"] for index in failed]),
        *_silent_lines(results),
        *_best_lines(results),
        *_explaining_lines(results),
        f"Results are in {path}",
    ]
    text.write_line(stream, "\n".join(lines))


def _error_lines(errors: list[dict[str, Any]]) -> list[str]:
    kinds = Counter((error["type"], error["message"].partition("\n")[0][:200]) for error in errors)
    return [
        f"  {count} with {name}: {headline}"
        for (name, headline), count in kinds.most_common(_MAX_KINDS_OF_ERROR)
    ]


def _silent_lines(results: _core.Results) -> list[str]:
    silent = [index for index in results.with_status("TERMINATED") if not results.rows(index)]
    if not silent or not results.objectives():
        return []
    ids = [results.summary(index)["id"] for index in silent[:_MAX_NAMED_TRIALS]]
    return [
        f"  {len(silent)} reported nothing: {', '.join(ids)}{', ...' * (len(silent) > len(ids))}"
    ]


def _best_lines(results: _core.Results) -> list[str]:
    if infeasible := findings.why_none_is_feasible(results):
        return [infeasible]
    if (objective := results.objective()) is None:
        return _front_lines(results) if results.objectives() else []
    if (index := results.best_trial(*objective, "last", skip_infinite=True)) is None:
        return [f"No trial is the best: none has a finite last value for {objective[0]!r}."]
    trial = results.summary(index)
    name = trial["name"] + text.failure_note(trial["status"])
    parameters = text.pairs(text.shown_parameters(trial))
    metrics = text.main_metrics(results.settings())
    return [
        f"Best trial: {name}, after {text.plural(trial['iteration'], 'iteration')}",
        f"  {text.pairs(text.shown_metrics(trial, metrics))}",
        *([f"  with {parameters}"] if parameters else []),
    ]


def _front_lines(results: _core.Results) -> list[str]:
    front = results.pareto_front(results.objectives())
    if not front:
        return ["No trial is on the Pareto front: none has finite last values for all objectives."]
    count = min(len(front), _MAX_FRONT_LINES)
    shown = [front[i * (len(front) - 1) // max(count - 1, 1)] for i in range(count)]
    metrics = text.main_metrics(results.settings())
    part = f", of which these are {count}; `waypost best` lists all" * (count < len(front))
    lines = [f"The Pareto front has {text.plural(len(front), 'trial')}{part}:"]
    for trial in map(results.summary, shown):
        values = text.pairs(text.shown_metrics(trial, metrics))
        parameters = text.pairs(text.shown_parameters(trial))
        lines.append(f"  {trial['name']}: {values}" + f" ({parameters})" * bool(parameters))
    return lines


def _explaining_lines(results: _core.Results) -> list[str]:
    if not results.objectives():
        return []
    lines = findings.top_lines(results.explain(results.objectives()))
    return [*lines, "`waypost explain` says more."] if lines else []
