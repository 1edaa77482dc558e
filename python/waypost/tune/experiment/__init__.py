"""Descriptions of a search, and of its trials."""

from waypost._driver.run import Experiment
from waypost.tune.experiment.trial import Trial

__all__ = ["Experiment", "Trial"]
