"""Waypost: hyperparameter search in which saving and resuming a trial are cheap and safe."""

from typing import TYPE_CHECKING

from waypost import _core, tune
from waypost._checkpoint import Checkpoint
from waypost._errors import (
    BusyError,
    DamagedError,
    StorageError,
    TrialError,
    UsageError,
    WaypostError,
)
from waypost._lazy import on_first_use
from waypost._machine import init, is_initialized, shutdown

if TYPE_CHECKING:
    from waypost import train
    from waypost._experiment import open_experiment
    from waypost._manager import CheckpointManager
    from waypost.tune import CheckpointConfig
else:
    __getattr__, __dir__ = on_first_use(
        __name__,
        {
            ".elastic": "",
            ".train": "",
            "._experiment": "open_experiment",
            "._manager": "CheckpointManager",
            ".tune": "CheckpointConfig",
        },
    )

__version__: str = _core.VERSION


__all__ = [
    "BusyError",
    "Checkpoint",
    "CheckpointConfig",
    "CheckpointManager",
    "DamagedError",
    "StorageError",
    "TrialError",
    "UsageError",
    "WaypostError",
    "init",
    "is_initialized",
    "open_experiment",
    "shutdown",
    "train",
    "tune",
]
