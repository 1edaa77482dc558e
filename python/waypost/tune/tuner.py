"""The tuner, under the path that Ray Tune has."""

from waypost.tune._tuner import Tuner

__all__ = ["Tuner"]
