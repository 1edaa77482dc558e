"""Optuna's samplers as a searcher. It needs `pip install optuna`."""

from waypost.tune.search.optuna.optuna_search import OptunaSearch

__all__ = ["OptunaSearch"]
