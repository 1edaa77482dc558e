"""The settings of a search, under the path that Ray Tune has."""

from waypost._driver.configs import TuneConfig

__all__ = ["TuneConfig"]
