"""Policies that decide which trials go on."""

from waypost.tune.schedulers._elastic import ElasticScheduler
from waypost.tune.schedulers._native import (
    ASHAScheduler,
    AsyncHyperBandScheduler,
    HyperBandScheduler,
    MedianStoppingRule,
)
from waypost.tune.schedulers._population import PB2, PopulationBasedTraining
from waypost.tune.schedulers._replay import PopulationBasedTrainingReplay
from waypost.tune.schedulers.resource_changing_scheduler import ResourceChangingScheduler
from waypost.tune.schedulers.trial_scheduler import FIFOScheduler, TrialScheduler

__all__ = [
    "PB2",
    "ASHAScheduler",
    "AsyncHyperBandScheduler",
    "ElasticScheduler",
    "FIFOScheduler",
    "HyperBandScheduler",
    "MedianStoppingRule",
    "PopulationBasedTraining",
    "PopulationBasedTrainingReplay",
    "ResourceChangingScheduler",
    "TrialScheduler",
]
