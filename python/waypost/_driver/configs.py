"""The objects in which users give a search's settings."""

import contextlib
import enum
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from datetime import timedelta
from typing import Any

from waypost._callbacks.callback import Callback
from waypost._callbacks.reporters import ProgressReporter
from waypost._checkpoint.config import CheckpointConfig
from waypost._cluster.executors import (
    Executor,
    resolve_executor,
)
from waypost._driver.settings import FailureSettings, RunSettings, StopperSettings, TuneSettings
from waypost._driver.syncing.syncer import SyncConfig, Syncer
from waypost._policies.by_name import create_scheduler
from waypost._policies.schedulers.base import TrialScheduler
from waypost._policies.searchers.base import EngineSearcher, Searcher
from waypost._policies.stoppers import Stopper
from waypost._policies.trial import Trial
from waypost._util import checks, goal
from waypost._util.errors import UsageError
from waypost._util.paths import PathLike, is_local_filesystem
from waypost._util.scalars import DefaultInt, plain_numbers


@dataclass
class TuneConfig:
    """What to search for, and how many trials to spend on it.

    There are `num_samples` trials for each point of the grid; -1 means no limit. `reuse_actors`
    runs trial after trial in one process. Without a `seed`, one is drawn and stored.
    After `time_budget_s`, or `iteration_budget` results of all trials together, the trials save and
    the search ends. Both count over all runs. A trial that reports nothing for `trial_timeout_s` is
    killed and fails. `executor` is where trials run: "local", "ray", "slurm" or one of
    `tune.executors`. Lists for `metric` and `mode` make a search with several objectives.
    `constraints` gives reported metrics a (low, high), either of which may be None.
    `chdir_to_trial_dir` is the older name of RunConfig's `chdir`.
    """

    # It is no setting, so it is kept out of `vars`.
    __slots__ = ("__dict__", "__weakref__", "_has_default_samples")

    mode: str | Sequence[str] | None = None
    metric: str | Sequence[str] | None = None
    search_alg: Searcher | str | None = None
    scheduler: TrialScheduler | str | None = None
    num_samples: int = DefaultInt(1)
    max_concurrent_trials: int | None = None
    time_budget_s: float | timedelta | None = None
    reuse_actors: bool = False
    trial_name_creator: Callable[[Trial], str] | None = None
    trial_dirname_creator: Callable[[Trial], str] | None = None
    _: KW_ONLY
    seed: int | None = None
    trial_timeout_s: float | timedelta | None = None
    executor: str | Executor | None = None
    iteration_budget: int | None = None
    constraints: Mapping[str, tuple[float | None, float | None]] | None = None
    chdir_to_trial_dir: bool = True

    def __post_init__(self) -> None:
        if isinstance(self.num_samples, DefaultInt):
            self.num_samples, self._has_default_samples = int(self.num_samples), True
        self._settings()

    def _lacks_samples(self) -> bool:
        return getattr(self, "_has_default_samples", False) and self.num_samples == 1

    def _seeks_best_of_one(self) -> bool:
        """Whether it ranks trials, although nobody has said how many to draw."""
        return bool(self._lacks_samples() and (self.mode or getattr(self.search_alg, "mode", None)))

    def _leaves_samples_to_budget(self, searcher: EngineSearcher) -> bool:
        """A time budget counts only with AutoSearch, as others have always drawn one config."""
        has_time_budget = self.time_budget_s and searcher._own_scheduler()
        has_budget = self.iteration_budget or has_time_budget
        return bool(self._lacks_samples() and searcher._learns and has_budget)

    def _settings(self) -> TuneSettings:
        metric, mode = goal.checked_objectives(self.metric, self.mode)
        checks.instance(
            "scheduler", self.scheduler, TrialScheduler | str, "one such as ASHAScheduler()"
        )
        checks.instance("search_alg", self.search_alg, Searcher | str, "one such as TPESearch()")
        for name in ("trial_name_creator", "trial_dirname_creator"):
            checks.instance(name, getattr(self, name), Callable, "a function of a trial")
        resolve_executor(self.executor)
        limit = checks.whole_or_none("max_concurrent_trials", self.max_concurrent_trials, 0)
        settings: TuneSettings = {
            "metric": metric,
            "mode": mode,
            "seed": checks.whole_or_none("seed", self.seed, 0),
            "num_samples": checks.whole("num_samples", self.num_samples, -1),
            "max_concurrent_trials": limit or None,
            "time_budget_s": checks.seconds("time_budget_s", self.time_budget_s),
            "trial_timeout_s": checks.seconds("trial_timeout_s", self.trial_timeout_s),
            "reuse_actors": bool(self.reuse_actors),
        }
        if self.iteration_budget is not None:
            settings["iteration_budget"] = checks.amount("iteration_budget", self.iteration_budget)
        if constraints := goal.checked_constraints(self.constraints):
            settings["constraints"] = constraints
        if max_t := self._default_max_t():
            settings["default_max_t"] = max_t
        if modes := self._searcher_modes():
            settings["searcher_modes"] = modes
        return settings

    def _default_max_t(self) -> float | None:
        scheduler = self.scheduler
        if isinstance(scheduler, str):
            with contextlib.suppress(UsageError):  # The Tuner raises it.
                scheduler = create_scheduler(scheduler)
        return scheduler._default_max_t() if isinstance(scheduler, TrialScheduler) else None

    def _searcher_modes(self) -> list[list[str]]:
        metric, mode = (getattr(self.search_alg, name, None) for name in ("metric", "mode"))
        are_lists = isinstance(metric, list) and isinstance(mode, list)
        pairs = zip(metric or (), mode or (), strict=False) if are_lists else [(metric, mode)]
        return [[str(name), str(each)] for name, each in pairs if name and each in ("min", "max")]


