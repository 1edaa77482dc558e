"""Checkpoints: the `Checkpoint` class and its conversions."""

from waypost._checkpoint.checkpoint import Checkpoint
from waypost._checkpoint.loading import RANDOM_STATES_KEY

__all__ = ["RANDOM_STATES_KEY", "Checkpoint"]
