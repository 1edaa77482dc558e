"""Completes the state of torchdata's and Accelerate's loaders, whose own state is inexact."""

from typing import Any

from waypost._util import random_state
from waypost._util.classes import is_a

_EXTRA = "waypost_position"


def is_loader(value: Any) -> bool:
    return _is_prepared(value) or is_a(value, "torchdata.stateful_dataloader", "StatefulDataLoader")


def state_of(loader: Any) -> dict[str, Any]:
    own = loader.state_dict() if hasattr(_inner(loader), "state_dict") else {}
    generators = [random_state.generator_state(each) for each in _generators(loader)]
    # Accelerate seeds each epoch's order with this counter.
    return {**own, _EXTRA: {"generators": generators, "passes": vars(loader).get("iteration")}}


def load(loader: Any, state: dict[str, Any]) -> None:
    state, inner = dict(state), _inner(loader)
    extra = state.pop(_EXTRA, None)
    if state:
        loader.load_state_dict(state)
    if state and not state.get("_iterator_finished"):
        extra = extra and {**extra, "generators": []}  # The loader draws this pass's order again.
    elif state and hasattr(inner, "next_iter_state"):
        # It would load in its next pass, with one more draw from the restored generators.
        with random_state.seeded(0):
            inner._iterator = inner._get_iterator()
    if extra:
        for generator, saved in zip(_generators(loader), extra["generators"], strict=False):
            random_state.set_generator_state(generator, saved)
        if extra["passes"] is not None:
            loader.iteration = extra["passes"]


def order_of(loader: Any) -> dict[str, Any]:
    """What decides the loader's next order, besides the global generators."""
    samplers = _samplers(loader)
    return {
        "epochs": [each.epoch for each in samplers if hasattr(each, "epoch")],
        "generators": [random_state.generator_state(each) for each in _generators(loader)],
    }


def _is_prepared(value: Any) -> bool:
    return is_a(value, "accelerate.data_loader", "DataLoaderAdapter")


def _inner(loader: Any) -> Any:
    return loader.base_dataloader if _is_prepared(loader) else loader


def _samplers(loader: Any) -> list[Any]:
    found = [_inner(loader)]
    for each in found:
        inner = (getattr(each, name, None) for name in ("sampler", "batch_sampler"))
        found += [sampler for sampler in inner if sampler is not None]
    return found[1:]


def _generators(loader: Any) -> list[Any]:
    owners = (_inner(loader), *_samplers(loader))
    # A sampler that has an epoch makes its generator late, and seeds it again for each pass.
    found = (getattr(each, "generator", None) for each in owners if not hasattr(each, "epoch"))
    return [each for each in found if random_state.is_generator(each)]
