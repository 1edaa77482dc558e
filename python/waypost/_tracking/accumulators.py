"""Recognises plain containers and objects that carry state from one step to the next.

A scratch buffer or a list of losses also changes at each step, and needs no tracking. So a change
counts only if it has the pattern of a replay buffer, running statistics, averaged weights, a
best score or an order that is shuffled in place.
"""

import sys
from collections import Counter, deque
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import pairwise
from typing import Any

from waypost._checkpoint import object_graph, summary
from waypost._checkpoint.object_graph import Path
from waypost._tracking import variables

_MAX_DEPTH = 3
_COMPARED_ROWS = 64
_MAX_SHUFFLED_ITEMS = 1 << 20
_HEAD = 16
# A first step often fills what later steps only overwrite, so two changes in a row are needed.
_LOOKS_COMPARED = 3


@dataclass
class _Look:
    """One container or object, as one step found it."""

    value: Any  # This keeps its id from being used again.
    length: int = 0
    head: Any = None
    total: int | None = None  # A sum that is the same for every order of the items.
    numbers: dict[Path, float] = field(default_factory=dict)
    counters: dict[str, int] = field(default_factory=dict)  # The trial's whole-number variables.
    arrays: dict[Path, str] = field(default_factory=dict)


class Accumulators:
    def __init__(self) -> None:
        self._looks: dict[int, list[_Look]] = {}

    def look(
        self, found: dict[str, Any], skipped: set[int], models: list[Any]
    ) -> Iterator[tuple[Path, str]]:
        """Yield the path and the kind of each such object. `models` are the tracked ones."""
        earlier, self._looks = self._looks, {}
        counters = {name: value for name, value in found.items() if type(value) is int}
        # A state_dict shares its memory with the model, and is restored with it.
        weights = {_address(each) for m in models for each in (*m.parameters(), *m.buffers())}
        weights.discard(None)
        named: set[str] = set()
        for path, value in _candidates(found, skipped):
            if id(value) in self._looks or path[0] in named:
                continue
            looks = earlier.get(id(value), [])[1 - _LOOKS_COMPARED :]
            looks.append(_look_at(value, looks, len(path) == 1, skipped, counters, weights))
            self._looks[id(value)] = looks
            if len(looks) == _LOOKS_COMPARED and (kind := _kind_of(looks, models)):
                named.add(path[0])
                yield path, kind


def _candidates(found: dict[str, Any], skipped: set[int]) -> Iterator[tuple[Path, Any]]:
    for path, value in variables.walk(found, _MAX_DEPTH - 1, lambda each: id(each) not in skipped):
        if id(value) not in skipped and not object_graph.is_stateful(value):
            is_sequence = isinstance(value, list | deque) or _is_numpy(value)
            if is_sequence or isinstance(value, dict) or object_graph.is_plain(value):
                yield path, value


def _look_at(
    value: Any,
    earlier: list[_Look],
    is_variable: bool,
    skipped: set[int],
    counters: dict[str, int],
    weights: set[int | None],
) -> _Look:
    look = _Look(value, counters=counters)
    if isinstance(value, list | deque):
        look.length = len(value)
        look.head = [id(value[i]) for i in range(min(_HEAD, len(value)))]
    elif _is_numpy(value):
        look.head = summary.text_of(value)
    if earlier and look.length == earlier[-1].length and look.head != earlier[-1].head:
        look.total = _total(value)
    if is_variable and not _is_numpy(value):
        for path, leaf in summary.leaves(value, (), skips=lambda each, _: id(each) in skipped):
            if type(leaf) in (int, float):
                look.numbers[path] = leaf
            elif _has_many_values(leaf) and _address(leaf) not in weights:
                look.arrays[path] = summary.text_of(leaf)
    return look


def _kind_of(looks: list[_Look], models: list[Any]) -> str | None:
    last = looks[-1]
    if all(a.length < b.length for a, b in pairwise(looks)) and _holds_array(last.value[-1]):
        return "buffer"
    if last.total is not None and last.total == looks[-2].total:
        return "shuffled order"
    changing = [
        text.partition("#")[0]
        for path, text in last.arrays.items()
        if all(
            path in a.arrays and a.arrays[path] != b.arrays.get(path) for a, b in pairwise(looks)
        )
    ]
    series = {path: [each.numbers.get(path) for each in looks] for path in last.numbers}
    # A copy of the loop's counter, as in a dict of metrics, is no count of its own.
    counters = [[each.counters.get(name) for each in looks] for name in last.counters]
    if changing and any(_counts_up(each) and each not in counters for each in series.values()):
        return "running state"
    if object_graph.is_plain(last.value) and any(
        len(path) == 1 and path[0].lstrip("_").startswith("best") and _only_improves(each)
        for path, each in series.items()
    ):
        return "best score in"
    for model in models:
        trained = [each for each in model.parameters() if each.requires_grad and each.numel() > 1]
        if changing and trained and Counter(map(summary.layout_of, trained)) <= Counter(changing):
            return "copy of the weights"
    return None


def _counts_up(values: list[Any]) -> bool:
    if None in values:
        return False
    steps = [b - a for a, b in pairwise(values)]
    # A time or a score may also rise, but not by whole numbers.
    return all(step >= 1 and abs(step - round(step)) < 1e-6 for step in steps)


def _only_improves(values: list[Any]) -> bool:
    if None in values or values[0] == values[-1]:
        return False
    return values in (sorted(values), sorted(values, reverse=True))


def _total(value: Any) -> int | None:
    if not _is_numpy(value):
        return sum(map(id, value)) if len(value) <= _MAX_SHUFFLED_ITEMS else None
    if value.size > _MAX_SHUFFLED_ITEMS or value.ndim == 0 or value.dtype.kind not in "iuf":
        return None
    numpy = sys.modules["numpy"]
    # Labels or a mask that each step writes anew may hold the same values too.
    if len(numpy.unique(value[:_COMPARED_ROWS], axis=0)) < min(len(value), _COMPARED_ROWS):
        return None
    return hash(numpy.sort(value, axis=None).tobytes())


def _holds_array(item: Any) -> bool:
    found = object_graph.walk(item, enters=lambda path, _: len(path) < _MAX_DEPTH)
    return any(_has_many_values(each) for _, each in found)


def _has_many_values(value: Any) -> bool:
    return summary.is_array_like(value) and any(extent > 1 for extent in value.shape)


def _is_numpy(value: Any) -> bool:
    return isinstance(value, getattr(sys.modules.get("numpy"), "ndarray", ()))


def _address(array: Any) -> int | None:
    is_plain = type(array).__name__ in ("Tensor", "Parameter") and not array.is_sparse
    return array.data_ptr() if is_plain else None
