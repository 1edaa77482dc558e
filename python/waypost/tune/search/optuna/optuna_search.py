"""The searcher that drives an Optuna study."""

from waypost._policies.searchers.optuna_search import OptunaSearch

__all__ = ["OptunaSearch"]
