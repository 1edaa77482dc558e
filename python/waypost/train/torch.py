"""Ray Train's names for data-parallel training in torch, built on `tune.with_workers`."""

from waypost.train._torch_ranks import get_device, prepare_data_loader, prepare_model
from waypost.train._torch_trainer import TorchConfig, TorchTrainer

__all__ = ["TorchConfig", "TorchTrainer", "get_device", "prepare_data_loader", "prepare_model"]
