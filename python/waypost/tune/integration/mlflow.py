"""Logs trials to MLflow."""

from collections.abc import Callable
from typing import Any

from waypost._trackers.in_trial import setup_mlflow
from waypost._trackers.mlflow_callback import MLflowLoggerCallback
from waypost.tune.integration._mixins import set_up_first

__all__ = ["MLflowLoggerCallback", "mlflow_mixin", "setup_mlflow"]


def mlflow_mixin(func: Callable[..., Any]) -> Callable[..., Any]:
    """Ray's older decorator. It calls `setup_mlflow(config)` before the trainable."""
    return set_up_first(setup_mlflow, func)
