"""Turns a Tuner's arguments into the engine's settings and the code that stays in Python."""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from waypost import _core
from waypost._callbacks.callback import Callback
from waypost._checkpoint.config import CheckpointConfig, CheckpointSettings
from waypost._cluster import slurm_job
from waypost._driver.configs import RunConfig, TuneConfig
from waypost._driver.hosting.callbacks import follows_checkpoints
from waypost._driver.hosting.user_code import UserCode
from waypost._driver.settings import (
    SearcherSettings,
    SearchSettings,
    TuneSettings,
    new_settings,
    with_scheduler,
)
from waypost._driver.space_checks import (
    checked_trainable,
    warn_of_single_draw,
    warn_of_truncated_mutations,
)
from waypost._driver.syncing.remote import Upload
from waypost._driver.syncing.syncer import Syncer
from waypost._driver.warm_start import warm_start_settings
from waypost._driver.wrapping import Demand, Runnable, Wrapped, name_of
from waypost._policies.by_name import create_scheduler, create_searcher
from waypost._policies.schedulers.base import FIFOScheduler, TrialScheduler
from waypost._policies.schedulers.population import PopulationBasedTraining
from waypost._policies.schedulers.resizing import (
    ResizingScheduler,
    ResourceChangingScheduler,
)
from waypost._policies.searchers.base import EngineSearcher, Searcher
from waypost._policies.searchers.basic_variant import BasicVariantGenerator
from waypost._policies.searchers.wrapper import ConcurrencyLimiter
from waypost._policies.stoppers import CombinedStopper, FunctionStopper, Stopper
from waypost._space.codec import check_size
from waypost._space.fields import is_record
from waypost._space.given_values import GivenValues
from waypost._space.parameters import is_grid
from waypost._space.templates import opened_space
from waypost._util import goal
from waypost._util.classes import built_in_base, overrides
from waypost._util.errors import UsageError
from waypost._worker.trainable import Trainable

_SCHEDULER_HOOKS = (
    "on_trial_add",
    "on_trial_result",
    "on_trial_complete",
    "on_trial_error",
    "on_trial_remove",
    "choose_trial_to_run",
)


@dataclass
class Plan:
    """Everything that is needed to run one search.

    A pickled Tuner holds one, so a new field needs a default on the class.
    """

    path: str
    function: Runnable
    resources: Demand | None
    space: dict[str, Any] | None  # None if it has objects, and was not given again.
    settings: SearchSettings
    code: UserCode
    resume: bool
    # What to do with the trials that a resume finds, as in ResumeConfig._choices.
    choices: dict[str, bool] = field(default_factory=dict)
    initial_checkpoint: str | None = None
    executor: Any = None  # As in TuneConfig.
    # Waypost's own callbacks, which are called after the user's and are not stored.
    own_callbacks: list[Callback] = field(default_factory=list)


def checked_space(space: Any) -> dict[str, Any]:
    if not isinstance(space, Mapping) or is_grid(space):
        advice = ' Give an object a name, as in {"settings": settings}.' * is_record(space)
        raise UsageError(f"param_space must be a dict of names and values, not {space!r}.{advice}")
    check_size(dict(space), "param_space")
    return opened_space(space)


def plan_search(
    path: str, trainable: Wrapped, given_space: Any, tune: TuneConfig, run: RunConfig
) -> Plan:
    function = trainable.function
    tune_settings, run_settings = tune._settings(), run._settings()
    run_settings["chdir"] = run_settings["chdir"] and bool(tune.chdir_to_trial_dir)
    syncer, space = _upload_of(run, path), checked_space(given_space)
    if run.sync_config:
        run.sync_config._warn_of_unused(path, tune.executor)
    scheduler = _plan_scheduler(tune.scheduler)
    if isinstance(tune_settings["metric"], list) and not scheduler.settings.get("metric"):
        _core.check_scheduler(
            scheduler.settings | {"metric": tune_settings["metric"], "mode": tune_settings["mode"]}
        )
    space = scheduler.complete_space(space)
    given = (
        create_searcher(tune.search_alg) if isinstance(tune.search_alg, str) else tune.search_alg
    )
    searcher = _plan_searcher(given, space, tune_settings, scheduler.settings)
    resume = bool(run.resume) or slurm_job.is_requeued()
    if searcher.engine is not None:
        resumed_path = path if resume else None
        _add_searchers_parts(searcher, searcher.engine, scheduler, tune_settings, resumed_path)
        if tune._leaves_samples_to_budget(searcher.engine):
            tune_settings["num_samples"] = -1
    callbacks = run.callbacks or ()
    code = UserCode(
        scheduler=scheduler.hosted,
        resizer=scheduler.resizer,
        search_alg=searcher.hosted,
        stop=_stopper_of(run.stop),
        callbacks=[each for each in callbacks if not each._runs_in_engine()],
        progress_reporter=run.progress_reporter,
        trial_name_creator=tune.trial_name_creator,
        trial_dirname_creator=tune.trial_dirname_creator,
        syncer=syncer,
    )
    settings = new_settings(
        trainable_name=name_of(function),
        tune=tune_settings,
        run=run_settings,
        max_concurrent_trials=searcher.max_concurrent_trials,
        checkpoints=_checkpoint_settings(function, run.checkpoint_config or CheckpointConfig()),
        scheduler=scheduler.settings,
        searcher=searcher.settings,
        space=searcher.space,
        user_code=code.names(),
        wants_result_files=any(each._runs_in_engine() for each in callbacks),
        wait_for_writes=any(map(follows_checkpoints, code.callbacks)),
        workers=trainable.workers,
    )
    samples, is_hosted = tune_settings["num_samples"], searcher.hosted is not None
    function = checked_trainable(trainable, given_space, space, given, samples, is_hosted=is_hosted)
    # The engine has a warning of its own for a population of one.
    is_population = "perturbation_interval" in scheduler.settings
    has_points = "points" in (searcher.settings.get("searcher") or {})
    if samples == 1 and tune._seeks_best_of_one() and not (is_population or has_points):
        warn_of_single_draw(searcher.space)
    if isinstance(tune.scheduler, PopulationBasedTraining) and not tune.scheduler.keep_in_range:
        warn_of_truncated_mutations(space, tune.scheduler._mutations())
    return Plan(
        path=path,
        function=function,
        resources={"CPU": 1.0} if trainable.resources is None else trainable.resources,
        space=searcher.space,
        settings=settings,
        code=code,
        resume=resume,
        executor=tune.executor,
    )


