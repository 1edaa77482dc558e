"""Holds a searcher back until it has results."""

from waypost._policies.searchers.wrapper import ConcurrencyLimiter

__all__ = ["ConcurrencyLimiter"]
