"""Averages out the noise of an objective."""

from waypost._policies.searchers.repeater import TRIAL_INDEX, Repeater

__all__ = ["TRIAL_INDEX", "Repeater"]
