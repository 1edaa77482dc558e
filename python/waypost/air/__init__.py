"""The names that scripts for Ray 2.0 to 2.6 take from `ray.air`."""

from waypost.air import config, session
from waypost.air.checkpoint import Checkpoint
from waypost.air.config import *  # noqa: F403
from waypost.air.result import Result

__all__ = ["Checkpoint", "Result", "session"]
__all__ += config.__all__
