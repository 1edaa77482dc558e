"""The searcher of Ray's BOHB pair, on Waypost's own TPE."""

from waypost.tune.search.bohb.bohb_search import TuneBOHB

__all__ = ["TuneBOHB"]
