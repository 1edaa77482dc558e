"""The settings of a search, under the path that Ray Tune has."""

from waypost.tune._configs import TuneConfig

__all__ = ["TuneConfig"]
