"""PB2, under the path that Ray Tune has."""

from waypost.tune.schedulers._population import PB2

__all__ = ["PB2"]
