"""The names that scripts take from `ray.train`."""

from waypost._driver.trainer import ScalingConfig
from waypost.tune import (
    Checkpoint,
    CheckpointConfig,
    FailureConfig,
    Result,
    RunConfig,
    SyncConfig,
    get_checkpoint,
    get_context,
    report,
)

__all__ = [
    "Checkpoint",
    "CheckpointConfig",
    "FailureConfig",
    "Result",
    "RunConfig",
    "ScalingConfig",
    "SyncConfig",
    "get_checkpoint",
    "get_context",
    "report",
]
