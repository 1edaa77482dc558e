"""`BayesOptSearch`, under the path that Ray Tune has."""

from waypost._policies.searchers.bayesopt_search import BayesOptSearch

__all__ = ["BayesOptSearch"]
