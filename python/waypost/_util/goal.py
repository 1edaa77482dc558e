"""Checks a search's objectives and constraints, and puts them in the form that the engine takes."""

from collections.abc import Mapping, Sequence
from numbers import Real
from typing import Any

from waypost import _core
from waypost._util import checks, metric_values
from waypost._util.errors import UsageError

# A metric or a mode: one, or one for each of several objectives.
Names = str | list[str] | None
# Each is [metric, low, high], in the order of the metrics.
Constraints = list[list[Any]]


def listed(names: Names) -> list[str]:
    return list(names) if isinstance(names, list) else [names] if names else []


def checked_objectives(metric: Any, mode: Any) -> tuple[Names, Names]:
    """A list of one is the same as its member."""
    metric, mode = _one_or_list(metric), _one_or_list(mode)
    names = metric if isinstance(metric, list) else [] if metric is None else [metric]
    if metric == [] or not all(isinstance(each, str) for each in names):
        raise UsageError(f"metric must be a metric's name or a list of them, not {metric!r}.")
    for each in mode if mode and isinstance(mode, list) else [mode]:
        checks.one_of("mode", each, "min", "max", *[None] * (each is mode))
    _core.check_goal(metric, mode, None)
    return metric, mode


def _one_or_list(given: Any) -> Any:
    if not isinstance(given, list | tuple):
        return given
    return given[0] if len(given) == 1 else list(given)


def checked_constraints(given: Any) -> Constraints:
    checks.instance("constraints", given, Mapping, 'a dict such as {"latency": (None, 0.005)}')
    rows = []
    for metric, bounds in (given or {}).items():
        is_pair = isinstance(bounds, Sequence) and len(bounds) == 2 and all(map(_is_bound, bounds))
        if not (isinstance(metric, str) and is_pair):
            raise UsageError(
                f"constraints must give each metric's name a pair (low, high), of which either "
                f"may be None, not {metric!r}: {bounds!r:.60}."
            )
        rows.append([metric, *(None if each is None else float(each) for each in bounds)])
    rows.sort(key=lambda row: str(row[0]))
    _core.check_goal(None, None, rows)
    return rows


def _is_bound(value: Any) -> bool:
    return value is None or isinstance(value, Real)


def violations(constraints: Constraints, result: Mapping[str, Any]) -> list[float]:
    """How far the result is beyond each bound: at most 0 within it, infinite without a value."""
    found = {row[0]: metric_values.find(result, row[0]) for row in constraints}
    numbers = {
        name: float(each) if isinstance(each, Real) else None for name, each in found.items()
    }
    return _core.violations(constraints, numbers)
