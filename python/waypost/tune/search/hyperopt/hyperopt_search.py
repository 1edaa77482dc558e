"""`HyperOptSearch`, under the path that Ray Tune has."""

from waypost._policies.searchers.hyperopt_search import HyperOptSearch

__all__ = ["HyperOptSearch"]
