"""PB2, under the path that Ray Tune has."""

from waypost._policies.schedulers.population import PB2

__all__ = ["PB2"]
