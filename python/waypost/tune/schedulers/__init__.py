"""Policies that decide which trials go on."""

from waypost._policies.schedulers.native import (
    ASHAScheduler,
    AsyncHyperBandScheduler,
    HyperBandForBOHB,
    HyperBandScheduler,
    MedianStoppingRule,
)
from waypost._policies.schedulers.population import PB2, PopulationBasedTraining
from waypost._policies.schedulers.replay import PopulationBasedTrainingReplay
from waypost._policies.schedulers.resizing import ElasticScheduler
from waypost.tune.schedulers.resource_changing_scheduler import ResourceChangingScheduler
from waypost.tune.schedulers.trial_scheduler import FIFOScheduler, TrialScheduler

__all__ = [
    "PB2",
    "ASHAScheduler",
    "AsyncHyperBandScheduler",
    "ElasticScheduler",
    "FIFOScheduler",
    "HyperBandForBOHB",
    "HyperBandScheduler",
    "MedianStoppingRule",
    "PopulationBasedTraining",
    "PopulationBasedTrainingReplay",
    "ResourceChangingScheduler",
    "TrialScheduler",
]
