"""Finds the constants of a space that were probably meant to be searched."""

import contextlib
import inspect
import re
import sys
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from waypost._space import fields, other_tools
from waypost._space.domains import Integer
from waypost._space.other_tools import Spelling
from waypost._space.parameters import (
    MAX_MEMBERS,
    Drawn,
    class_parameters,
    first_parameter,
    is_grid,
    joined,
    options_of,
    parameters_in,
)
from waypost._util import user_warnings
from waypost._util.scalars import plain_scalar

# The settings that take one value, so that a list of several is a list of candidates.
_SINGLE_VALUED = re.compile(
    r"lr|learning_rate|momentum|weight_decay|batch_size|max_depth|n_estimators|num_leaves"
    r"|num_layers|n_layers|optimizer"
)
# The settings that are themselves a pair of bounds.
_BOUNDS = re.compile(r"(.*_)?(clip|clamp|bounds|limits)")
_MAX_DEPTH = 20


class Reviewed(dict[Any, Any]):
    """A space whose look-alikes have been warned of, so that a search does not warn again."""


@dataclass(frozen=True)
class Lookalike:
    path: str
    problem: str  # It follows the path in a sentence.
    spelling: Spelling | None = None


def warn_of_lookalikes(
    space: Mapping[Any, Any], *, repeats: bool, understood: Collection[str]
) -> None:
    for found in lookalikes_in(space, repeats=repeats, understood=understood):
        advice = f" To search it, write {found.spelling.in_python()}." if found.spelling else ""
        message = f"'{found.path}' in the space {found.problem}.{advice}"
        user_warnings.warn_of_input("space", message, found.path)


def lookalikes_in(
    space: Mapping[Any, Any], *, repeats: bool = False, understood: Collection[str] = ()
) -> Iterator[Lookalike]:
    """`repeats` is whether there are several samples. The searcher reads `understood` tools."""
    varies = any(parameters_in(dict(space), enters_objects=False))
    only_lists = len(space) > 1 and all(_candidates(each) for each in space.values())
    finder = _Finder(varies, not varies and (repeats or only_lists), understood)
    for key, value in space.items():
        # This is only advice, so a value that cannot be inspected must not stop the search.
        with contextlib.suppress(Exception):
            yield from finder.find(value, str(key), str(key), 0)


@dataclass
class _Finder:
    varies: bool  # Whether the space has one of our distributions.
    wants_lists_searched: bool  # Whether the search makes little sense otherwise.
    understood: Collection[str]
    entered: dict[int, Any] = field(default_factory=dict)  # It holds them, so no id is reused.

    def find(self, value: Any, path: str, name: str, depth: int) -> Iterator[Lookalike]:
        """`name` is empty for a list's member or an option, where a bare list says nothing."""
        if id(value) in self.entered:
            return
        if isinstance(value, Integer) and repr(value) == "randint(0, 1)":
            problem = "is randint(0, 1), which excludes its upper bound and so is always 0"
            yield Lookalike(path, problem, Spelling("randint", [0, 2]))
            return
        if isinstance(value, Drawn) or is_grid(value):
            inner = [(option, path, "") for option in options_of(value)[:MAX_MEMBERS]]
        elif found := self._judge(value, path, name.lower()):
            yield found
            return
        elif isinstance(value, list | tuple) and not fields.is_record(value):
            inner = [(each, joined(path, i), "") for i, each in enumerate(value[:MAX_MEMBERS])]
        else:
            inner = [(each, joined(path, key), str(key)) for key, each in _named(value).items()]
        if inner:
            self.entered[id(value)] = value
        # No searcher looks into an object that has not been opened.
        finder = replace(self, understood=()) if fields.is_record(value) else self
        paths: set[str] = set()
        for member, where, key in inner if depth < _MAX_DEPTH else ():
            for found in finder.find(member, where, key, depth + 1):
                if found.path not in paths:
                    paths.add(found.path)
                    yield found

    def _judge(self, value: Any, path: str, name: str) -> Lookalike | None:
        as_is = "so every trial gets it as it is"
        if tool := other_tools.tool_of(value):
            if tool in self.understood:
                return None
            problem = f"is a distribution of {tool}, which is not drawn here, {as_is}"
            if tool == "Ray":
                problem += ". Import tune from waypost"
            return Lookalike(path, problem, other_tools.of_object(value))
        if inspect.isfunction(value) and other_tools.is_uncalled(value):
            problem = f"is the function {value.__name__} itself, which was not called"
            return Lookalike(path, problem, Spelling(value.__name__))
        if isinstance(value, type) and class_parameters(value):
            problem = "is a class, whose distributions are not drawn. Give an instance of it"
            return Lookalike(path, problem) if name else None
        if fields.is_record(value) and first_parameter(value) is not None:
            problem = (
                "has the same distributions as other keys, and they are drawn only there. Remove "
                "those keys to have the object's fields drawn"
            )
            return Lookalike(path, problem)
        if fields.is_omegaconf(value) and not isinstance(value, Mapping):
            value = list(fields.fields_of(value).values())
        named = _named(value) if isinstance(value, Mapping) else {}
        if "grid_search" in named:
            problem = "has other keys beside grid_search, so it is no grid. Move them out"
            return Lookalike(path, problem) if _candidates(named["grid_search"]) else None
        if spelling := self._spelling(named or value, name, is_nested="/" in path):
            return Lookalike(path, f"is the constant {value!r:.80}, {as_is}", spelling)
        return None

    def _spelling(self, value: Any, name: str, *, is_nested: bool) -> Spelling | None:
        is_single = bool(_SINGLE_VALUED.fullmatch(name))
        if isinstance(value, dict):
            return None if self.varies and _BOUNDS.fullmatch(name) else other_tools.of_dict(value)
        if isinstance(value, str):
            if is_single and re.fullmatch(r"[\w.-]+(, ?[\w.-]+)+", value):
                value = f"choice({value})"
            return other_tools.of_text(value)
        if not (name and (options := _candidates(value))):
            return None
        is_plural = name.endswith(("s", "shape", "range")) and not name.startswith(("n_", "num_"))
        is_suspect = (self.wants_lists_searched and not is_nested) or isinstance(value, range)
        if not (is_single or (is_suspect and not is_plural)):
            return None
        if isinstance(value, tuple) and len(value) <= 3 and not isinstance(value[0], str):
            prior = value[2] if len(value) == 3 else "uniform"
            if isinstance(prior, str):
                return other_tools.range_of(value[0], value[1], "log" in prior)
        if isinstance(value, range) and value.step == 1:
            return other_tools.range_of(value[0], value[-1])
        return other_tools.choice_of(options)


def _named(value: Any) -> dict[Any, Any]:
    """The members of a small dict or record. Another mapping may load its values when asked."""
    if isinstance(value, dict):
        return value if len(value) <= MAX_MEMBERS else {}
    return fields.fields_of(value) if fields.is_record(value) else {}


def _candidates(value: Any) -> list[Any]:
    """The first members of a sequence of two or more different numbers or texts."""
    numpy = sys.modules.get("numpy")
    is_array = numpy and isinstance(value, numpy.ndarray) and value.ndim == 1
    if not (is_array or type(value) in (list, tuple, range)):
        return []
    first = [plain_scalar(each) for each in value[:MAX_MEMBERS]]
    is_plain = all(each is None or isinstance(each, int | float | str) for each in first)
    return first if is_plain and len(set(first)) == len(first) > 1 else []
