"""The names that scripts for Ray 2.0 to 2.6 take from `ray.air`."""

from waypost.air import session
from waypost.air.checkpoint import Checkpoint
from waypost.air.config import CheckpointConfig, FailureConfig, RunConfig, ScalingConfig
from waypost.air.result import Result

__all__ = [
    "Checkpoint",
    "CheckpointConfig",
    "FailureConfig",
    "Result",
    "RunConfig",
    "ScalingConfig",
    "session",
]
