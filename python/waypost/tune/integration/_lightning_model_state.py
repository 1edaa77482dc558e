"""What training changes in a model and its optimizers, and Lightning's checkpoint leaves out."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from waypost._util.errors import UsageError

# Each value by the name of its module or parameter, and of its attribute.
Modes = dict[tuple[str, str], Any]
# For each optimizer and each of its groups, the parameters' names. One outside the model has None.
Groups = list[list[list[str | None]]]


def modes_of(model: torch.nn.Module) -> Modes:
    """What is frozen, and what is in eval mode."""
    modes: Modes = {
        (name, "requires_grad"): each.requires_grad for name, each in model.named_parameters()
    }
    return modes | {(name, "training"): each.training for name, each in model.named_modules()}


def set_modes(model: torch.nn.Module, modes: Modes) -> None:
    owners: dict[str, Any] = dict(model.named_modules()) | dict(model.named_parameters())
    for (name, attribute), value in modes.items():
        if name in owners:
            setattr(owners[name], attribute, value)


def groups_of(model: torch.nn.Module, optimizers: Sequence[Any]) -> Groups:
    names = {id(each): name for name, each in model.named_parameters()}
    return [
        [[names.get(id(each)) for each in group["params"]] for group in optimizer.param_groups]
        for optimizer in optimizers
    ]


def add_saved_groups(model: torch.nn.Module, optimizers: Sequence[Any], saved: Groups) -> None:
    """Give the optimizers the parameters that they gained in training, so that their states fit."""
    parameters = dict(model.named_parameters())

    def named(names: list[str | None]) -> list[torch.Tensor]:
        if not parameters.keys() >= set(names):
            raise UsageError(
                "The trial cannot resume, because its optimizer gained parameters in training "
                "that this LightningModule does not have. Make them in its __init__."
            )
        return [parameters[str(name)] for name in names]

    built = groups_of(model, optimizers)
    for optimizer, has, had in zip(optimizers, built, saved, strict=False):
        for group, own, names in zip(optimizer.param_groups, has, had, strict=False):
            if names[: len(own)] == own:
                group["params"] += named(names[len(own) :])
        for names in had[len(has) :]:
            optimizer.add_param_group({"params": named(names)})


@contextlib.contextmanager
def added_groups_following(optimizer: Any, built: int) -> Iterator[None]:
    """Set aside the groups after the first `built`, then change them as the block did the first.

    The config did not build them, but their settings come from the first group or its defaults.
    """
    added = optimizer.param_groups[built:]
    if not added:
        yield
        return
    del optimizer.param_groups[built:]
    parameters = [each for group in added for each in group["params"]]
    states = {each: optimizer.state.pop(each) for each in parameters if each in optimizer.state}
    before = dict(optimizer.param_groups[0])
    yield
    after = optimizer.param_groups[0]
    for group in added:
        for key in (group.keys() & before.keys()) - {"params", "param_names"}:
            if group[key] == before[key]:
                group[key] = after[key]
            elif key in ("lr", "initial_lr") and before[key]:
                group[key] = group[key] * (after[key] / before[key])
    optimizer.param_groups += added
    optimizer.state.update(states)


def copy_of_weights(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    return {name: each.detach().to("cpu", copy=True) for name, each in _weights(model).items()}


def since_replaced(
    model: torch.nn.Module, copies: dict[str, torch.Tensor]
) -> dict[str, torch.Tensor]:
    """Those of the copies that the model now has other values for."""
    return {
        name: copies[name]
        for name, each in _weights(model).items()
        if name in copies and not _is_same(each.detach().cpu(), copies[name])
    }


def set_weights(model: torch.nn.Module, weights: dict[str, torch.Tensor]) -> None:
    for name, each in _weights(model).items():
        if name in weights:
            each.detach().copy_(weights[name])


def _weights(model: torch.nn.Module) -> dict[str, torch.Tensor]:
    named = [*model.named_parameters(), *model.named_buffers()]
    return {
        name: each
        for name, each in named
        if type(each) in (torch.Tensor, torch.nn.Parameter)
        and each.layout == torch.strided
        and not (each.is_meta or each.is_quantized)
    }


def _is_same(first: torch.Tensor, second: torch.Tensor) -> bool:
    if (first.shape, first.dtype) != (second.shape, second.dtype):
        return False
    # Bytes are compared, since a NaN differs from itself.
    return torch.equal(*(each.flatten().contiguous().view(torch.uint8) for each in (first, second)))
