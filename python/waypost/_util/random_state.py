"""Seeding, saving and restoring the random generators of Python, NumPy and torch."""

import array
import contextlib
import random
import sys
from collections.abc import Iterator
from typing import Any

from waypost._util import gpus


def is_generator(value: Any) -> bool:
    numpy, torch = sys.modules.get("numpy.random"), sys.modules.get("torch")
    return bool(
        isinstance(value, random.Random)
        or value is random
        or (numpy and value is numpy)
        or (numpy and isinstance(value, (numpy.Generator, numpy.RandomState)))
        or (torch and isinstance(value, torch.Generator))
    )


def generator_state(generator: Any) -> Any:
    if hasattr(generator, "getstate"):
        version, words, next_gaussian = generator.getstate()
        return version, array.array("I", words).tobytes(), next_gaussian
    if hasattr(generator, "bit_generator"):
        return generator.bit_generator.state
    if hasattr(generator, "standard_normal"):
        return generator.get_state(legacy=False)
    return generator.get_state()


def set_generator_state(generator: Any, state: Any) -> None:
    if hasattr(generator, "setstate"):
        version, words, next_gaussian = state
        generator.setstate((version, tuple(array.array("I", words)), next_gaussian))
    elif hasattr(generator, "bit_generator"):
        generator.bit_generator.state = state
    else:
        generator.set_state(state)


def global_states() -> dict[str, Any]:
    states = {"python": generator_state(random)}
    if numpy := sys.modules.get("numpy.random"):
        states["numpy"] = generator_state(numpy.mtrand._rand)
    if torch := sys.modules.get("torch"):
        states["torch"] = torch.get_rng_state()
        if gpus.has_started():
            states["cuda"] = torch.cuda.get_rng_state_all()
            states["cuda_device"] = gpus.own_index()
    return states


def set_global_states(states: dict[str, Any]) -> None:
    set_generator_state(random, states["python"])
    if "numpy" in states:
        import numpy

        numpy.random.set_state(states["numpy"])
    if "torch" in states:
        import torch

        torch.set_rng_state(states["torch"])
        if states.get("cuda") and torch.cuda.is_available():
            _set_cuda_states(torch, states["cuda"], states.get("cuda_device"))


def _set_cuda_states(torch: Any, saved: list[Any], saved_own: int | None) -> None:
    # Until CUDA starts, torch queues seeds and states, and it then applies the seeds last.
    torch.cuda.init()
    by_device = dict(enumerate(saved))
    if saved_own is not None and (own := gpus.own_index()) is not None:
        # A rank that has moved to another node may have another of the devices that it sees.
        by_device[saved_own], by_device[own] = (
            by_device.get(own, saved[saved_own]),
            saved[saved_own],
        )
    for index, state in by_device.items():
        if index < torch.cuda.device_count():
            torch.cuda.set_rng_state(state, index)


def plain_global_states() -> dict[str, Any]:
    """The states of `global_states`, with lists and bytes in place of arrays and tensors."""
    states = global_states()
    if "numpy" in states:
        inner = states["numpy"]["state"]
        inner.update(
            {key: value.tolist() for key, value in inner.items() if hasattr(value, "tolist")}
        )
    if "torch" in states:
        states["torch"] = states["torch"].numpy().tobytes()
    if "cuda" in states:
        states["cuda"] = [each.numpy().tobytes() for each in states["cuda"]]
    return states


def set_plain_global_states(states: dict[str, Any]) -> None:
    def tensor(data: bytes) -> Any:
        import torch

        return torch.frombuffer(bytearray(data), dtype=torch.uint8)

    states = dict(states)
    if "torch" in states:
        states["torch"] = tensor(states["torch"])
    if "cuda" in states:
        states["cuda"] = [tensor(each) for each in states["cuda"]]
    set_global_states(states)


def seed_all(seed: int) -> None:
    random.seed(seed)
    if numpy := sys.modules.get("numpy.random"):
        numpy.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.manual_seed(seed)


def seed_from_numpy() -> int | None:
    """A seed from NumPy's global generator, so that `numpy.random.seed` fixes a search."""
    numpy = sys.modules.get("numpy.random")
    return int.from_bytes(numpy.bytes(4), "little") if numpy else None


@contextlib.contextmanager
def seeded(seed: int) -> Iterator[None]:
    """Seed the global generators for a block, and restore their states afterwards."""
    import numpy.random

    before = global_states()
    random.seed(seed)
    numpy.random.seed(seed)
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
    try:
        yield
    finally:
        set_global_states(before)
