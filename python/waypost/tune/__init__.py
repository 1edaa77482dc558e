"""Hyperparameter search, under Ray Tune's names."""

from waypost._checkpoint import Checkpoint
from waypost._domains import (
    choice,
    grid_search,
    lograndint,
    loguniform,
    qlograndint,
    qloguniform,
    qrandint,
    qrandn,
    quniform,
    randint,
    randn,
    sample_from,
    uniform,
)
from waypost.tune import schedulers
from waypost.tune._configs import CheckpointConfig, FailureConfig, RunConfig, TuneConfig
from waypost.tune._in_trial import (
    TuneContext,
    get_checkpoint,
    get_context,
    report,
    staging_dir,
    steps,
    track,
)
from waypost.tune._result import Result
from waypost.tune._result_grid import ResultGrid
from waypost.tune._trainable import with_resources
from waypost.tune._tuner import Tuner

__all__ = [
    "Checkpoint",
    "CheckpointConfig",
    "FailureConfig",
    "Result",
    "ResultGrid",
    "RunConfig",
    "TuneConfig",
    "TuneContext",
    "Tuner",
    "choice",
    "get_checkpoint",
    "get_context",
    "grid_search",
    "lograndint",
    "loguniform",
    "qlograndint",
    "qloguniform",
    "qrandint",
    "qrandn",
    "quniform",
    "randint",
    "randn",
    "report",
    "sample_from",
    "schedulers",
    "staging_dir",
    "steps",
    "track",
    "uniform",
    "with_resources",
]