@dataclass
class FailureConfig:
    """What happens when a trial fails.

    Each trial is retried `max_failures` times, or without limit for -1.
    `fail_fast=True` ends the search at the first failure, and "raise" also raises it.
    With `retry_out_of_gpu_memory`, a trial that runs out of memory on a shared GPU continues with
    twice its share, which is no failure.
    """

    max_failures: int = 0
    fail_fast: bool | str = False
    retry_out_of_gpu_memory: bool = False

    def __post_init__(self) -> None:
        self._settings()

    def _settings(self) -> FailureSettings:
        fail_fast = self.fail_fast.lower() if isinstance(self.fail_fast, str) else self.fail_fast
        checks.one_of("fail_fast", fail_fast, True, False, "raise")
        if fail_fast and self.max_failures != 0:
            raise UsageError("fail_fast allows no retries. Leave max_failures at 0.")
        settings: FailureSettings = {
            "max_failures": checks.whole("max_failures", self.max_failures, -1),
            "fail_fast": bool(fail_fast),
            "raise_failure": fail_fast == "raise",
        }
        if checks.flag("retry_out_of_gpu_memory", self.retry_out_of_gpu_memory):
            settings["retry_out_of_gpu_memory"] = True
        return settings


@dataclass
class ResumeConfig:
    """What `tune.run` does with the trials that it finds, by how they stood."""

    class ResumeType(enum.Enum):
        """Go on from the checkpoint, run from the start, or leave as it is."""

        RESUME = "resume"
        RESTART = "restart"
        SKIP = "skip"

    finished: ResumeType | str = ResumeType.SKIP
    unfinished: ResumeType | str = ResumeType.RESUME
    errored: ResumeType | str = ResumeType.SKIP

    def _choices(self) -> dict[str, bool]:
        finished, unfinished, errored = (
            getattr(each, "value", each) for each in (self.finished, self.unfinished, self.errored)
        )
        if finished != "skip":
            raise UsageError("To train finished trials further, use open_experiment(path).extend.")
        checks.one_of("unfinished", unfinished, "resume", "skip")
        checks.one_of("errored", errored, "resume", "restart", "skip")
        return {
            "resume_unfinished": unfinished == "resume",
            "resume_errored": errored == "resume",
            "restart_errored": errored == "restart",
        }


