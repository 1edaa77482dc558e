"""Puts what a search has found into words, for its summary, the command and errors."""

from typing import Any

from waypost import _core
from waypost._display import text

_TOP_PARAMETERS = 4
_TOP_ADVICE = 3


def why_none_is_feasible(results: _core.Results) -> str | None:
    """A sentence that names the nearest trial, or None if some trial meets the constraints."""
    if not results.settings().get("constraints") or results.is_any_feasible():
        return None
    nearest = results.nearest_to_feasible()
    reported = (index for index in range(len(results)) if results.rows(index))
    if (index := next(reported, None) if nearest is None else nearest) is None:
        return None
    trial = results.summary(index)
    which = "The nearest is" if nearest is not None else "One is"
    return (
        f"No trial meets the constraints. {which} {trial['id']}, where "
        f"{' and '.join(trial['broken_constraints'])}."
    )


def tally(counts: dict[str, int], stopped_early: int) -> str:
    """`counts` are by status."""
    notes = {"TERMINATED": f" ({stopped_early} stopped early)" * bool(stopped_early)}
    return ", ".join(
        f"{count} {text.status_word(status)}{notes.get(status, '')}"
        for status, count in counts.items()
        if count
    )


def top_lines(explanation: dict[str, Any]) -> list[str]:
    """The importances that can be trusted, and the first advice."""
    lines = []
    for found in explanation["importances"]:
        if found["shares"] and len(found["shares"]) > 1 and not found["doubt"]:
            top = list(found["shares"].items())[:_TOP_PARAMETERS]
            shares = ", ".join(f"{text.cell(name)} {share:.0%}" for name, share in top)
            lines.append(f"What mattered to {text.cell(found['metric'])}: {shares}")
    return lines + [each["message"] for each in explanation["advice"][:_TOP_ADVICE]]
