"""A search as the engine is to run it, from what the user asked for."""

import os
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from waypost._callbacks.callback import Callback
from waypost._driver.configs import RunConfig, TuneConfig
from waypost._driver.hosting.callbacks import follows_checkpoints
from waypost._driver.hosting.user_code import UserCode, is_built_in
from waypost._driver.syncing.remote import Upload
from waypost._driver.syncing.syncer import Syncer
from waypost._driver.wrapping import Demand, Runnable, name_of
from waypost._policies.by_name import create_scheduler, create_searcher
from waypost._policies.schedulers.base import FIFOScheduler, TrialScheduler
from waypost._policies.schedulers.elastic import ElasticScheduler
from waypost._policies.schedulers.resource_changing import ResourceChangingScheduler
from waypost._policies.searchers.basic_variant import BasicVariantGenerator
from waypost._policies.searchers.concurrency_limiter import ConcurrencyLimiter
from waypost._policies.stoppers import CombinedStopper, FunctionStopper, Stopper
from waypost._space.codec import encode_space, is_grid
from waypost._space.given_values import GivenValues
from waypost._util.classes import overrides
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
    path: str
    function: Runnable
    resources: Demand | None
    space: dict[str, Any] | None  # None if it has objects, and was not given again.
    settings: dict[str, Any]
    code: UserCode
    resume: bool
    # What to do with the trials that a resume finds, as in ResumeConfig._choices.
    choices: dict[str, bool] = field(default_factory=dict)
    initial_checkpoint: str | None = None
    executor: Any = None  # As in TuneConfig.
    # Called after the user's, and not stored.
    own_callbacks: list[Callback] = field(default_factory=list)


def checked_space(space: Any) -> dict[str, Any]:
    if not isinstance(space, Mapping) or is_grid(space):
        raise UsageError(f"param_space must be a dict of names and values, not {space!r}.")
    return dict(space)


def plan_search(
    path: str, function: Runnable, resources: Demand, space: Any, tune: TuneConfig, run: RunConfig
) -> Plan:
    settings = {"trainable": name_of(function), **tune._settings(), **run._settings()}
    stop: Any = None if isinstance(run.stop, Mapping) else run.stop
    if isinstance(stop, list | tuple):
        stop = CombinedStopper(*stop)
    callbacks = list(run.callbacks or ())
    code = UserCode(
        stop=stop if stop is None or isinstance(stop, Stopper) else FunctionStopper(stop),
        callbacks=[each for each in callbacks if not is_built_in(each)],
        progress_reporter=run.progress_reporter,
        trial_name_creator=tune.trial_name_creator,
        trial_dirname_creator=tune.trial_dirname_creator,
        syncer=_upload_of(run, path),
    )
    plan = Plan(path, function, resources, checked_space(space), settings, code, bool(run.resume))
    plan.executor = tune.executor
    set_scheduler(plan, tune.scheduler)
    _set_searcher(plan, tune.search_alg)
    _set_saving(plan, run)
    settings["space"] = encode_space(plan.space or {})
    settings["user_code"] = code.names()
    settings["wants_result_files"] = any(map(is_built_in, callbacks))
    settings["wait_for_writes"] = any(map(follows_checkpoints, code.callbacks))
    return plan


def _upload_of(run: RunConfig, path: str) -> Upload | None:
    sync = run.sync_config
    if sync is None or not isinstance(sync.syncer, Syncer):
        return None
    upload_dir = os.fspath(sync.upload_dir or "")
    # It ends in a slash, or in the colon of a remote such as "host:".
    parent = upload_dir if upload_dir.endswith(("/", ":")) else f"{upload_dir}/"
    parent += "".join(f"{part}/" for part in (run.name or "").split("/")[:-1])
    local = os.path.realpath(path) + os.sep
    remote = os.path.realpath(parent.removeprefix("file://") + os.path.basename(path)) + os.sep
    if ":" not in parent.removeprefix("file://") and remote.startswith(local):
        raise UsageError(f"upload_dir leads into the experiment itself, {path}. Choose another.")
    return Upload(sync.syncer, parent, sync.sync_period, sync.sync_on_checkpoint)


