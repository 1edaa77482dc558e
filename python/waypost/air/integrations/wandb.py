"""Ray's path to the Weights & Biases integration."""

from waypost.tune.integration.wandb import WandbLoggerCallback, setup_wandb

__all__ = ["WandbLoggerCallback", "setup_wandb"]
