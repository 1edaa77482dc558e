"""The functions that a trainable written for Ray 1.x or 2.0 calls."""

from waypost._worker.resources import PlacementGroupFactory
from waypost._worker.trial_api import get_context


def get_experiment_name() -> str:
    return get_context().get_experiment_name()


def get_local_rank() -> int:
    return get_context().get_local_rank()


def get_local_world_size() -> int:
    return get_context().get_local_world_size()


def get_node_rank() -> int:
    return get_context().get_node_rank()


def get_trial_dir() -> str:
    return get_context().get_trial_dir()


def get_trial_id() -> str:
    return get_context().get_trial_id()


def get_trial_name() -> str:
    return get_context().get_trial_name()


def get_trial_resources() -> PlacementGroupFactory:
    return get_context().get_trial_resources()


def get_world_rank() -> int:
    return get_context().get_world_rank()


def get_world_size() -> int:
    return get_context().get_world_size()
