"""The MLflow callback, under the path that Ray 2.0 has."""

from waypost.tune.integration.mlflow import MLflowLoggerCallback

__all__ = ["MLflowLoggerCallback"]
