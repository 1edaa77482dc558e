"""Hyperparameter search, under Ray Tune's names."""

from typing import TYPE_CHECKING

from waypost import _lazy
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
from waypost.tune._in_trial import (
    TuneContext,
    get_checkpoint,
    get_context,
    report,
    staging_dir,
    steps,
    track,
)
from waypost.tune.execution.placement_groups import PlacementGroupFactory
from waypost.tune.trainable import Trainable

if TYPE_CHECKING:
    from waypost.tune import (
        executors,
        experiment,
        logger,
        schedulers,
        search,
        stopper,
        syncer,
        utils,
    )
    from waypost.tune._by_name import create_scheduler, create_searcher
    from waypost.tune._command import command
    from waypost.tune._configs import (
        CheckpointConfig,
        FailureConfig,
        ResumeConfig,
        RunConfig,
        TuneConfig,
    )
    from waypost.tune._result import Result
    from waypost.tune._result_grid import ResultGrid
    from waypost.tune._run import run, run_experiments
    from waypost.tune._tuner import Tuner
    from waypost.tune._workloads import Workload, workloads
    from waypost.tune._wrapping import with_parameters, with_resources, with_workers
    from waypost.tune.analysis import ExperimentAnalysis
    from waypost.tune.callback import Callback
    from waypost.tune.experiment import Experiment
    from waypost.tune.progress_reporter import (
        CLIReporter,
        JupyterNotebookReporter,
        ProgressReporter,
    )
    from waypost.tune.registry import register_env, register_trainable
    from waypost.tune.stopper import Stopper
    from waypost.tune.syncer import SyncConfig, Syncer
else:
    __getattr__, __dir__ = _lazy.on_first_use(
        __name__,
        {
            ".executors": "",
            ".logger": "",
            ".schedulers": "",
            ".search": "",
            ".stopper": "Stopper",
            ".syncer": "SyncConfig Syncer",
            ".utils": "",
            "._by_name": "create_scheduler create_searcher",
            "._command": "command",
            "._configs": "CheckpointConfig FailureConfig ResumeConfig RunConfig TuneConfig",
            "._result": "Result",
            "._result_grid": "ResultGrid",
            "._run": "run run_experiments",
            "._tuner": "Tuner",
            "._workloads": "Workload workloads",
            "._wrapping": "with_parameters with_resources with_workers",
            ".analysis": "ExperimentAnalysis",
            ".callback": "Callback",
            ".progress_reporter": "CLIReporter JupyterNotebookReporter ProgressReporter",
            ".registry": "register_env register_trainable",
            ".experiment": "",
            ".experiment._experiment": "Experiment",
        },
    )

__all__ = [
    "CLIReporter",
    "Callback",
    "Checkpoint",
    "CheckpointConfig",
    "Experiment",
    "ExperimentAnalysis",
    "FailureConfig",
    "JupyterNotebookReporter",
    "PlacementGroupFactory",
    "ProgressReporter",
    "Result",
    "ResultGrid",
    "ResumeConfig",
    "RunConfig",
    "Stopper",
    "SyncConfig",
    "Syncer",
    "Trainable",
    "TuneConfig",
    "TuneContext",
    "TuneError",
    "Tuner",
    "Workload",
    "choice",
    "command",
    "create_scheduler",
    "create_searcher",
    "executors",
    "experiment",
    "get_checkpoint",
    "get_context",
    "grid_search",
    "logger",
    "lograndint",
    "loguniform",
    "qlograndint",
    "qloguniform",
    "qrandint",
    "qrandn",
    "quniform",
    "randint",
    "randn",
    "register_env",
    "register_trainable",
    "report",
    "run",
    "run_experiments",
    "sample_from",
    "schedulers",
    "search",
    "staging_dir",
    "steps",
    "stopper",
    "syncer",
    "track",
    "uniform",
    "utils",
    "with_parameters",
    "with_resources",
    "with_workers",
    "workloads",
]
