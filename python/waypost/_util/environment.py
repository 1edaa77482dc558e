"""Warns of environment variables that look like settings, and that have no effect."""

import contextlib
import math
import os

from waypost import _core
from waypost._util import user_warnings
from waypost._util.errors import UsageError


def _names(prefix: str, endings: str) -> list[str]:
    return [prefix + ending for ending in endings.split()]


_SWITCHES = [
    "RAY_CHDIR_TO_TRIAL_DIR",
    "TUNE_DISABLE_AUTO_CALLBACK_LOGGERS",
    "TUNE_DISABLE_STRICT_METRIC_CHECKING",
    "WAYPOST_SNAPSHOT_ON_DEVICE",
    "WAYPOST_TRUST_MOUNT",
]
SETTINGS = [
    *_SWITCHES,
    *_names(
        "WAYPOST_", "CACHE_BYTES CACHE_DIR EXIT_DEADLINE_S MAX_LOG_BYTES NODE_TIMEOUT_S SILENCE"
    ),
]
# Waypost sets these for a trial, which may run a search of its own.
FOR_TRIALS = [
    "TUNE_ORIG_WORKING_DIR",
    *_names("WAYPOST_", "RESTORE_DIR SEED STAGING_DIR TRIAL_DIR TRIAL_ID"),
]
_FOR_BUILDS = _names(
    "WAYPOST_",
    "BUILD CORPUS DOWNLOAD FUZZ MUTATIONS PYTHON READER_SEEDS SANITIZE SEEDS STRIDE TESTS WERROR",
)

_NOT_NEEDED = "Waypost has no such setting, so remove it."
# Those that only quieten Ray's own warnings are left out, since they have their effect.
_OF_RAY = {
    name: advice
    for advice, names in {
        "Use RunConfig(storage_path=).": ["RAY_STORAGE", *_names("TUNE_", "RESULT_DIR")],
        "Use WAYPOST_CACHE_DIR.": ["RAY_AIR_LOCAL_CACHE_DIR"],
        "Use WAYPOST_EXIT_DEADLINE_S.": _names("TUNE_", "FORCE_TRIAL_CLEANUP_S"),
        "Use RunConfig(name=).": _names("TUNE_", "DISABLE_DATED_SUBDIR"),
        "Use FailureConfig(max_failures=).": _names("TUNE_", "RESTORE_RETRY_NUM"),
        "Use TuneConfig(max_concurrent_trials=).": _names("TUNE_", "MAX_PENDING_TRIALS_PG"),
        "Use TuneConfig(trial_dirname_creator=).": _names("TUNE_", "MAX_LEN_IDENTIFIER"),
        "Set your own handler with signal.signal.": _names("TUNE_", "DISABLE_SIGINT_HANDLER"),
        "Nested metrics are always named like 'a/b'.": _names("TUNE_", "RESULT_DELIM"),
        _NOT_NEEDED: _names(
            "TUNE_",
            "DISABLE_AUTO_INIT DISABLE_RESOURCE_CHECKS FUNCTION_THREAD_TIMEOUT_S "
            "GLOBAL_CHECKPOINT_S ONLY_STORE_CHECKPOINT_SCORE_ATTRIBUTE PLACEMENT_GROUP_PREFIX "
            "PLACEMENT_GROUP_RECON_INTERVAL PRINT_ALL_TRIAL_ERRORS RESULT_BUFFER_LENGTH "
            "RESULT_BUFFER_MAX_TIME_S RESULT_BUFFER_MIN_TIME_S STATE_REFRESH_PERIOD",
        ),
    }.items()
    for name in names
}


def seconds_in(name: str, default: float, *, least: float = 0) -> float:
    text = os.environ.get(name) or default
    with contextlib.suppress(ValueError):
        if least <= float(text) < math.inf:
            return float(text)
    bound = f", at least {least:g}" * (least > 0)
    raise UsageError(f"{name} must be a number of seconds{bound}, not {text!r}.")


def warn_of_ignored_variables() -> None:
    if user_warnings.client:
        return  # The search that runs this trial has done so.
    for name, value in sorted(os.environ.items()):
        may_be_ours = value and name.upper().startswith(("WAY", "TUNE_", "RAY_"))
        if may_be_ours and (fault := _fault_of(name, value)):
            user_warnings.warn_of_input("environment", fault, name)


def _fault_of(name: str, value: str) -> str | None:
    if name in _SWITCHES and value not in ("0", "1"):
        return f"{name}={value!r} has no effect. Set it to 0 or 1."
    if name in SETTINGS or name in _FOR_BUILDS:
        return None
    if name in FOR_TRIALS:
        if "TUNE_ORIG_WORKING_DIR" in os.environ:
            return None
        advice = "Use TuneConfig(seed=)." if name.endswith("SEED") else "Remove it."
        return f"{name} has no effect here, since Waypost sets it for each trial. {advice}"
    if name in _OF_RAY:
        return f"{name} is Ray's, and has no effect here. {_OF_RAY[name]}"
    hint = _hint_for(name.upper())
    if hint or name.upper().startswith("WAYPOST_"):
        known = ", ".join(each for each in sorted(SETTINGS) if each.startswith("WAYPOST_"))
        return f"Waypost does not read the variable {name}.{hint or f' It reads {known}.'}"
    return None


def _hint_for(name: str) -> str:
    """Compares what follows the prefix, or all names with one prefix would look alike."""
    for known in SETTINGS:
        pairs = zip(name.partition("_")[::2], known.partition("_")[::2], strict=True)
        if all(ours == theirs or _core.did_you_mean(theirs, [ours]) for theirs, ours in pairs):
            return f" Did you mean {known}?"
    return ""
