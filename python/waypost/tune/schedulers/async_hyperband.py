"""ASHA, under the path that Ray Tune has."""

from waypost._policies.schedulers.native import ASHAScheduler, AsyncHyperBandScheduler

__all__ = ["ASHAScheduler", "AsyncHyperBandScheduler"]
