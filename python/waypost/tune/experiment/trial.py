"""The trial that callbacks, policies and analyses are given."""

from waypost._policies.trial import Trial

__all__ = ["Trial"]
