"""A search's results, under the path that Ray Tune has."""

from waypost.tune._result_grid import ResultGrid

__all__ = ["ResultGrid"]
