"""Hyperparameter search, under Ray Tune's names."""

from typing import TYPE_CHECKING

from waypost._checkpoint import Checkpoint
from waypost._space.domains import (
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
from waypost._util import lazy
from waypost._util.errors import TuneError
from waypost._worker.older_api import (
    checkpoint_dir,
    get_trial_dir,
    get_trial_id,
    get_trial_name,
    get_trial_resources,
    is_session_enabled,
)
from waypost._worker.resources import PlacementGroupFactory
from waypost._worker.trainable import Trainable
from waypost._worker.trial_api import (
    TuneContext,
    get_checkpoint,
    get_context,
    report,
    staging_dir,
    steps,
    track,
)

if TYPE_CHECKING:
    from waypost._checkpoint.config import CheckpointConfig
    from waypost._driver.configs import FailureConfig, ResumeConfig, RunConfig, TuneConfig
    from waypost._driver.resume_check import ResumeReport, check_resume
    from waypost._driver.run import run, run_experiments
    from waypost._driver.tuner import Tuner
    from waypost._driver.wrapping import with_parameters, with_resources, with_workers
    from waypost._policies.by_name import create_scheduler, create_searcher
    from waypost._results.result import Result
    from waypost._results.result_grid import ResultGrid
    from waypost._worker.command import command
    from waypost._worker.workloads import Workload, workloads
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
    __getattr__, __dir__ = lazy.on_first_use(
        __name__,
        {
            ".execution": "",
            ".executors": "",
            ".trainable": "",
            ".logger": "",
            ".sample": "",
            ".schedulers": "",
            ".search": "",
            ".stopper": "Stopper",
            ".suggest": "",
            ".syncer": "SyncConfig Syncer",
            ".utils": "",
            "waypost._policies.by_name": "create_scheduler create_searcher",
            "waypost._worker.command": "command",
            "waypost._checkpoint.config": "CheckpointConfig",
            "waypost._driver.configs": "FailureConfig ResumeConfig RunConfig TuneConfig",
            "waypost._results.result": "Result",
            "waypost._results.result_grid": "ResultGrid",
            "waypost._driver.run": "Experiment run run_experiments",
            "waypost._driver.resume_check": "ResumeReport check_resume",
            "waypost._driver.tuner": "Tuner",
            "waypost._worker.workloads": "Workload workloads",
            "waypost._driver.wrapping": "with_parameters with_resources with_workers",
            ".analysis": "ExperimentAnalysis",
            ".callback": "Callback",
            ".progress_reporter": "CLIReporter JupyterNotebookReporter ProgressReporter",
            ".registry": "register_env register_trainable",
            ".experiment": "",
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
    "ResumeReport",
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
    "check_resume",
    "checkpoint_dir",
    "choice",
    "command",
    "create_scheduler",
    "create_searcher",
    "executors",
    "experiment",
    "get_checkpoint",
    "get_context",
    "get_trial_dir",
    "get_trial_id",
    "get_trial_name",
    "get_trial_resources",
    "grid_search",
    "is_session_enabled",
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
