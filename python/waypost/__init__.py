"""Waypost: hyperparameter search in which saving and resuming a trial are cheap and safe."""

from typing import TYPE_CHECKING

from waypost import _core, _lazy, tune
from waypost._checkpoint import Checkpoint
from waypost._errors import (
    BusyError,
    DamagedError,
    StorageError,
    TrialError,
    UsageError,
    WaypostError,
)
from waypost._machine import init, is_initialized, shutdown

if TYPE_CHECKING:
    from waypost import train
    from waypost._experiment import ExperimentHandle, GcDecision, TrialInfo, open_experiment
    from waypost._manager import CheckpointManager
    from waypost.tune import CheckpointConfig
else:
    __getattr__, __dir__ = _lazy.on_first_use(
        __name__,
        {
            ".elastic": "",
            ".train": "",
            "._experiment": "ExperimentHandle GcDecision TrialInfo open_experiment",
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
    "ExperimentHandle",
    "GcDecision",
    "StorageError",
    "TrialError",
    "TrialInfo",
    "UsageError",
    "WaypostError",
    "__version__",
    "init",
    "is_initialized",
    "open_experiment",
    "shutdown",
    "train",
    "tune",
]
