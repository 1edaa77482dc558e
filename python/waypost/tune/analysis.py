"""What `tune.run` gives."""

from waypost._results.analysis import ExperimentAnalysis

__all__ = ["ExperimentAnalysis"]
