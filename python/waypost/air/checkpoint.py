"""`Checkpoint`, under the path that Ray 2.0 has."""

from waypost.tune import Checkpoint

__all__ = ["Checkpoint"]