def _stopper_of(stop: Any) -> Stopper | None:
    """The stopper to run in Python. The engine checks a dict of thresholds by itself."""
    if stop is None or isinstance(stop, Mapping):
        return None
    if isinstance(stop, list | tuple):
        return CombinedStopper(*stop)
    return stop if isinstance(stop, Stopper) else FunctionStopper(stop)


def _upload_of(run: RunConfig, path: str) -> Upload | None:
    sync = run.sync_config
    if sync is None or not isinstance(sync.syncer, Syncer):
        return None
    upload_dir = os.fspath(sync.upload_dir or "")
    # The parent ends in a slash, or in the colon of a remote such as "host:".
    parent = upload_dir if upload_dir.endswith(("/", ":")) else f"{upload_dir}/"
    parent += "".join(f"{part}/" for part in (run.name or "").split("/")[:-1])
    local = os.path.realpath(path) + os.sep
    remote = os.path.realpath(parent.removeprefix("file://") + os.path.basename(path)) + os.sep
    if ":" not in parent.removeprefix("file://") and remote.startswith(local):
        raise UsageError(f"upload_dir leads into the experiment itself, {path}. Choose another.")
    return Upload(sync.syncer, parent, sync.sync_period, sync.sync_on_checkpoint, sync._timeout_s())


def set_scheduler(plan: Plan, given: TrialScheduler) -> None:
    """Give a restored plan a scheduler in place of the stored one."""
    scheduler = _plan_scheduler(given)
    plan.settings = with_scheduler(plan.settings, scheduler.settings)
    plan.code.scheduler, plan.code.resizer = scheduler.hosted, scheduler.resizer
    if plan.space is not None:
        plan.space = scheduler.complete_space(plan.space)


@dataclass
class _SchedulerPlan:
    """A scheduler, divided between the engine and Python."""

    settings: dict[str, Any]
    complete_space: Callable[[dict[str, Any]], dict[str, Any]]
    hosted: TrialScheduler | None
    resizer: ResourceChangingScheduler | None = None
    is_chosen: bool = True  # Whether the user has said how trials are to be stopped.


def _plan_scheduler(given: TrialScheduler | str | None) -> _SchedulerPlan:
    scheduler = create_scheduler(given) if isinstance(given, str) else given
    scheduler = FIFOScheduler() if scheduler is None else scheduler
    if isinstance(scheduler, ResizingScheduler):
        return _plan_resizing(scheduler)
    settings = scheduler._describe()
    kind = type(scheduler)
    base = built_in_base(kind)
    if overrides(kind, base, *_SCHEDULER_HOOKS):
        settings["class"] = kind.__name__
    if scheduler._chooses_in_engine and overrides(kind, base, "choose_trial_to_run"):
        raise UsageError(
            f"{base.__name__} chooses trials inside the engine. To override "
            "choose_trial_to_run, subclass FIFOScheduler."
        )
    is_hosted = "class" in settings or scheduler._explorer() is not None
    return _SchedulerPlan(
        settings,
        scheduler._complete_space,
        scheduler if is_hosted else None,
        is_chosen=given is not None,
    )


def _plan_resizing(scheduler: ResizingScheduler) -> _SchedulerPlan:
    if isinstance(scheduler._base, ResizingScheduler):
        raise UsageError("Only one scheduler can decide the trials' sizes.")
    plan = _plan_scheduler(scheduler._base)
    plan.settings = scheduler._describe_over(plan.settings)
    plan.resizer, plan.is_chosen = scheduler._resizer(), scheduler._has_given_base
    return plan


