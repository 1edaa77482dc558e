"""The error class, under the path that Ray Tune has."""

from waypost._errors import TuneError

__all__ = ["TuneError"]
