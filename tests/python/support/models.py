"""Small torch models, and the wrappers that change their names."""

import contextlib
import os
from collections import OrderedDict
from unittest import mock

import torch
from torch import nn


class Versioned(nn.Linear):
    """Like many a library's layer, it converts the weights of its first version as it loads."""

    _version = 2

    def _load_from_state_dict(self, state, prefix, metadata, *rest):
        if metadata.get("version") != 2:
            state[prefix + "weight"] = -state[prefix + "weight"]
        super()._load_from_state_dict(state, prefix, metadata, *rest)


class Residual(nn.Module):
    def __init__(self, module):
        super().__init__()
        self.module = module

    def forward(self, x):
        return x + self.module(x)


def network(**layers):
    return nn.Sequential(OrderedDict(layers))


def mixed():
    body = nn.Sequential(Versioned(4, 4), nn.BatchNorm1d(4), nn.Dropout(0.1))
    return network(body=body, skip=Residual(nn.Linear(4, 4)), head=nn.Linear(4, 2))


def train(model, optimizer, steps=2):
    for _ in range(steps):
        optimizer.zero_grad()
        model(torch.randn(8, 4)).square().mean().backward()
        optimizer.step()


def assert_same(model, other):
    pairs = zip(model.state_dict().values(), other.state_dict().values(), strict=True)
    assert all(torch.equal(*pair) for pair in pairs)


def compiled(model):
    return torch.compile(model, backend="eager")


def ddp(model):
    return nn.parallel.DistributedDataParallel(model)


def recomputed(model):
    from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper

    return checkpoint_wrapper(model)


def on_first_layer(wrap):
    def wrapped(model):
        name, layer = next(model.named_children())
        setattr(model, name, wrap(layer))
        return model

    return wrapped


WRAPPERS = {
    "plain": lambda model: model,
    "compile": compiled,
    "ddp": ddp,
    "compile(ddp)": lambda model: compiled(ddp(model)),
    "ddp(compile)": lambda model: ddp(compiled(model)),
    "compiled layer": on_first_layer(compiled),
    "parallel layer": on_first_layer(nn.DataParallel),
    "recomputed": recomputed,
    "all": lambda model: ddp(on_first_layer(lambda layer: compiled(recomputed(layer)))(model)),
}


@contextlib.contextmanager
def process_group():
    with mock.patch.dict(os.environ, GLOO_SOCKET_IFNAME="lo"):
        store = torch.distributed.HashStore()
        torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    try:
        yield
    finally:
        torch.distributed.destroy_process_group()
