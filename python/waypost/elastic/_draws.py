"""Makes the random draws of a dataset or a sampler depend on a seed alone."""

import collections
import contextlib
import functools
import random
import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy.random
import torch.utils.data

from waypost._util import random_state

# Longer containers are taken to hold data, and the search for generators gives up after a while.
_LONGEST_CONTAINER = 100
_MOST_OBJECTS = 10_000

# In a loader's worker process, the generators of its copy of the dataset.
_of_worker: list[Any] = []


def generators_in(*owners: Any) -> list[Any]:
    """The generators among the owners' attributes, at any depth."""
    found: list[Any] = []
    seen: set[int] = set()
    unvisited = collections.deque(owners)
    while unvisited and len(seen) < _MOST_OBJECTS:
        value = unvisited.popleft()
        if id(value) in seen or isinstance(value, type | types.ModuleType | random.SystemRandom):
            continue
        seen.add(id(value))
        if random_state.is_generator(value):
            found.append(value)
        else:
            unvisited += _members(value)
    return found


def _members(value: Any) -> list[Any]:
    if isinstance(value, types.MethodType):
        return [value.__self__]
    if isinstance(value, functools.partial):
        return [value.func, *value.args, *value.keywords.values()]
    if isinstance(value, dict | list | tuple):
        if len(value) > _LONGEST_CONTAINER:
            return []
        return list(value.values() if isinstance(value, dict) else value)
    return list(getattr(value, "__dict__", {}).values())


def _with_global(generators: Sequence[Any]) -> list[Any]:
    return [random, torch.default_generator, numpy.random.mtrand._rand, *generators]


def _seed(generators: Sequence[Any], seed: int) -> None:
    # Each gets another seed, since torch's and NumPy's would otherwise draw the same bits.
    for offset, generator in enumerate(generators):
        own = (seed + offset) % 2**32
        if isinstance(generator, torch.Generator):
            generator.manual_seed(own)
        elif bits := getattr(generator, "bit_generator", None):
            bits.state = type(bits)(own).state
        else:
            generator.seed(own)


@contextlib.contextmanager
def seeded(generators: Sequence[Any], seed: int) -> Iterator[None]:
    """Seed these and the CPU's global generators for a block, and restore them afterwards."""
    generators = _with_global(generators)
    states = list(map(random_state.generator_state, generators))
    _seed(generators, seed)
    try:
        yield
    finally:
        for generator, state in zip(generators, states, strict=True):
            random_state.set_generator_state(generator, state)


def start_worker(collate: Any, init: Callable[[int], None] | None, worker: int) -> None:
    """Run the user's `worker_init_fn`, which may make generators, and then find them all."""
    if init:
        init(worker)
    info = torch.utils.data.get_worker_info()
    assert info is not None
    _of_worker[:] = generators_in(info.dataset, collate)


class SeededIndexes(list[int]):
    """A batch's indexes, which seed the worker that unpickles them, just before it loads them.

    torch has no hook for each batch, and a wrapper would hide the dataset from `get_worker_info`.
    """

    def __init__(self, indexes: list[int], seed: int) -> None:
        super().__init__(indexes)
        self._seed = seed

    def __reduce__(self) -> tuple[Any, ...]:
        return _arrive, (list(self), self._seed)


def _arrive(indexes: list[int], seed: int) -> list[int]:
    if torch.utils.data.get_worker_info():
        _seed(_with_global(_of_worker), seed)
    return indexes
