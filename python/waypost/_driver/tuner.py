"""Sets up a new search, or restores a stored one."""

from __future__ import annotations

import dataclasses
import os
import time
from collections.abc import Mapping
from typing import Any, NoReturn

from waypost import _core
from waypost._buckets import stored_path
from waypost._cluster import slurm_job
from waypost._cluster.executors import LocalExecutor, resolve_executor
from waypost._driver.argument_checks import check_configs, check_trainable
from waypost._driver.configs import RunConfig, TuneConfig
from waypost._driver.hosting.user_code import UserCode
from waypost._driver.plan import Plan, checked_space, plan_search, set_scheduler
from waypost._driver.search import run_search
from waypost._driver.settings import named_metrics, restored_settings, with_inputs, with_space
from waypost._driver.syncing.syncer import SyncConfig
from waypost._driver.trainer import Trainer
from waypost._driver.wrapping import (
    Runnable,
    name_of,
    resolve_trainable,
    warn_of_hidden_gpus,
    warn_of_hidden_requests,
)
from waypost._policies.schedulers.base import TrialScheduler
from waypost._results.result_grid import ResultGrid
from waypost._space.codec import decode_space, is_decodable
from waypost._util import checks
from waypost._util.environment import warn_of_ignored_variables
from waypost._util.errors import UsageError, WaypostError
from waypost._util.paths import PathLike
from waypost._util.user_warnings import warn_of_input
from waypost._worker.command import Command


