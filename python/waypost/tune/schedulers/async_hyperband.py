"""ASHA, under the path that Ray Tune has."""

from waypost.tune.schedulers._native import ASHAScheduler, AsyncHyperBandScheduler

__all__ = ["ASHAScheduler", "AsyncHyperBandScheduler"]
