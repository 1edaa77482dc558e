"""Waypost: hyperparameter search in which saving and resuming a trial are cheap and safe."""

from waypost import _core, train, tune
from waypost._checkpoint import Checkpoint
from waypost._errors import (
    BusyError,
    DamagedError,
    StorageError,
    TrialError,
    UsageError,
    WaypostError,
)
from waypost._experiment import open_experiment
from waypost._machine import init, is_initialized, shutdown
from waypost._manager import CheckpointManager
from waypost.tune import CheckpointConfig

__version__: str = _core.VERSION


def __getattr__(name: str) -> object:
    # It imports torch, so it waits until it is asked for.
    if name == "elastic":
        import importlib

        return importlib.import_module("waypost.elastic")
    raise AttributeError(f"module 'waypost' has no attribute {name!r}")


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
