"""The summary that is printed when a search ends."""

from collections import Counter
from typing import Any, TextIO

from waypost import _core
from waypost._display import text

_MAX_KINDS_OF_ERROR = 5
_MAX_NAMED_TRIALS = 5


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
        *_silent_lines(results),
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


def _silent_lines(results: _core.Results) -> list[str]:
    silent = [index for index in results.with_status("TERMINATED") if not results.rows(index)]
    if not silent or results.objective() is None:
        return []
    ids = [results.summary(index)["id"] for index in silent[:_MAX_NAMED_TRIALS]]
    return [
        f"  {len(silent)} reported nothing: {', '.join(ids)}{', ...' * (len(silent) > len(ids))}"
    ]


def _best_lines(results: _core.Results) -> list[str]:
    if (objective := results.objective()) is None:
        return []
    if (index := results.best_trial(*objective, "last", skip_infinite=True)) is None:
        return [f"No trial is the best: none has a finite last value for {objective[0]!r}."]
    trial = results.summary(index)
    name = trial["name"] + text.failure_note(trial["status"])
    parameters = text.pairs(text.shown_parameters(trial))
    return [
        f"Best trial: {name}, after {text.plural(trial['iteration'], 'iteration')}",
        f"  {text.pairs(text.shown_metrics(trial, objective[0]))}",
        *([f"  with {parameters}"] if parameters else []),
    ]
