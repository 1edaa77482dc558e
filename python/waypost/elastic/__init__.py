"""Data loading and optimising that stay correct when the number of ranks changes. Needs torch."""

from waypost.elastic._loader import DataLoader
from waypost.elastic._optimizer import AdaptiveOptimizer

__all__ = ["AdaptiveOptimizer", "DataLoader"]
