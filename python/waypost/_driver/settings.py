"""Declares and builds the settings that the engine is given for a search.

src/state/settings.cpp and agent_settings.cpp parse these keys. The journal stores them, so none may
be renamed. Other modules pass in typed values, and never add or change a key.
"""

import os
import sys
from typing import Any, TypedDict, cast

from waypost._checkpoint.config import CheckpointSettings
from waypost._driver.inputs.describe import Inputs, describe_inputs, digest_of_checkpoint
from waypost._space.codec import encode_space
from waypost._util import goal
from waypost._util.errors import UsageError
from waypost._worker import function_code
from waypost._worker.command import Command
from waypost._worker.resources import plain_resources
from waypost._worker.signals import exit_deadline_s


class _PolicyHints(TypedDict, total=False):
    """What only Python knows of the policies. Each is absent unless there is something to say."""

    default_max_t: float  # The scheduler's max_t, if the user did not choose it.
    searcher_modes: list[list[str]]  # [metric, mode] pairs.


class StopperSettings(TypedDict, total=False):
    """The settings that a search has only if a stopper ranks a metric."""

    stopper_modes: list[list[str]]  # [metric, mode] pairs.


class _Limits(TypedDict, total=False):
    iteration_budget: int
    constraints: goal.Constraints


class TuneSettings(_PolicyHints, _Limits):
    """The settings that come from a TuneConfig."""

    metric: goal.Names
    mode: goal.Names
    seed: int | None
    num_samples: int
    max_concurrent_trials: int | None
    time_budget_s: float | None
    trial_timeout_s: float | None
    reuse_actors: bool


class _GpuRetries(TypedDict, total=False):
    retry_out_of_gpu_memory: bool


class FailureSettings(_GpuRetries):
    """The settings that come from a FailureConfig."""

    max_failures: int
    fail_fast: bool
    raise_failure: bool


class _SyncTimeout(TypedDict, total=False):
    sync_timeout_s: float  # It is absent unless it differs from the default.


class SyncSettings(_SyncTimeout):
    """The settings that come from a SyncConfig."""

    sync_period_s: float
    sync_files: bool
    sync_on_checkpoint: bool


class RunSettings(FailureSettings, SyncSettings, StopperSettings):
    """The settings that come from a RunConfig."""

    checkpoints: CheckpointSettings
    stop: dict[str, Any] | None  # A threshold for each metric.
    log_files: list[str] | None  # The names for stdout and stderr.
    verbose: int
    chdir: bool


class SearcherSettings(TypedDict, total=False):
    """The settings that a search has only if it was given a searcher."""

    searcher: dict[str, Any] | None  # None is random search with its defaults.
    searcher_metrics: list[str]
    warm_start: list[list[dict[str, Any]]]  # The trials of each earlier search.
    warm_start_names: list[str]


class WorkerSettings(TypedDict):
    """The arguments of `with_workers`."""

    min: int
    max: int
    timeout_s: float | None


class _InputSettings(TypedDict, total=False):
    """The digests that `fit` adds, by which a later run tells what has changed."""

    inputs: Inputs
    restore_digest: str  # Of the checkpoint that `tune.run` was given.


class SearchSettings(TuneSettings, RunSettings, SearcherSettings, _InputSettings):
    """The settings that are known once a search is planned."""

    trainable: str  # The trainable's name.
    space: Any  # From `encode_space`.
    scheduler: dict[str, Any]  # The key "class" is present if Python overrides any hook.
    user_code: list[str]  # The names of the parts that run in Python.
    wants_result_files: bool
    wait_for_writes: bool  # Whether a callback must see each checkpoint before the trial goes on.
    workers: WorkerSettings | None


class _Flags(TypedDict, total=False):
    """The settings that are absent unless they are true."""

    restore: bool  # The trials begin from the checkpoint that `tune.run` was given.
    command: bool  # The trainable is a `tune.command`.


# Whether the trainable is a class. A Python keyword cannot be a key in the class syntax.
_IsClass = TypedDict("_IsClass", {"class": bool})


