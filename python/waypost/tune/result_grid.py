"""A search's results, under the path that Ray Tune has."""

from waypost._results.result_grid import ResultGrid

__all__ = ["ResultGrid"]
