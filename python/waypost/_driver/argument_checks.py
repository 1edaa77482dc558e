"""Warns of a Tuner's arguments that would be ignored, or read otherwise than they were meant."""

import difflib
import inspect
import os
from types import FunctionType
from typing import Any

from waypost import _core
from waypost._callbacks.callback import Callback
from waypost._callbacks.loggers import LoggerCallback
from waypost._callbacks.reporters import ProgressReporter
from waypost._driver.configs import RunConfig, TuneConfig
from waypost._driver.inputs import bytecode
from waypost._util import checks
from waypost._util.paths import is_local_filesystem
from waypost._util.user_warnings import warn_of_input
from waypost._worker.trainable import Trainable

# A search calls the second of each pair, and never the first.
_TRAINABLE_HOOKS = {
    "train": "step",
    "save": "save_checkpoint",
    "restore": "load_checkpoint",
    "_setup": "setup",
    "_train": "step",
    "_save": "save_checkpoint",
    "_restore": "load_checkpoint",
    "_stop": "cleanup",
}
_CALLBACK_HOOKS = {
    "on_trial_end": "on_trial_complete",
    "on_trial_begin": "on_trial_start",
    "on_trial_add": "on_trial_start",
    "on_result": "on_trial_result",
    "on_experiment_start": "setup",
    "on_experiment_begin": "setup",
}


def check_configs(tune: TuneConfig, run: RunConfig) -> None:
    for config in (tune, run, run.failure_config, run.checkpoint_config):
        _check_attributes(config)
    if run.storage_path == "":
        checks.ignored(
            "storage_path",
            "An empty storage_path stands for the default. For the present directory, pass '.'.",
        )
    checks.flag("reuse_actors", tune.reuse_actors)
    checks.flag("chdir", run.chdir)
    checks.flag("chdir_to_trial_dir", tune.chdir_to_trial_dir)
    if run.local_dir and os.fspath(run.local_dir) != (stored := os.fspath(run._storage_path())):
        checks.ignored(
            "local_dir",
            f"local_dir has no effect, since the experiment is stored in {stored}. Remove it. "
            "WAYPOST_CACHE_DIR says where a bucket's local files go.",
        )
    if isinstance(run.resume, str) and "ERRORED" in run.resume:
        checks.ignored(
            "resume",
            f"RunConfig reads resume={run.resume!r} as True, which retries no trial. Pass that to "
            "tune.run, or resume_errored=True to Tuner.restore.",
        )
    elif str(run.resume) != "AUTO":
        checks.flag("resume", run.resume)
    if isinstance(run.log_to_file, str) and run.log_to_file.lower() in ("true", "false"):
        checks.ignored(
            "log_to_file",
            f"log_to_file={run.log_to_file!r} is read as a file's name. Pass True or False.",
        )
    is_home = os.fspath(run._storage_path()).startswith("~")
    if is_home and not is_local_filesystem(run.storage_filesystem):
        checks.ignored(
            "storage_filesystem",
            "On a storage_filesystem, '~' is a directory of that very name. Give a storage_path.",
        )
    for callback in run.callbacks or ():
        _check_callback(callback)
    if run.progress_reporter is not None:
        _check_methods(type(run.progress_reporter), ProgressReporter, {})


def check_trainable(function: Any) -> None:
    if isinstance(function, type):
        _check_methods(function, Trainable, _TRAINABLE_HOOKS)


def _check_attributes(config: Any) -> None:
    """Warn of a misspelt assignment, such as `config.num_sample = 9`."""
    known = list(getattr(config, "__dataclass_fields__", ()))
    for name in getattr(config, "__dict__", ()):
        if name not in known and name[0] != "_" and (hint := _core.did_you_mean(name, known)):
            checks.ignored(name, f"{type(config).__name__} has no setting {name}.{hint}")


def _check_callback(callback: Callback) -> None:
    if isinstance(callback, LoggerCallback):
        _check_methods(type(callback), LoggerCallback, _CALLBACK_HOOKS)
        return
    of_loggers = {
        name: name.replace("log_", "on_").replace("_end", "_complete")
        for name in vars(LoggerCallback)
        if name.startswith("log_")
    }
    _check_methods(type(callback), Callback, _CALLBACK_HOOKS | of_loggers)


def _check_methods(kind: type, base: type, mistaken: dict[str, str]) -> None:
    """Warn of a method that looks like one of the hooks of `base`, and that nothing calls."""
    # A class may also serve another library, whose hooks come from another base.
    own = [
        each for each in kind.__mro__ if not each.__module__.startswith(("waypost.", "builtins"))
    ]
    methods = {
        name: member
        for each in reversed(own)
        for name, member in vars(each).items()
        if isinstance(member, FunctionType) and issubclass(each, base)
    }
    inherited = {name for each in own if not issubclass(each, base) for name in dir(each)}
    defined = {name for each in own for name in vars(each)}
    hooks = [name for name in dir(base) if name[0] != "_" and name not in defined]
    for name in sorted(methods.keys() - inherited):
        meant = mistaken.get(name) or ("" if hasattr(base, name) else _misspelt(name, hooks))
        # Beside the hook itself, a method of a like name is for the script's own use, unless it
        # extends the base's.
        extends = name in mistaken and {"super", name} <= _names_in(methods[name])
        is_called = any(name in _names_in(each) for key, each in methods.items() if key != name)
        if (meant in hooks or extends) and not is_called:
            warn_of_input(
                "hook",
                f"A search never calls {kind.__name__}.{name}. Put that code in {meant}.",
                name,
            )


def _misspelt(name: str, hooks: list[str]) -> str:
    return next(iter(difflib.get_close_matches(name, hooks, n=1, cutoff=0.9)), "")


def _names_in(method: FunctionType) -> set[str]:
    return bytecode.read(getattr(inspect.unwrap(method), "__code__", method.__code__)).names
