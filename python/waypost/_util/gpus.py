"""This process's GPUs, as torch sees them. Nothing here imports torch or starts CUDA."""

import sys
from typing import Any

from waypost._util import rank_info
from waypost._util.background_call import BackgroundCall

# Every rank has queued its last collective before any waits, so this covers only a device's queue.
_QUEUE_SECONDS = 60

# The part of a device that the running trial was granted.
share = 1.0
_abandoned: BackgroundCall | None = None


def has_started() -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and torch.cuda.is_initialized())


def _in_use() -> list[int]:
    """A rank sees its neighbours' devices too, and touching one would make a context there."""
    torch = sys.modules["torch"]
    if (count := torch.cuda.device_count()) <= 1:
        return [0]
    return [index for index in range(count) if torch._C._cuda_hasPrimaryContext(index)]


def own_index() -> int | None:
    """The one device that this process trains on, or None if that is not certain.

    Some code names its device without making it current, and so gets an empty context on another.
    """
    cuda, used = sys.modules["torch"].cuda, _in_use()
    if len(used) > 1:
        used = [index for index in used if cuda.memory_allocated(index)]
    if len(used) == 1:
        return used[0]
    distributed = rank_info.distributed()
    is_rank = distributed and distributed.get_world_size() > 1
    return int(cuda.current_device()) if is_rank else None


def stored_name(device: Any) -> str:
    """A device's name in a checkpoint, where "cuda" stands for the own device of any rank."""
    return "cuda" if device.type == "cuda" and device.index == own_index() else str(device)


def device_named(name: str) -> str:
    """The device for a stored name. A run may resume with fewer GPUs, or with none."""
    kind, _, index = name.partition(":")
    if kind != "cuda":
        return name
    import torch

    if not torch.cuda.is_available():
        return "cpu"
    if index and int(index) < torch.cuda.device_count():
        return name
    own = own_index()
    return f"cuda:{torch.cuda.current_device() if own is None else own}"


def finish_collectives() -> None:
    """Wait for this rank's devices. NCCL only queues a collective, and the peers need all of it."""
    global _abandoned
    distributed = rank_info.distributed()
    if not (has_started() and distributed and distributed.get_world_size() > 1):
        return
    # A device that waits for a dead peer never finishes, and that wait cannot be interrupted.
    call = BackgroundCall(_synchronize, _in_use())
    if not call.wait(0 if is_stuck() else _QUEUE_SECONDS):
        _abandoned = call
        raise TimeoutError(
            f"This rank timed out after {_QUEUE_SECONDS:g} s while it waited for its GPU's last "
            "work. Another rank has died, or has not joined a collective operation. Every rank "
            "must call the same ones."
        )
    call.result()


def is_stuck() -> bool:
    """Whether `finish_collectives` has given up on a device that is still busy."""
    return _abandoned is not None and not _abandoned.wait(0)


def _synchronize(devices: list[int]) -> None:
    for index in devices:
        sys.modules["torch"].cuda.synchronize(index)
