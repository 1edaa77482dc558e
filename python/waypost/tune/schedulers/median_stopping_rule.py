"""Median stopping, under the path that Ray Tune has."""

from waypost._policies.schedulers.native import MedianStoppingRule

__all__ = ["MedianStoppingRule"]
