"""HyperBand, under the path that Ray Tune has."""

from waypost.tune.schedulers._native import HyperBandScheduler

__all__ = ["HyperBandScheduler"]
