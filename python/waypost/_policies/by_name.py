"""Schedulers and searchers by the names that Ray Tune gives them."""

import inspect
from typing import Any

from waypost._policies.schedulers.base import FIFOScheduler
from waypost._policies.schedulers.native import (
    ASHAScheduler,
    HyperBandScheduler,
    MedianStoppingRule,
)
from waypost._policies.schedulers.population import PB2, PopulationBasedTraining
from waypost._policies.schedulers.replay import PopulationBasedTrainingReplay
from waypost._policies.schedulers.resizing import ResourceChangingScheduler
from waypost._policies.searchers.basic_variant import BasicVariantGenerator
from waypost._policies.searchers.native import SobolSearch, TPESearch
from waypost._util.errors import UsageError

_SCHEDULERS = {
    "fifo": FIFOScheduler,
    "asha": ASHAScheduler,
    "async_hyperband": ASHAScheduler,
    "asynchyperband": ASHAScheduler,
    "hyperband": HyperBandScheduler,
    "median_stopping_rule": MedianStoppingRule,
    "medianstopping": MedianStoppingRule,
    "pbt": PopulationBasedTraining,
    "pbt_replay": PopulationBasedTrainingReplay,
    "pb2": PB2,
    "resource_changing": ResourceChangingScheduler,
}


def create_scheduler(scheduler: str, **kwargs: Any) -> Any:
    """The scheduler of that name, such as "asha". Keywords that it lacks are left out."""
    return _create("scheduler", scheduler, _SCHEDULERS, kwargs)


def create_searcher(search_alg: str, **kwargs: Any) -> Any:
    """The searcher of that name, such as "tpe". Keywords that it lacks are left out."""
    from waypost._policies.searchers.optuna_search import OptunaSearch

    searchers = {
        "random": BasicVariantGenerator,
        "variant_generator": BasicVariantGenerator,
        "sobol": SobolSearch,
        "tpe": TPESearch,
        "optuna": OptunaSearch,
    }
    return _create("searcher", search_alg, searchers, kwargs)


def _create(what: str, name: str, kinds: dict[str, Any], options: dict[str, Any]) -> Any:
    if (kind := kinds.get(str(name).lower())) is None:
        raise UsageError(f"Waypost has no {what} {name!r}. Choose from: {', '.join(kinds)}.")
    accepted = inspect.signature(kind).parameters
    return kind(**{key: value for key, value in options.items() if key in accepted})
