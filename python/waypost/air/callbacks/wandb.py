"""The Weights & Biases callback, under the path that Ray 2.0 has."""

from waypost.tune.integration.wandb import WandbLoggerCallback

__all__ = ["WandbLoggerCallback"]