def set_scheduler(plan: Plan, given: TrialScheduler | str | None) -> None:
    scheduler = create_scheduler(given) if isinstance(given, str) else given
    scheduler = FIFOScheduler() if scheduler is None else scheduler
    if isinstance(scheduler, ElasticScheduler | ResourceChangingScheduler):
        _set_sizing(plan, scheduler)
        return
    description = plan.settings["scheduler"] = scheduler._describe()
    kind = type(scheduler)
    built_in = next(base for base in kind.__mro__ if base.__module__.startswith("waypost."))
    if overrides(kind, built_in, *_SCHEDULER_HOOKS):
        description["class"] = kind.__name__
    if scheduler._chooses_in_engine and overrides(kind, built_in, "choose_trial_to_run"):
        raise UsageError(
            f"{built_in.__name__} chooses trials inside the engine. To override "
            "choose_trial_to_run, subclass FIFOScheduler."
        )
    if "class" in description or scheduler._explorer():
        plan.code.scheduler = scheduler
    if plan.space is not None:
        plan.space = scheduler._complete_space(plan.space)


def _set_sizing(plan: Plan, scheduler: ElasticScheduler | ResourceChangingScheduler) -> None:
    if isinstance(scheduler._base, ElasticScheduler | ResourceChangingScheduler):
        raise UsageError("Only one scheduler can decide the trials' sizes.")
    set_scheduler(plan, scheduler._base)
    if isinstance(scheduler, ResourceChangingScheduler):
        plan.code.resizer = scheduler if scheduler._function else None
    elif "class" in plan.settings["scheduler"]:
        raise UsageError("The base of ElasticScheduler must be a built-in scheduler, as it is.")
    else:
        plan.settings["scheduler"]["elastic"] = {"fairness": scheduler._fairness}


def _set_searcher(plan: Plan, given: Any) -> None:
    settings = plan.settings
    searcher = outermost = create_searcher(given) if isinstance(given, str) else given
    if searcher is None:
        return
    metric, mode = searcher.metric, searcher.mode
    if metric in (None, settings["metric"]) and {str(mode), settings["mode"]} == {"min", "max"}:
        raise UsageError(
            f"The searcher has mode={mode!r}, and the search the other. Give only one."
        )
    settings["searcher_metrics"] = (
        metric if isinstance(metric, list) else [metric] if metric else []
    )
    limits = [settings["max_concurrent_trials"]]
    while type(searcher) is ConcurrencyLimiter and not searcher.batch:
        limits.append(searcher.max_concurrent)
        searcher = searcher.searcher
    is_random = isinstance(searcher, BasicVariantGenerator)
    description = searcher._describe() if is_random or is_built_in(searcher) else None
    if description is None:
        if isinstance(getattr(searcher, "searcher", None), BasicVariantGenerator):
            raise UsageError(
                "Random search learns nothing, so it needs no Repeater or batches. To repeat "
                "configs, add a grid_search over seeds; for a limit, set max_concurrent_trials."
            )
        plan.code.search_alg = outermost
        settings["searcher"] = {"kind": "python", "class": type(searcher).__name__}
        return
    plan.space = {**(plan.space or {}), **(searcher._space or {})}
    if searcher._points:
        description["points"] = GivenValues(plan.space).store(searcher._points)
    has_mode = description.get("mode") or settings["mode"]
    named = description.get("metric") or settings["metric"] or settings["scheduler"].get("metric")
    if has_mode and not named and description["kind"] == "tpe":
        description["metric"] = "_metric"
    limits.append(searcher.max_concurrent if is_random else None)
    settings["max_concurrent_trials"] = min(filter(None, limits), default=None)
    is_default = description == BasicVariantGenerator()._describe()
    settings["searcher"] = None if is_default else description


def _set_saving(plan: Plan, run: RunConfig) -> None:
    if not isinstance(plan.function, type):
        return
    saves = overrides(plan.function, Trainable, "save_checkpoint")
    checkpoints = plan.settings["checkpoints"]
    if not saves and (checkpoints["frequency"] or checkpoints["at_end"]):
        raise UsageError(
            f"checkpoint_frequency and checkpoint_at_end need {plan.function.__name__} to define "
            "save_checkpoint and load_checkpoint."
        )
    if run.checkpoint_config is None or run.checkpoint_config.checkpoint_at_end is None:
        checkpoints["at_end"] = saves
