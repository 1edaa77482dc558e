"""A Gaussian process as a searcher. It needs `pip install bayesian-optimization`."""

from waypost.tune.search.bayesopt.bayesopt_search import BayesOptSearch

__all__ = ["BayesOptSearch"]
