"""The class form of a trainable."""

from waypost._worker.trainable import SaveResult, Trainable

__all__ = ["SaveResult", "Trainable"]
