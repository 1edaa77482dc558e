"""Schedulers and searchers by the names that Ray Tune gives them."""

import inspect
from typing import Any

from waypost._errors import UsageError
from waypost.tune import schedulers, search

_SCHEDULERS = {
    "fifo": schedulers.FIFOScheduler,
    "asha": schedulers.ASHAScheduler,
    "async_hyperband": schedulers.ASHAScheduler,
    "asynchyperband": schedulers.ASHAScheduler,
    "hyperband": schedulers.HyperBandScheduler,
    "median_stopping_rule": schedulers.MedianStoppingRule,
    "medianstopping": schedulers.MedianStoppingRule,
    "pbt": schedulers.PopulationBasedTraining,
    "pbt_replay": schedulers.PopulationBasedTrainingReplay,
    "pb2": schedulers.PB2,
    "resource_changing": schedulers.ResourceChangingScheduler,
}


def create_scheduler(scheduler: str, **kwargs: Any) -> Any:
    """The scheduler of that name, such as "asha". Keywords that it lacks are left out."""
    return _create("scheduler", scheduler, _SCHEDULERS, kwargs)


def create_searcher(search_alg: str, **kwargs: Any) -> Any:
    """The searcher of that name, such as "tpe". Keywords that it lacks are left out."""
    from waypost.tune.search.optuna import OptunaSearch

    searchers = {
        "random": search.BasicVariantGenerator,
        "variant_generator": search.BasicVariantGenerator,
        "sobol": search.SobolSearch,
        "tpe": search.TPESearch,
        "optuna": OptunaSearch,
    }
    return _create("searcher", search_alg, searchers, kwargs)


def _create(what: str, name: str, kinds: dict[str, Any], options: dict[str, Any]) -> Any:
    if (kind := kinds.get(str(name).lower())) is None:
        raise UsageError(f"Waypost has no {what} {name!r}. Choose from: {', '.join(kinds)}.")
    accepted = inspect.signature(kind).parameters
    return kind(**{key: value for key, value in options.items() if key in accepted})
