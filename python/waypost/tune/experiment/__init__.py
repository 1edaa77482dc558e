"""Descriptions of a search, and of its trials."""

from waypost.tune.experiment._experiment import Experiment
from waypost.tune.experiment.trial import Trial

__all__ = ["Experiment", "Trial"]
