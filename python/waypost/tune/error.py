"""The error class, under the path that Ray Tune has."""

from waypost._util.errors import TuneError

__all__ = ["TuneError"]
