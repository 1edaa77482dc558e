"""Policies that decide which trials go on."""

from waypost.tune.schedulers._native import ASHAScheduler, AsyncHyperBandScheduler, FIFOScheduler

__all__ = ["ASHAScheduler", "AsyncHyperBandScheduler", "FIFOScheduler"]
