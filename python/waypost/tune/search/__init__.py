"""Algorithms that choose configs."""

from waypost.tune.search.searcher import Searcher

__all__ = ["Searcher"]
