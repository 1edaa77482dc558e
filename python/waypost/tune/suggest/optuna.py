"""`OptunaSearch`, under the path that Ray 1.x has."""

from waypost.tune.search.optuna import OptunaSearch

__all__ = ["OptunaSearch"]
