"""The configs, under the path that Ray 2.0 has."""

from waypost._driver.trainer import ScalingConfig
from waypost.tune import CheckpointConfig, FailureConfig, RunConfig

__all__ = ["CheckpointConfig", "FailureConfig", "RunConfig", "ScalingConfig"]
