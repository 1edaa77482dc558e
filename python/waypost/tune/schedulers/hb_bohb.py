"""The scheduler of Ray's BOHB pair."""

from waypost._policies.schedulers.native import HyperBandForBOHB

__all__ = ["HyperBandForBOHB"]
