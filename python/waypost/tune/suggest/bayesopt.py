"""`BayesOptSearch`, under the path that Ray 1.x has."""

from waypost.tune.search.bayesopt import BayesOptSearch

__all__ = ["BayesOptSearch"]
