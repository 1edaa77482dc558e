"""`Result`, under the path that Ray 2.0 has."""

from waypost.tune import Result

__all__ = ["Result"]
