"""HyperBand, under the path that Ray Tune has."""

from waypost._policies.schedulers.native import HyperBandScheduler

__all__ = ["HyperBandScheduler"]
