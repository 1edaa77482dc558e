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
from waypost._errors import TuneError
from waypost.tune import experiment, logger, schedulers, search, stopper, utils
from waypost.tune._by_name import create_scheduler, create_searcher
from waypost.tune._configs import CheckpointConfig, FailureConfig, ResumeConfig, RunConfig, SyncConfig, TuneConfig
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
from waypost.tune._run import run, run_experiments
from waypost.tune._tuner import Tuner
from waypost.tune._wrapping import with_parameters, with_resources
from waypost.tune.analysis import ExperimentAnalysis
from waypost.tune.callback import Callback
from waypost.tune.execution.placement_groups import PlacementGroupFactory
from waypost.tune.experiment import Experiment
from waypost.tune.progress_reporter import CLIReporter, JupyterNotebookReporter, ProgressReporter
from waypost.tune.registry import register_env, register_trainable
from waypost.tune.stopper import Stopper
from waypost.tune.trainable import Trainable

__all__ = [
    "TuneError",
    "experiment",
    "logger",
    "search",
    "stopper",
    "utils",
    "create_scheduler",
    "create_searcher",
    "ResumeConfig",
    "SyncConfig",
    "run",
    "run_experiments",
    "with_parameters",
    "ExperimentAnalysis",
    "Callback",
    "PlacementGroupFactory",
    "Experiment",
    "CLIReporter",
    "JupyterNotebookReporter",
    "ProgressReporter",
    "register_env",
    "register_trainable",
    "Stopper",
    "Trainable",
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
