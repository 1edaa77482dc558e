"""`TuneBOHB`, under the path that Ray Tune has."""

from waypost._policies.searchers.bohb import TuneBOHB

__all__ = ["TuneBOHB"]
