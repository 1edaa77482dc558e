"""`HyperOptSearch`, under the path that Ray 1.x has."""

from waypost.tune.search.hyperopt import HyperOptSearch

__all__ = ["HyperOptSearch"]
