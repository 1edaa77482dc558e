"""`Repeater`, under the path that Ray 1.x has."""

from waypost.tune.search import Repeater

__all__ = ["Repeater"]
