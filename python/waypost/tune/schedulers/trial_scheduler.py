"""The interface between a search and its scheduler."""

from waypost._policies.schedulers.base import FIFOScheduler, TrialScheduler

__all__ = ["FIFOScheduler", "TrialScheduler"]
