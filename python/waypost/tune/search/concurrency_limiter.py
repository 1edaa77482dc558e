"""Holds a searcher back until it has results."""

from waypost._policies.searchers.concurrency_limiter import ConcurrencyLimiter

__all__ = ["ConcurrencyLimiter"]
