"""`TuneBOHB`, under the path that Ray 1.x has."""

from waypost.tune.search.bohb import TuneBOHB

__all__ = ["TuneBOHB"]
