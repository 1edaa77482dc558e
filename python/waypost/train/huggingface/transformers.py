"""The Transformers integration, for the loop of a `TorchTrainer`."""

from waypost.tune.integration.transformers import RayTrainReportCallback, prepare_trainer

__all__ = ["RayTrainReportCallback", "prepare_trainer"]
