"""Checkpoints: the `Checkpoint` class, its conversions, and the standalone manager."""

from waypost._checkpoint.checkpoint import Checkpoint
from waypost._checkpoint.loading import RANDOM_STATES_KEY

__all__ = ["RANDOM_STATES_KEY", "Checkpoint"]
