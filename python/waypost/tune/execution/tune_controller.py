"""The search, as a scheduler sees it."""

from waypost._policies.tune_controller import TuneController

__all__ = ["TuneController"]