@dataclass
class _SearcherPlan:
    """A searcher, divided between the engine and Python, and what it changes about the search."""

    settings: SearcherSettings
    space: dict[str, Any]
    max_concurrent_trials: int | None
    hosted: Searcher | None = None
    engine: EngineSearcher | None = None


def _plan_searcher(
    outermost: Searcher | None,
    space: dict[str, Any],
    tune: TuneSettings,
    scheduler_settings: dict[str, Any],
) -> _SearcherPlan:
    plan = _SearcherPlan({}, space, tune["max_concurrent_trials"])
    if outermost is None:
        return plan
    metric, mode = outermost.metric, outermost.mode
    is_same_metric = not metric or goal.listed(metric) == goal.listed(tune["metric"])
    if is_same_metric and mode and tune["mode"] and goal.listed(mode) != goal.listed(tune["mode"]):
        raise UsageError(
            f"The searcher has mode={mode!r}, and TuneConfig has the other. Give only one."
        )
    metrics = goal.listed(metric)

    # The engine can enforce a plain limit, so a limiter alone does not call for Python.
    searcher, limits = outermost, [tune["max_concurrent_trials"]]
    while type(searcher) is ConcurrencyLimiter and not searcher.batch:
        limits.append(searcher.max_concurrent)
        searcher = searcher.searcher

    description: dict[str, Any] | None
    if isinstance(searcher, EngineSearcher) and searcher._runs_in_engine():
        plan.engine = searcher
        plan.space = {**space, **(searcher._space or {})}
        limits.append(searcher._concurrency_limit())
        plan.max_concurrent_trials = min(filter(None, limits), default=None)
        description = _sampler_settings(searcher, plan.space, tune, scheduler_settings)
    elif isinstance(getattr(searcher, "searcher", None), BasicVariantGenerator):
        raise UsageError(
            "Random search learns nothing, so it needs no Repeater or batches. To repeat "
            "configs, add a grid_search over seeds; for a limit, set max_concurrent_trials."
        )
    else:
        plan.hosted = outermost
        description = {"kind": "python", "class": type(searcher).__name__}
    plan.settings = {"searcher_metrics": metrics, "searcher": description}
    return plan


def _add_searchers_parts(
    plan: _SearcherPlan,
    searcher: EngineSearcher,
    scheduler: _SchedulerPlan,
    tune: TuneSettings,
    resumed_path: str | None,
) -> None:
    """Add the scheduler and the warm start that the searcher brings."""
    metric, mode = _searchers_objectives(plan.settings["searcher"] or {}, tune, scheduler.settings)
    if not metric or not mode:
        return  # The engine refuses a searcher that needs them.
    if (own := searcher._own_scheduler()) and not scheduler.is_chosen:
        scheduler.settings = {**scheduler.settings, **own, "metric": metric, "mode": mode}
    if sources := searcher._warm_start:
        metric, mode = goal.checked_objectives(metric, mode)
        objectives = list(zip(goal.listed(metric), goal.listed(mode), strict=True))
        plan.settings |= warm_start_settings(sources, plan.space, objectives, resumed_path)


def _searchers_objectives(*settings: Mapping[str, Any]) -> tuple[goal.Names, goal.Names]:
    """The first metric and the first mode that are given, as the engine takes them."""
    metric, mode = (
        next(filter(None, (each.get(key) for each in settings)), None) for key in ("metric", "mode")
    )
    return metric, mode


def _sampler_settings(
    searcher: EngineSearcher,
    space: dict[str, Any],
    tune: TuneSettings,
    scheduler_settings: dict[str, Any],
) -> dict[str, Any] | None:
    """The settings of the engine's sampler, or None if they are the defaults."""
    settings = searcher._describe()
    if searcher._points:
        settings["points"] = GivenValues(space).store_points(searcher._points)
    metric, _ = _searchers_objectives(settings, tune, scheduler_settings)
    if evaluated := searcher._evaluated_points(space, metric, tune.get("constraints", [])):
        settings["evaluated"] = evaluated
    has_mode = settings.get("mode") or tune["mode"]
    if searcher._learns and has_mode and not metric:
        settings["metric"] = "_metric"  # The key for a bare number that a trainable returns.
    return None if settings == BasicVariantGenerator()._describe() else settings


def _checkpoint_settings(function: Runnable, config: CheckpointConfig) -> CheckpointSettings:
    """The config's settings. A class that can save does so at its end, unless it is told not to."""
    settings = config._settings()
    if not isinstance(function, type):
        return settings
    saves = overrides(function, Trainable, "save_checkpoint")
    if not saves and (settings["frequency"] or settings["at_end"]):
        raise UsageError(
            f"checkpoint_frequency and checkpoint_at_end need {function.__name__} to define "
            "save_checkpoint and load_checkpoint."
        )
    if config.checkpoint_at_end is None:
        settings["at_end"] = saves
    return settings
