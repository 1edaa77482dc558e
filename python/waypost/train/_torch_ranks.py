"""Gives a rank its process group, its device, and its share of the data."""

import os
from collections.abc import Iterator
from typing import Any

import torch
from torch.utils import _pytree, data

from waypost import tune
from waypost._util import checks, rank_info
from waypost._util.errors import UsageError

_KEPT_OPTIONS = (
    "batch_size",
    "collate_fn",
    "drop_last",
    "generator",
    "in_order",
    "multiprocessing_context",
    "num_workers",
    "persistent_workers",
    "pin_memory",
    "prefetch_factor",
    "timeout",
    "worker_init_fn",
)


def get_device() -> torch.device:
    """This rank's GPU, or the CPU if it has none."""
    if not torch.cuda.is_available():
        return torch.device("cpu")
    return torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))


def join_process_group(backend: str | None = None) -> None:
    device = get_device()
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if not torch.distributed.is_initialized():
        torch.distributed.init_process_group(backend or _default_backend(device))


def _default_backend(device: torch.device) -> str:
    # NCCL refuses two ranks on one GPU, as a fraction of one for each may give.
    gpus = tune.get_context().get_trial_resources().required_resources.get("GPU", 1)
    return "nccl" if device.type == "cuda" and gpus >= 1 else "gloo"


def prepare_model(
    model: torch.nn.Module,
    move_to_device: bool | torch.device = True,
    parallel_strategy: str | None = "ddp",
    parallel_strategy_kwargs: dict[str, Any] | None = None,
) -> torch.nn.Module:
    """Move the model to this rank's device and, if there are several ranks, wrap it in DDP."""
    if parallel_strategy not in ("ddp", None):
        raise UsageError(
            f"parallel_strategy must be 'ddp' or None, not {parallel_strategy!r}. To shard the "
            "model, pass None and call torch.distributed.fsdp.fully_shard on it."
        )
    device = move_to_device if isinstance(move_to_device, torch.device) else get_device()
    if move_to_device:
        model = model.to(device)
    if parallel_strategy is None or rank_info.place()[1] == 1:
        return model
    join_process_group()
    options: dict[str, Any] = {"device_ids": [device]} if device.type == "cuda" else {}
    options |= parallel_strategy_kwargs or {}
    return torch.nn.parallel.DistributedDataParallel(model, **options)


def prepare_data_loader(
    data_loader: "data.DataLoader[Any]",
    add_dist_sampler: bool = True,
    move_to_device: bool = True,
    auto_transfer: bool = True,
) -> Any:
    """A loader of this rank's share of the samples, on its device. `batch_size` is for each rank.

    With several ranks, call `loader.sampler.set_epoch(epoch)` to shuffle each epoch anew.
    `auto_transfer` copies batches to a GPU without waiting.
    """
    if not isinstance(data_loader, data.DataLoader):
        raise UsageError(
            f"prepare_data_loader takes torch's DataLoader, not a {type(data_loader).__name__}."
        )
    if add_dist_sampler and rank_info.place()[1] > 1 and not _splits_itself(data_loader):
        data_loader = _split(data_loader)
    device = get_device()
    if move_to_device and device.type != "cpu":
        return _OnDevice(data_loader, device, auto_transfer)
    return data_loader


def _splits_itself(loader: "data.DataLoader[Any]") -> bool:
    samplers = loader.sampler, getattr(loader.batch_sampler, "sampler", None)
    return isinstance(loader.dataset, data.IterableDataset) or any(
        isinstance(each, data.DistributedSampler) for each in samplers
    )


def _split(loader: "data.DataLoader[Any]") -> "data.DataLoader[Any]":
    given: Any = loader.sampler
    has_own_batches = loader.batch_sampler is not None and loader.batch_size is None
    if has_own_batches:
        raise UsageError(
            "prepare_data_loader cannot split a batch_sampler. Build that on a DistributedSampler, "
            "or split it yourself and pass add_dist_sampler=False."
        )
    is_in_order = type(given) is data.SequentialSampler
    is_shuffled = type(given) is data.RandomSampler and not given.replacement
    if not (is_in_order or is_shuffled) or len(given) != len(loader.dataset):  # type: ignore[arg-type]
        checks.ignored(
            "sampler",
            f"prepare_data_loader replaces the {type(given).__name__} with a shuffle of the whole "
            "dataset. To keep it, split it by rank yourself and pass add_dist_sampler=False.",
        )
    rank, ranks = rank_info.place()
    kept = {name: getattr(loader, name) for name in _KEPT_OPTIONS if hasattr(loader, name)}
    sampler: Any = data.DistributedSampler(loader.dataset, ranks, rank, shuffle=not is_in_order)
    return data.DataLoader(loader.dataset, sampler=sampler, **kept)


class _OnDevice:
    def __init__(self, loader: Any, device: torch.device, non_blocking: bool) -> None:
        self._loader, self._device, self._non_blocking = loader, device, non_blocking

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return getattr(self._loader, name)

    def __len__(self) -> int:
        return len(self._loader)

    def __iter__(self) -> Iterator[Any]:
        for batch in self._loader:
            yield _pytree.tree_map(self._moved, batch)

    def _moved(self, value: Any) -> Any:
        if isinstance(value, torch.Tensor):
            return value.to(self._device, non_blocking=self._non_blocking)
        return value
