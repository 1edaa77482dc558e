"""`Trial`, under the path that Ray 1.x has."""

from waypost.tune.experiment import Trial

__all__ = ["Trial"]
