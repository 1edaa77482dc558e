"""The interface between a search and what chooses its configs."""

from waypost._policies.searchers.base import Searcher

__all__ = ["Searcher"]
