"""The names of some keys that results have."""

from waypost.tune.result import TIME_THIS_ITER_S, TRAINING_ITERATION

__all__ = ["TIME_THIS_ITER_S", "TRAINING_ITERATION"]
