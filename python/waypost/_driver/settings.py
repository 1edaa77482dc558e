"""The keys and types of the settings that the engine is given for a search.

The journal stores the settings, so no key may be renamed. `plan_search` builds them. The keys that
depend on the trainable's form or on the environment are added when the search is launched.
"""

from typing import Any, TypedDict


class TuneSettings(TypedDict):
    """The settings that come from a TuneConfig."""

    metric: str | None
    mode: str | None
    seed: int | None
    num_samples: int
    max_concurrent_trials: int | None
    time_budget_s: float | None
    trial_timeout_s: float | None
    reuse_actors: bool


class FailureSettings(TypedDict):
    """The settings that come from a FailureConfig."""

    max_failures: int
    fail_fast: bool
    raise_failure: bool


class RunSettings(FailureSettings):
    """The settings that come from a RunConfig."""

    checkpoints: dict[str, Any]  # From `CheckpointConfig._settings`.
    stop: dict[str, Any] | None  # A threshold for each metric.
    sync_period_s: float
    sync_files: bool
    sync_on_checkpoint: bool
    log_files: list[str] | None  # The names for stdout and stderr.
    verbose: int
    chdir: bool


class SearcherSettings(TypedDict, total=False):
    """The settings that a search has only if it was given a searcher."""

    searcher: dict[str, Any] | None  # None is random search with its defaults.
    searcher_metrics: list[str]


class SearchSettings(TuneSettings, RunSettings, SearcherSettings):
    """All the settings of a planned search."""

    trainable: str  # Its name.
    space: Any  # From `encode_space`.
    scheduler: dict[str, Any]  # The key "class" is present if Python overrides any hook.
    user_code: list[str]  # The names of the parts that run in Python.
    wants_result_files: bool
    wait_for_writes: bool  # Whether a callback must see each checkpoint before the trial goes on.
