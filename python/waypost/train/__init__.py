"""The names that scripts take from `ray.train`."""

from waypost.air import config as _config
from waypost.air.config import *  # noqa: F403
from waypost.tune import Checkpoint, Result, SyncConfig, get_checkpoint, get_context, report

__all__ = ["Checkpoint", "Result", "SyncConfig", "get_checkpoint", "get_context", "report"]
__all__ += _config.__all__
