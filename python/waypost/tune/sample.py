"""`search.sample`, under the path that Ray 1.x has."""

from waypost.tune.search import sample as _sample
from waypost.tune.search.sample import *  # noqa: F403

__all__: list[str] = []
__all__ += _sample.__all__
