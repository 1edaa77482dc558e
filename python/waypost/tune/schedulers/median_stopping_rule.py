"""Median stopping, under the path that Ray Tune has."""

from waypost.tune.schedulers._native import MedianStoppingRule

__all__ = ["MedianStoppingRule"]
