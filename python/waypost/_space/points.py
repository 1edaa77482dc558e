"""Reads and checks the configs that a user gives a searcher as points."""

from collections.abc import Iterable, Iterator, Mapping
from numbers import Real
from typing import Any

from waypost import _core
from waypost._space.domains import Choice, Numeric
from waypost._space.parameters import SCALARS, is_grid, joined, members_of
from waypost._space.templates import opened_like
from waypost._util import user_warnings
from waypost._util.scalars import plain_scalar


def nested(point: Mapping[Any, Any], space: Mapping[Any, Any]) -> dict[Any, Any]:
    """The point in the shape of the space, with its objects opened.

    The key "a/b" becomes key "b" of a dict under "a", unless the space has "a/b" itself.
    """
    grouped: dict[Any, Any] = {}
    for key, value in opened_like(dict(point), space).items():
        head, slash, rest = str(key).partition("/")
        if slash and key not in space:
            grouped[head] = {**grouped.get(head, {}), rest: value}
        elif isinstance(value, dict) and key in grouped:
            grouped[key] = {**grouped[key], **value}
        else:
            grouped[key] = value
    return {
        key: nested(value, space[key]) if _both_dicts(value, space.get(key)) else value
        for key, value in grouped.items()
    }


def overlaid(config: Any, point: Any, space: Any) -> Any:
    if not _both_dicts(point, space):
        return point
    return config | {key: overlaid(config.get(key), point[key], space.get(key)) for key in point}


def warn_of_unusable_values(points: Iterable[Mapping[Any, Any]], space: dict[Any, Any]) -> None:
    """Warn once for each parameter that evaluated points lack, or give an impossible value."""
    problems: dict[str, str] = {}
    for point in points:
        problems = dict(_unusable(nested(point, space), space, "")) | problems
    for path, problem in problems.items():
        user_warnings.warn_of_input("points", f"An evaluated point {problem}", path)


def warn_of_unknown_keys(points: Iterable[Mapping[Any, Any]], space: dict[Any, Any]) -> None:
    """Warn of each key of `points_to_evaluate` that the space lacks."""
    unknown = {path: hint for each in points for path, hint in _unknown(nested(each, space), space)}
    for path, hint in unknown.items():
        message = f"points_to_evaluate has '{path}', which the space lacks.{hint or ' Remove it.'}"
        user_warnings.warn_of_input("points", message, path)


def _unknown(point: Any, space: Any, parent: str = "") -> Iterator[tuple[str, str]]:
    for key, value in point.items() if _both_dicts(point, space) else ():
        if key in space:
            yield from _unknown(value, space[key], joined(parent, key))
        else:
            yield joined(parent, key), _core.did_you_mean(str(key), list(map(str, space)))


def _unusable(point: Any, space: Any, parent: str) -> Iterator[tuple[str, str]]:
    given = {str(key): plain_scalar(value) for key, value in members_of(point)}
    spare = sorted(given.keys() - {str(key) for key, _ in members_of(space)})
    for key, domain in members_of(space):
        path, value = joined(parent, key), given.get(str(key))
        if not isinstance(domain, Numeric | Choice):
            yield from _unusable(value, domain, path)
        elif str(key) not in given:
            has = f" It has {', '.join(map(repr, spare[:5]))}, which the space lacks." * bool(spare)
            yield path, f"has no '{path}', so it teaches nothing about that. Give it one.{has}"
        elif not _is_possible(value, domain):
            yield (
                path,
                f"has {value!r:.60} for '{path}', which {domain!r:.80} cannot give, so it counts "
                "as the nearest end or not at all. Widen the space, or leave that point out.",
            )


def _is_possible(value: Any, domain: Numeric | Choice) -> bool:
    if isinstance(domain, Numeric):
        return isinstance(value, Real) and bool(domain.lower <= value <= domain.upper)
    options = [plain_scalar(each) for each in domain.categories]
    return any(type(each) not in SCALARS for each in (value, *options)) or value in options


def _both_dicts(value: Any, space: Any) -> bool:
    return isinstance(value, dict) and isinstance(space, dict) and not is_grid(space)
