"""The tuner, under the path that Ray Tune has."""

from waypost._driver.tuner import Tuner

__all__ = ["Tuner"]
