"""PBT, under the path that Ray Tune has."""

from waypost.tune.schedulers import PopulationBasedTraining, PopulationBasedTrainingReplay

__all__ = ["PopulationBasedTraining", "PopulationBasedTrainingReplay"]