class Tuner:
    """Runs `trainable`, a function or a `Trainable` class, on configs drawn from `param_space`."""

    def __init__(
        self,
        trainable: Runnable | Trainer | str,
        *,
        param_space: Mapping[str, Any] | None = None,
        tune_config: TuneConfig | None = None,
        run_config: RunConfig | None = None,
    ) -> None:
        checks.instance("tune_config", tune_config, TuneConfig, "a TuneConfig")
        checks.instance("run_config", run_config, RunConfig, "a RunConfig")
        if isinstance(trainable, Trainer):
            trainable._check_space(param_space)
            run_config = trainable._run_config_beside(run_config)
        tune_config, run_config = tune_config or TuneConfig(), run_config or RunConfig()
        wrapped = resolve_trainable(trainable)
        storage = stored_path(run_config._storage_path(), run_config.storage_filesystem)
        self._unnamed = run_config.name is None
        self._results: ResultGrid | None = None
        self._plan = plan_search(
            os.path.join(storage, run_config.name or name_of(wrapped.function)),
            wrapped,
            {} if param_space is None else param_space,
            tune_config,
            run_config,
        )
        if isinstance(trainable, Trainer) and trainable._first_checkpoint:
            self._plan.initial_checkpoint = trainable._first_checkpoint.path
        check_configs(tune_config, run_config)
        warn_of_hidden_requests(wrapped)
        if isinstance(resolve_executor(tune_config.executor), LocalExecutor):
            warn_of_hidden_gpus(wrapped)

    @staticmethod
    def can_restore(path: PathLike, storage_filesystem: Any = None) -> bool:
        """Whether `path`, which is <storage_path>/<name>, holds an experiment."""
        return _core.holds_experiment(stored_path(path, storage_filesystem))

    @classmethod
    def restore(
        cls,
        path: PathLike,
        trainable: Runnable | Trainer | str | None = None,
        resume_unfinished: bool = True,
        resume_errored: bool = False,
        restart_errored: bool = False,
        param_space: Mapping[str, Any] | None = None,
        storage_filesystem: Any = None,
        *,
        scheduler: TrialScheduler | None = None,
        executor: Any = None,
    ) -> Tuner:
        """Continue the experiment in `path`, with its stored settings.

        Unfinished trials go on from their checkpoints, or count as finished if `resume_unfinished`
        is off. Failed ones stay so, unless `resume_errored` continues them or `restart_errored`
        runs them from the start. `param_space` is needed if it holds objects or `sample_from`,
        and then `scheduler` too if that draws values which the space lacks. `fit` unpickles the
        callbacks and policies that the experiment had in Python. `executor` is as in TuneConfig,
        and is not stored. Without the `trainable`, it serves only for `get_results`.
        """
        path = stored_path(path, storage_filesystem)
        wrapped = resolve_trainable(_not_given if trainable is None else trainable)
        stored = _core.Results.read(path)
        stored_settings = stored.settings()
        plan = Plan(
            path=path,
            function=wrapped.function,
            resources=stored_settings["resources"]
            if wrapped.resources is None
            else wrapped.resources,
            space=None if param_space is None else checked_space(param_space),
            settings=restored_settings(stored_settings, SyncConfig()._settings(), wrapped.workers),
            code=UserCode(),
            resume=True,
            executor=executor,
            choices={
                "resume_unfinished": checks.flag("resume_unfinished", resume_unfinished),
                "resume_errored": checks.flag("resume_errored", resume_errored),
                "restart_errored": checks.flag("restart_errored", restart_errored),
            },
        )
        if resume_errored and restart_errored:
            checks.ignored(
                "restart_errored",
                "restart_errored has no effect beside resume_errored, so failed trials go on from "
                "their checkpoints. Pass only one of the two.",
            )
        if scheduler is not None:
            checks.instance("scheduler", scheduler, TrialScheduler, "one such as ASHAScheduler()")
            set_scheduler(plan, scheduler)
        tuner = cls.__new__(cls)
        tuner._unnamed, tuner._plan = False, plan
        tuner._results = ResultGrid(stored, path, None)
        return tuner

    def fit(self) -> ResultGrid:
        """Run the search to its end. A trial that fails does not make this raise."""
        plan = self._plan
        if plan.function is _not_given:
            _not_given()
        if self._unnamed:
            if getattr(plan.executor, "requeue", False):
                raise UsageError("requeue=True needs a name, by which the next run finds this one.")
            if slurm_job.is_requeued():
                warn_of_input(
                    "unnamed",
                    "This Slurm job was requeued, and its search starts over since it has no "
                    "name. Give it one with RunConfig(name=), and it continues next time.",
                )
            suffix = f"_{time.strftime('%Y-%m-%d_%H-%M-%S')}_{os.urandom(2).hex()}"
            plan = dataclasses.replace(plan, path=plan.path + suffix)
        if isinstance(plan.function, Command):
            command = plan.function.for_search(named_metrics(plan.settings), plan.space)
            plan = dataclasses.replace(plan, function=command)
        if plan.choices:
            _complete_restored(plan)
        warn_of_ignored_variables()
        check_trainable(plan.function)
        resolve_executor(plan.executor)._warn_of_unused()
        plan.settings = with_inputs(
            plan.settings, plan.function, plan.space, plan.initial_checkpoint
        )
        self._results = run_search(plan)
        if plan.settings["raise_failure"] and (error := self._results._first_new_error()):
            raise error
        return self._results

    def get_results(self) -> ResultGrid:
        """What the last `fit` gave, or what a restored experiment held."""
        if self._results is None:
            raise WaypostError("There are no results yet. Call fit() first.")
        return self._results


def _not_given(config: Any = None) -> NoReturn:
    """Stands in for the trainable of a Tuner that was restored without it."""
    raise UsageError(
        "An experiment does not store its trainable. To continue this one, call "
        "Tuner.restore(path, trainable)."
    )


def _complete_restored(plan: Plan) -> None:
    settings = plan.settings
    if plan.space is None and not is_decodable(settings["space"]):
        raise UsageError(
            "This experiment's space holds objects or sample_from functions, which are not "
            "stored. Pass the same param_space to Tuner.restore."
        )
    if plan.resources is None:
        raise UsageError(
            "This experiment's resources come from a function, which is not stored. "
            "Pass with_resources(trainable, that_function) to Tuner.restore."
        )
    plan.code.complete_from(plan.path, settings.get("user_code", []))
    if plan.space is None:
        plan.space = decode_space(settings["space"])
        return
    if plan.code.scheduler is not None:
        plan.space = plan.code.scheduler._complete_space(plan.space)
    plan.settings = with_space(settings, plan.space)
