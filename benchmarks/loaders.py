"""Each system's way to load what its saver wrote into tensors that exist already."""

from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from savers import State, orbax_checkpointer, torch_checkpointing_manager

Loader = Callable[[State], Any]


def copy_into(state: State, loaded: Mapping[str, Any]) -> None:
    for name, tensor in state.items():
        tensor.copy_(torch.as_tensor(loaded[name]))


def make_loader(system: str, directory: Path) -> Loader:
    """`directory` is the one that the last save was given."""
    if system == "waypost":
        import waypost

        def load_latest(state: State) -> None:
            latest = waypost.CheckpointManager(directory.parent).latest()
            assert latest
            latest.load_into(state)

        return load_latest
    if system == "safetensors":
        from safetensors.torch import load_file

        # It only maps the file, so the copy is what reads it.
        return lambda state: copy_into(state, load_file(directory / "state"))
    if system == "Orbax":
        checkpointer = orbax_checkpointer()
        return lambda state: copy_into(state, checkpointer.restore(directory))
    if system == "torch_checkpointing":
        manager = torch_checkpointing_manager(saves=False)
        return lambda state: manager.load(directory, into={"state": state})
    from torch.distributed.checkpoint import load  # type: ignore[attr-defined]

    return lambda state: load(state, checkpoint_id=directory, no_dist=True)