class EngineSettings(SearchSettings, _Flags, _IsClass):
    """All that the engine is given. It adds "id" and "id_seed" before it stores them."""

    code: Any  # A checksum of the trainable's code, for a run that stored no "inputs".
    resources: dict[str, Any] | None  # None if a function decides them for each trial.
    exit_deadline_s: float
    max_log_bytes: int | None
    lenient_metrics: bool  # Whether a report may lack the metrics that the search names.


def new_settings(
    *,
    trainable_name: str,
    tune: TuneSettings,
    run: RunSettings,
    max_concurrent_trials: int | None,
    checkpoints: CheckpointSettings,
    scheduler: dict[str, Any],
    searcher: SearcherSettings,
    space: dict[str, Any],
    user_code: list[str],
    wants_result_files: bool,
    wait_for_writes: bool,
    workers: WorkerSettings | None,
) -> SearchSettings:
    """The settings of a new search.

    `max_concurrent_trials` and `checkpoints` replace the values in `tune` and `run`, because the
    searcher and the trainable affect them too.
    """
    return {
        "trainable": trainable_name,
        **tune,
        **run,
        "max_concurrent_trials": max_concurrent_trials,
        "checkpoints": checkpoints,
        "scheduler": scheduler,
        **searcher,
        **_InputSettings(),
        "space": encode_space(space),
        "user_code": user_code,
        "wants_result_files": wants_result_files,
        "wait_for_writes": wait_for_writes,
        "workers": workers,
    }


def restored_settings(
    stored: dict[str, Any], default_sync: SyncSettings, workers: WorkerSettings | None
) -> SearchSettings:
    """The settings of a stored search.

    `default_sync` fills in the keys that it lacks. `workers`, if given, replaces the stored range.
    """
    return cast(
        SearchSettings, {**default_sync, **stored, "workers": workers or stored.get("workers")}
    )


def with_scheduler(settings: SearchSettings, scheduler: dict[str, Any]) -> SearchSettings:
    return {**settings, "scheduler": scheduler}


def with_space(settings: SearchSettings, space: dict[str, Any]) -> SearchSettings:
    return {**settings, "space": encode_space(space)}


def with_inputs(
    settings: SearchSettings, trainable: Any, space: Any, initial_checkpoint: str | None
) -> SearchSettings:
    described: SearchSettings = {**settings, "inputs": describe_inputs(trainable, space)}
    if initial_checkpoint is not None:
        described["restore_digest"] = digest_of_checkpoint(initial_checkpoint)
    return described


def engine_settings(
    settings: SearchSettings,
    *,
    trainable: Any,
    resources: Any,
    has_initial_checkpoint: bool,
) -> EngineSettings:
    """Add the settings that depend on the trainable or on the environment of this run."""
    flags: _Flags = {}
    if has_initial_checkpoint:
        flags["restore"] = True
    if is_command := isinstance(trainable, Command):
        flags["command"] = True
    return {
        **settings,
        # A command starts a new process for each trial, so the worker that runs it can be reused.
        "reuse_actors": is_command or settings["reuse_actors"],
        **flags,
        "class": isinstance(trainable, type),
        "code": function_code.fingerprint(trainable),
        "resources": None if callable(resources) else plain_resources(resources),
        "exit_deadline_s": exit_deadline_s(),
        "max_log_bytes": _max_log_bytes(),
        "lenient_metrics": os.environ.get("TUNE_DISABLE_STRICT_METRIC_CHECKING") == "1",
    }


def named_metrics(settings: SearchSettings) -> list[str]:
    """The metrics that the TuneConfig, the scheduler and the searcher name, each listed once."""
    named = goal.listed(settings["metric"]) + goal.listed(settings["scheduler"].get("metric"))
    return list(dict.fromkeys([*named, *settings.get("searcher_metrics", ())]))


def _max_log_bytes() -> int | None:
    text = os.environ.get("WAYPOST_MAX_LOG_BYTES")
    if text and not text.isdecimal():
        raise UsageError(f"WAYPOST_MAX_LOG_BYTES must be a whole number of bytes, not {text!r}.")
    return min(int(text), sys.maxsize) if text else None
