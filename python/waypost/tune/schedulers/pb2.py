"""PB2, under the path that Ray's documentation imports it from."""

from waypost.tune.schedulers._population import PB2

__all__ = ["PB2"]
