"""Finds the experiments in a storage path."""

import os

from waypost._buckets import is_cached


def experiments_in(path: str) -> list[str]:
    """Their names, in order. An experiment holds none, and a bucket is not searched."""
    if is_cached(path) or _is_experiment(path) or not os.access(path, os.R_OK):
        return []
    names = os.listdir(path) if os.path.isdir(path) else []
    return sorted(name for name in names if _is_experiment(os.path.join(path, name)))


def _is_experiment(path: str) -> bool:
    return os.path.isfile(os.path.join(path, "experiment.json"))
