"""Averages out the noise of an objective."""

from waypost._policies.searchers.wrapper import TRIAL_INDEX, Repeater
from waypost._util import moved

__all__ = ["TRIAL_INDEX", "Repeater"]

__getattr__ = moved.moved_members(__name__)
