"""hyperopt's TPE as a searcher. It needs `pip install hyperopt`."""

from waypost.tune.search.hyperopt.hyperopt_search import HyperOptSearch

__all__ = ["HyperOptSearch"]