@dataclass
class RunConfig:
    """Where an experiment is stored, and how it runs.

    It lives in `storage_path`/`name`, by default under ~/waypost_results. `resume=True` continues
    the experiment of that name, or starts it. `stop` is a dict of thresholds, a function of a
    trial's id and result, or a Stopper. A threshold is a number to rise to, or {"below": number}.
    `chdir=False` leaves trials in the script's working directory rather than their own.
    `local_dir` is the older name of `storage_path`.
    """

    name: str | None = None
    storage_path: str | os.PathLike[str] | None = None
    storage_filesystem: Any = None
    failure_config: FailureConfig | None = None
    checkpoint_config: CheckpointConfig | None = None
    sync_config: SyncConfig | None = None
    verbose: int | None = None
    stop: (
        Mapping[str, Any]
        | Stopper
        | Sequence[Stopper]
        | Callable[[str, dict[str, Any]], bool]
        | None
    ) = None
    callbacks: Sequence[Callback] | None = None
    progress_reporter: ProgressReporter | None = None
    log_to_file: bool | str | Sequence[str] = False
    local_dir: str | os.PathLike[str] | None = None
    _: KW_ONLY
    resume: bool = False
    chdir: bool = True

    def __post_init__(self) -> None:
        self._settings()

    def _settings(self) -> RunSettings:
        checks.instance("name", self.name, str, "text")
        checks.instance("storage_path", self.storage_path, str | os.PathLike, "a path")
        checks.instance("local_dir", self.local_dir, str | os.PathLike, "a path")
        checks.instance("failure_config", self.failure_config, FailureConfig, "a FailureConfig")
        checkpoints = self.checkpoint_config
        checks.instance("checkpoint_config", checkpoints, CheckpointConfig, "a CheckpointConfig")
        checkpoints = checkpoints or CheckpointConfig()
        if checkpoints.num_to_keep == 0 and checkpoints.experiment_num_to_keep is None:
            raise UsageError(
                "num_to_keep must be at least 1 in a search, unless experiment_num_to_keep is set."
            )
        self._check_code()
        checks.instance("sync_config", self.sync_config, SyncConfig, "a SyncConfig")
        _check_characters("name", self.name or "")
        _check_characters("storage_path", self._storage_path())
        if self.name is not None and (
            {"", ".", ".."} & set(self.name.split("/")) or "\0" in self.name
        ):
            raise UsageError(f"name={self.name!r} is not a directory's name inside storage_path.")
        if self.resume and self.name is None:
            raise UsageError("resume=True needs a name, by which the next run finds this one.")
        sync = (self.sync_config or SyncConfig())._settings()
        verbose = 1 if self.verbose is None else int(self.verbose)
        return {
            **(self.failure_config or FailureConfig())._settings(),
            "checkpoints": checkpoints._settings(),
            "stop": plain_numbers(self.stop) or None if isinstance(self.stop, Mapping) else None,
            **self._stopper_settings(),
            **sync,
            "log_files": self._log_files(),
            "verbose": checks.whole("verbose", verbose, 0),
            "chdir": bool(self.chdir) and os.environ.get("RAY_CHDIR_TO_TRIAL_DIR") != "0",
        }

    def _stopper_settings(self) -> StopperSettings:
        given = self.stop if isinstance(self.stop, list | tuple) else [self.stop]
        modes = [pair for each in given if isinstance(each, Stopper) for pair in each._modes()]
        return {"stopper_modes": modes} if modes else {}

    def _storage_path(self) -> PathLike:
        sync = self.sync_config or SyncConfig()
        given, upload_dir = (os.fspath(each or "") for each in (self.storage_path, sync.upload_dir))
        if not given and self.local_dir and (isinstance(sync.syncer, Syncer) or not upload_dir):
            given = os.fspath(self.local_dir)
        if isinstance(sync.syncer, Syncer):
            is_bucket = "://" in given.removeprefix("file://")
            if is_bucket or not is_local_filesystem(self.storage_filesystem):
                raise UsageError(
                    "A Syncer uploads a local experiment. Give a local storage_path and no "
                    "storage_filesystem, or drop the Syncer to store straight in the bucket."
                )
        elif upload_dir:
            if given and given.rstrip("/") != upload_dir.rstrip("/"):
                raise UsageError(
                    "storage_path and upload_dir name two places for the experiment. Give only "
                    "one. WAYPOST_CACHE_DIR says where a bucket's local files go."
                )
            return upload_dir
        return given or "~/waypost_results"

    def _check_code(self) -> None:
        stop = self.stop
        if not (
            stop is None or isinstance(stop, Mapping | list | tuple) or callable(stop)
        ) or isinstance(stop, type):
            raise UsageError(
                "stop must be a dict such as {'training_iteration': 10}, a function of a trial's "
                f"id and result, or an instance of a Stopper, not {stop!r}."
            )
        checks.instance("callbacks", self.callbacks, list | tuple, "a list")
        for each in self.callbacks or ():
            if not isinstance(each, Callback):
                raise UsageError(
                    f"Each callback must be an instance of tune.Callback, not {each!r}."
                )
        reporter = self.progress_reporter
        checks.instance(
            "progress_reporter", reporter, ProgressReporter, "one such as CLIReporter()"
        )

    def _log_files(self) -> list[str] | None:
        wanted = self.log_to_file
        if not wanted:
            return None
        if wanted is True:
            return ["stdout", "stderr"]
        names = list(wanted) if isinstance(wanted, list | tuple) else [wanted, wanted]
        if len(names) != 2 or not all(isinstance(name, str) and name for name in names):
            raise UsageError(f"log_to_file must be True, a file name or two, not {wanted!r}.")
        return [str(name) for name in names]


def _check_characters(argument: str, path: PathLike) -> None:
    try:
        os.fspath(path).encode(errors="surrogateescape")
    except UnicodeEncodeError:
        raise UsageError(
            f"{argument}={path!r} has a lone surrogate, which is half of a character. Remove it."
        ) from None
