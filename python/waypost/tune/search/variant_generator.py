"""Takes a space apart, for searchers that convert spaces."""

from collections.abc import Iterator, Mapping
from typing import Any

from waypost._space.domains import Choice, Domain, grid_search
from waypost._space.parameters import is_grid, is_parameter, members_of, options_of, parameters_in

__all__ = ["grid_search", "parse_spec_vars"]

_Entry = tuple[tuple[Any, ...], Any]


def parse_spec_vars(spec: Mapping[Any, Any]) -> tuple[list[_Entry], list[_Entry], list[_Entry]]:
    """The constants, the distributions and the grids, each as (path of keys, value).

    A grid is given as a `Categorical` of its values.
    """
    entries = list(_entries(dict(spec), ()))
    return (
        [(path, value) for path, value in entries if not is_parameter(value)],
        [(path, value) for path, value in entries if isinstance(value, Domain)],
        [(path, Choice(options_of(value))) for path, value in entries if is_grid(value)],
    )


def _entries(container: Any, parent: tuple[Any, ...]) -> Iterator[_Entry]:
    for key, value in members_of(container):
        if not is_parameter(value) and any(True for _ in parameters_in(value, False)):
            yield from _entries(value, (*parent, key))
        else:
            yield (*parent, key), value
