"""Ray's other name for the base of searchers."""

from waypost._policies.searchers.base import SearchAlgorithm

__all__ = ["SearchAlgorithm"]
