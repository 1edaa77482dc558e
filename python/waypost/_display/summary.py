"""The summary that is printed when a search ends."""

from collections import Counter
from typing import Any, TextIO

from waypost import _core
from waypost._display import text

_MAX_KINDS_OF_ERROR = 5


def print_summary(results: _core.Results, path: str, seconds: float, stream: TextIO) -> None:
    failed = results.with_status("ERROR")
    counts = {
        "finished": len(results.with_status("TERMINATED")),
        "failed": len(failed),
        "paused": len(results.with_status("PAUSED")),
        "unfinished": len(results.with_status("PENDING")),
    }
    tally = ", ".join(f"{count} {word}" for word, count in counts.items() if count)
    lines = [
        f"{text.plural(len(results), 'trial')}{': ' + tally if tally else ''}. "
        f"This run took {text.duration(seconds)}.",
        *_error_lines([results.summary(index)["error"] for index in failed]),
        *_best_lines(results),
        f"Results are in {path}",
    ]
    text.write_line(stream, "\n".join(lines))


def _error_lines(errors: list[dict[str, Any]]) -> list[str]:
    kinds = Counter((error["type"], error["message"].partition("\n")[0][:200]) for error in errors)
    return [
        f"  {count} with {name}: {headline}"
        for (name, headline), count in kinds.most_common(_MAX_KINDS_OF_ERROR)
    ]


def _best_lines(results: _core.Results) -> list[str]:
    objective = results.objective()
    index = results.best_trial(*objective, "last", skip_infinite=True) if objective else None
    if objective is None or index is None:
        return []
    trial = results.summary(index)
    parameters = text.pairs(text.shown_parameters(trial))
    return [
        f"Best trial: {trial['name']}, after {text.plural(trial['iteration'], 'iteration')}",
        f"  {text.pairs(text.shown_metrics(trial, objective[0]))}",
        *([f"  with {parameters}"] if parameters else []),
    ]
