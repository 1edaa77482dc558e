"""Schedulers and searchers by the names that Ray Tune gives them."""

import inspect
from typing import Any

from waypost import _core
from waypost._policies.schedulers.base import FIFOScheduler
from waypost._policies.schedulers.native import (
    ASHAScheduler,
    HyperBandForBOHB,
    HyperBandScheduler,
    MedianStoppingRule,
)
from waypost._policies.schedulers.population import PB2, PopulationBasedTraining
from waypost._policies.schedulers.replay import PopulationBasedTrainingReplay
from waypost._policies.schedulers.resizing import ResourceChangingScheduler
from waypost._policies.searchers.basic_variant import BasicVariantGenerator
from waypost._policies.searchers.native import AutoSearch, GPSearch, SobolSearch, TPESearch
from waypost._util.errors import UsageError
from waypost._util.user_warnings import warn_of_input

_SCHEDULERS = {
    "fifo": FIFOScheduler,
    "asha": ASHAScheduler,
    "async_hyperband": ASHAScheduler,
    "asynchyperband": ASHAScheduler,
    "hyperband": HyperBandScheduler,
    "hb_bohb": HyperBandForBOHB,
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
    from waypost._policies.searchers.bayesopt_search import BayesOptSearch
    from waypost._policies.searchers.bohb import TuneBOHB
    from waypost._policies.searchers.hyperopt_search import HyperOptSearch
    from waypost._policies.searchers.optuna_search import OptunaSearch

    searchers = {
        "random": BasicVariantGenerator,
        "variant_generator": BasicVariantGenerator,
        "sobol": SobolSearch,
        "tpe": TPESearch,
        "gp": GPSearch,
        "auto": AutoSearch,
        "optuna": OptunaSearch,
        "hyperopt": HyperOptSearch,
        "bayesopt": BayesOptSearch,
        "bohb": TuneBOHB,
    }
    return _create("searcher", search_alg, searchers, kwargs)


def _create(what: str, name: str, kinds: dict[str, Any], options: dict[str, Any]) -> Any:
    if (kind := kinds.get(str(name).lower())) is None:
        raise UsageError(f"Waypost has no {what} {name!r}. Choose from: {', '.join(kinds)}.")
    accepted = inspect.signature(kind).parameters
    known = {key for each in kinds.values() for key in inspect.signature(each).parameters}
    # A script may pass every kind's keywords, but none can mean to lose its seed or its space.
    for key in sorted(
        options.keys() - accepted.keys() - (known - {"seed", "random_state", "space"})
    ):
        hint = _core.did_you_mean(key, list(accepted)) or f" It takes: {', '.join(accepted)}."
        warn_of_input("ignored", f"The {what} {name!r} ignores {key}=.{hint}", key)
    return kind(**{key: value for key, value in options.items() if key in accepted})
