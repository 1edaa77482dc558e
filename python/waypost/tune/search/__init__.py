"""Algorithms that choose configs."""

from waypost._policies.by_name import create_searcher
from waypost._policies.searchers.native import AutoSearch, GPSearch, SobolSearch, TPESearch
from waypost._space.domains import grid_search
from waypost.tune.search import sample
from waypost.tune.search.basic_variant import BasicVariantGenerator
from waypost.tune.search.concurrency_limiter import ConcurrencyLimiter
from waypost.tune.search.repeater import Repeater
from waypost.tune.search.search_algorithm import SearchAlgorithm
from waypost.tune.search.searcher import Searcher

__all__ = [
    "AutoSearch",
    "BasicVariantGenerator",
    "ConcurrencyLimiter",
    "GPSearch",
    "Repeater",
    "SearchAlgorithm",
    "Searcher",
    "SobolSearch",
    "TPESearch",
    "create_searcher",
    "grid_search",
    "sample",
]
