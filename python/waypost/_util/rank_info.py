"""This process's rank among the processes that train one model."""

import os
import sys
from dataclasses import dataclass
from typing import Any

# The rank and the number of ranks, while a trial of with_workers runs.
of_trial: tuple[int, int] | None = None


@dataclass(frozen=True)
class PerRank:
    """Marks a value in a checkpoint's dict that each rank saves and restores separately."""

    value: Any
    # A rank that a rescale adds gets the first rank's value, where it would otherwise get None.
    falls_back_to_first: bool = False


def distributed() -> Any:
    """The torch.distributed module if it has a process group, and otherwise None."""
    module = sys.modules.get("torch.distributed")
    return module if module and getattr(module, "is_initialized", bool)() else None


def place() -> tuple[int, int]:
    """This process's rank, and the number of ranks."""
    if of_trial:
        return of_trial
    module = distributed()
    return (module.get_rank(), module.get_world_size()) if module else (0, 1)


def nodes() -> int:
    _, ranks = place()
    return max(1, ranks // int(os.environ.get("LOCAL_WORLD_SIZE") or ranks))
