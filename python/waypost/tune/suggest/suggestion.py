"""`ConcurrencyLimiter` and `Searcher`, under the path that Ray 1.x has."""

from waypost.tune.search import ConcurrencyLimiter, Searcher

__all__ = ["ConcurrencyLimiter", "Searcher"]
