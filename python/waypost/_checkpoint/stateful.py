"""Gets and sets the state of one object that has `state_dict`, or that is a random generator."""

import sys
from collections import OrderedDict
from collections.abc import Iterator
from typing import Any

from waypost._checkpoint import loaders, wrappers
from waypost._checkpoint.object_graph import is_module
from waypost._util import random_state

_LOCAL_STATE = "waypost_local_state"


def is_optimizer(value: Any) -> bool:
    return isinstance(getattr(value, "param_groups", None), list)


def optimized_by(optimizer: Any) -> list[Any]:
    """Its parameters, in the order by which its state numbers them."""
    return [each for group in optimizer.param_groups for each in group["params"]]


def is_lazy(tensor: Any) -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and torch.nn.parameter.is_lazy(tensor))


def _is_zero_optimizer(value: Any) -> bool:
    kind = getattr(sys.modules.get("torch.distributed.optim"), "ZeroRedundancyOptimizer", ())
    return isinstance(value, kind)


def state_of(part: Any) -> Any:
    if random_state.is_generator(part):
        return random_state.generator_state(part)
    if _is_zero_optimizer(part):
        # Its own state_dict needs every rank's shard to be sent to one rank first.
        groups = [{**group, "params": None} for group in part.param_groups]
        return {_LOCAL_STATE: part.optim.state_dict(), "param_groups": groups}
    if loaders.is_loader(part):
        return loaders.state_of(part)
    state = part.state_dict()
    is_model = type(state) is OrderedDict and is_module(part)
    if is_model and any(map(wrappers.may_be_wrapped, state)):
        setattr(state, wrappers.RECORD, wrappers.wrapped_in(part) or [])
    return state


def state_for(live: Any, loaded: Any) -> Any:
    """The state of a loaded object, under the names that the live one has."""
    state = state_of(loaded)
    if not (is_module(live) and type(state) is OrderedDict):
        return state
    members, attributes = wrappers.LiveNames(live).fit(state, vars(state))
    vars(state := OrderedDict(members)).update(attributes)
    return state


def load(part: Any, state: Any) -> None:
    if random_state.is_generator(part):
        if state is not None:  # A rank that a rescale added has no saved state.
            random_state.set_generator_state(part, state)
    elif _is_zero_optimizer(part) and _LOCAL_STATE in state:
        part.optim.load_state_dict(state[_LOCAL_STATE])
        for group, saved in zip(part.param_groups, state["param_groups"], strict=True):
            group.update(saved, params=group["params"])
    elif loaders.is_loader(part):
        loaders.load(part, state)
    else:
        part.load_state_dict(state)
        if is_optimizer(part):
            _undo_casts(part, state)


def _undo_casts(optimizer: Any, state: Any) -> None:
    """Give a loaded optimizer's state its saved dtypes, where torch gave it the parameters'."""
    optimizer = getattr(optimizer, "optimizer", optimizer)
    if not (isinstance(state, dict) and "state" in state and hasattr(optimizer, "state")):
        return
    # torch's own optimizers need their moments in the dtype that the parameters have now.
    is_stock = type(optimizer).__module__.startswith("torch.optim")
    numbers = (each for group in state.get("param_groups", ()) for each in group["params"])
    for number, parameter in zip(numbers, optimized_by(optimizer), strict=False):
        loaded = optimizer.state.get(parameter, {})
        for key, saved in state["state"].get(number, {}).items() if loaded else ():
            if key == "step" or not (hasattr(saved, "to") and hasattr(loaded.get(key), "to")):
                continue
            is_moment = is_stock and saved.shape == parameter.shape
            if loaded[key].dtype != saved.dtype and not is_moment:
                loaded[key] = saved.to(loaded[key].device, copy=True)


def can_load_from(live: Any, loaded: Any) -> bool:
    """Whether a loaded object's state is meant for the live one."""
    is_same_class = type(live).__qualname__ == type(loaded).__qualname__
    return is_same_class or (is_module(live) and is_module(loaded))


def counterparts(loaded: Any, live: Any) -> Iterator[tuple[Any, Any]]:
    """Pair the submodules, parameters and buffers of two modules by name."""
    if is_module(live):
        own = plain_parts_of(live)
        yield from ((part, own[key]) for key, part in plain_parts_of(loaded).items() if key in own)


def parts_of(module: Any) -> Iterator[tuple[str, Any]]:
    yield from module.named_modules()
    yield from module.named_parameters()
    yield from module.named_buffers()


def plain_parts_of(module: Any) -> dict[str, Any]:
    """The parts by the names that they would have without wrappers, which are left out."""
    wrapped = wrappers.wrapped_in(module) or ()
    return {wrappers.plain_name(name, wrapped): part for name, part in parts_of(module)}


def modes_of(module: Any) -> dict[str, bool]:
    """Whether each submodule is in training mode, and whether each parameter is trained."""
    modes = {name: part.training for name, part in module.named_modules()}
    return modes | {name: part.requires_grad for name, part in module.named_parameters()}


def set_modes(module: Any, modes: dict[str, bool]) -> None:
    for name, part in module.named_modules():
        part.training = modes.get(name, part.training)
    for name, part in module.named_parameters():
        if modes.get(name, part.requires_grad) != part.requires_grad:
            part.requires_grad_(modes[name])


def copy_modes(loaded: Any, live: Any) -> None:
    if is_module(live):
        wrapped = wrappers.wrapped_in(loaded) or []
        set_modes(live, wrappers.LiveNames(live).translate_modes(modes_of(loaded), wrapped))
