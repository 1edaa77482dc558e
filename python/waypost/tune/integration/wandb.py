"""Logs trials to Weights & Biases."""

from collections.abc import Callable
from typing import Any

from waypost._trackers.in_trial import setup_wandb
from waypost._trackers.wandb_callback import WandbLoggerCallback
from waypost.tune.integration._mixins import set_up_first

__all__ = ["WandbLoggerCallback", "setup_wandb", "wandb_mixin"]


def wandb_mixin(func: Callable[..., Any]) -> Callable[..., Any]:
    """Ray's older decorator. It calls `setup_wandb(config)` before the trainable."""
    return set_up_first(setup_wandb, func)
