"""Reads a sweep file into the arguments of a Tuner.

A section such as `scheduler` stands for one of the library's objects. Its keys and their types are
read from that object's signature, so the two cannot drift apart.
"""

import importlib
import importlib.util
import inspect
import os
import re
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from types import ModuleType
from typing import Any, TypeVar, cast

from waypost import _core, tune
from waypost._cluster.executors import EXECUTORS, RayExecutor, SlurmExecutor
from waypost._space.lookalikes import Reviewed
from waypost._ui.cli import sweep_trackers, wandb_sweep
from waypost._ui.cli.other_sweeps import refuse_other_tools
from waypost._ui.cli.sizes import parse_size
from waypost._ui.cli.sweep_space import reviewed_space, space_of
from waypost._ui.cli.yaml_nodes import Node, nearest, read_file
from waypost._util.trial_error import describe_exception
from waypost._worker.command import Command
from waypost.tune import schedulers, search

_TUNE_KEYS = (
    "metric",
    "mode",
    "constraints",
    "num_samples",
    "seed",
    "max_concurrent_trials",
    "time_budget_s",
    "iteration_budget",
    "trial_timeout_s",
    "reuse_actors",
)
_RUN_KEYS = ("name", "storage_path", "verbose", "log_to_file", "chdir")
_TRAINABLE_KEYS = ("command", "trainable", "space", "resources", "workers", "machine")
_COMMAND_KEYS = ("metrics_pattern", "metrics_file")

# Each section's key, the argument that it becomes, and how it is read.
_Sections = dict[str, tuple[str, Callable[[Node], Any]]]
_Built = TypeVar("_Built")

_SCHEDULERS: dict[str, Callable[..., Any]] = {
    "fifo": schedulers.FIFOScheduler,
    "asha": schedulers.ASHAScheduler,
    "hyperband": schedulers.HyperBandScheduler,
    "median": schedulers.MedianStoppingRule,
    "pbt": schedulers.PopulationBasedTraining,
    "pb2": schedulers.PB2,
    "elastic": schedulers.ElasticScheduler,
}
_SEARCHERS: dict[str, Callable[..., Any]] = {
    "random": search.BasicVariantGenerator,
    "sobol": search.SobolSearch,
    "tpe": search.TPESearch,
    "gp": search.GPSearch,
    "auto": search.AutoSearch,
}
_PYTHON_ONLY = {"custom_explore_fn", "space", "syncer", "upload_dir", "tracking_token"}


@dataclass(frozen=True)
class Sweep:
    trainable: Callable[..., Any]
    command: list[str] | None
    space: dict[str, Any]
    tune_config: tune.TuneConfig
    run_config: tune.RunConfig
    machine: dict[str, Any]  # For waypost.init.
    is_from_wandb: bool


def read_sweep(path: str, num_samples: int | None = None) -> Sweep:
    """Read and check a sweep file. The trainable is imported last, once all else has passed."""
    root, wandb = _read_root(path, num_samples)
    members: dict[str, Node] = root.value
    if not wandb and ("command" in members) == ("trainable" in members):
        raise members.get("trainable", root).error(
            'Give one of `command: [./fit, --lr, "{lr}"]` and `trainable: train.py:train`.'
        )
    directory, file_name = os.path.split(os.path.abspath(path))
    with root.locating_errors():
        space = space_of(members["space"]) if "space" in members else {}
        tune_config = tune.TuneConfig(
            **_config_arguments(tune.TuneConfig, _TUNE_KEYS, _TUNE_SECTIONS, root),
            **(wandb.tune_arguments if wandb else {}),
        )
        if num_samples is not None and not wandb:
            tune_config = replace(tune_config, num_samples=num_samples)
        for_run = _config_arguments(tune.RunConfig, _RUN_KEYS, _RUN_SECTIONS, root)
        for_run.setdefault("name", os.path.splitext(file_name)[0])
        if (storage := for_run.get("storage_path")) is not None and "://" not in storage:
            for_run["storage_path"] = os.path.join(directory, os.path.expanduser(storage))
        run_config = tune.RunConfig(**for_run, resume=True)
    if "space" in members:
        space = reviewed_space(members["space"], space, repeats=tune_config.num_samples != 1)
    _warn_of_idle_keys(members, tune_config)
    machine = _build(_machine, members["machine"], "machine") if "machine" in members else {}
    command = command_of(members["command"]) if "command" in members else None
    trainable: Callable[..., Any]
    if wandb:
        command, space = wandb.command, Reviewed(wandb.space)
        trainable = replace(_command(command, wandb.directory, root), wandb=wandb.variables)
    elif command:
        trainable = _command(command, directory, root)
    else:
        with members["trainable"].locating_errors():
            trainable = _import_trainable(members["trainable"], directory)
    return Sweep(
        _with_resources_and_workers(trainable, members),
        command,
        space,
        tune_config,
        run_config,
        machine,
        is_from_wandb=wandb is not None,
    )


def read_space(path: str) -> dict[str, Any]:
    """Read the `space` of a sweep file, or of a file that has only that key."""
    root, wandb = _read_root(path)
    if wandb:
        return Reviewed(wandb.space)
    if "space" not in root.value:
        raise root.error("The file has no `space`. Put the parameters under that key.")
    return reviewed_space(root.value["space"], space_of(root.value["space"]), repeats=False)


def _read_root(path: str, run_cap: int | None = None) -> tuple[Node, wandb_sweep.WandbSweep | None]:
    """The file's keys that are ours, and if it is a W&B sweep, what the others say."""
    root = read_file(path)
    if root.value is None:
        raise root.error("The file is empty. It needs a `command` or a `trainable`, and a `space`.")
    refuse_other_tools(root)
    wandb = None
    if wandb_sweep.is_wandb_sweep(root):
        wandb = wandb_sweep.read_wandb_sweep(root, _KEYS, run_cap)
        ours = {key: node for key, node in root.value.items() if key not in wandb_sweep.KEYS}
        if (name := ours.get("name")) and name.value is not None:
            # W&B only shows the name, and we make a directory of it.
            ours["name"] = replace(name, typed=name.text("name").replace("/", "-"))
        root = replace(root, value=ours)
    for key, node in root.members("A sweep file").items():
        if key in _OTHER_NAMES:
            raise node.error(
                f"A sweep file has no key {key!r}. Did you mean {_OTHER_NAMES[key]!r}?"
            )
    members = root.members("A sweep file", _KEYS)
    given = {key: node for key, node in members.items() if node.value is not None}
    return replace(root, value=given), wandb


def _command(arguments: list[str], directory: str, root: Node) -> Command:
    members, options = root.value, {}
    if node := members.get("metrics_pattern"):
        is_dict = isinstance(node.value, dict)
        options["metrics_pattern"] = node.plain() if is_dict else node.text("metrics_pattern")
    if node := members.get("metrics_file"):
        options["metrics_file"] = _command_argument(node, "metrics_file")
    with replace(members.get("command", root), value=members).locating_errors():
        return cast(Command, tune.command(arguments, cwd=directory, **options))


def _warn_of_idle_keys(members: dict[str, Node], tune_config: tune.TuneConfig) -> None:
    """Warn of the keys that another key of the file leaves without an effect."""
    if "trainable" in members:
        for key in _COMMAND_KEYS:
            if node := members.get(key):
                node.warn("ignored", f"Only a `command` has its output read. Remove {key}.", key)
    else:
        if (node := members.get("chdir")) and node.flag("chdir"):
            advice = "Remove it, and give the program {trial_dir}."
            node.warn("ignored", f"A command runs in the file's directory. {advice}", "chdir")
        if (node := members.get("reuse_actors")) and node.flag("reuse_actors"):
            message = "A command starts anew for each trial. Remove reuse_actors."
            node.warn("ignored", message, "reuse_actors")
    if "machine" in members and isinstance(tune_config.executor, RayExecutor | SlurmExecutor):
        message = "The executor's nodes have resources of their own. Remove `machine`."
        members["machine"].warn("ignored", message, "machine")


def _config_arguments(
    kind: type, keys: tuple[str, ...], sections: _Sections, root: Node
) -> dict[str, Any]:
    members = root.value
    return {
        **_arguments_for(kind, {key: members[key] for key in keys if key in members}),
        **{name: read(members[key]) for key, (name, read) in sections.items() if key in members},
    }


def _machine(
    num_cpus: float | None = None,
    num_gpus: int | None = None,
    resources: dict[str, float] | None = None,
) -> dict[str, Any]:
    _core.normalize_resources({"CPU": num_cpus, "GPU": num_gpus, **(resources or {})})
    return {"num_cpus": num_cpus, "num_gpus": num_gpus, "resources": resources}


def _with_resources_and_workers(
    trainable: Callable[..., Any], members: dict[str, Node]
) -> Callable[..., Any]:
    if resources := members.get("resources"):
        with resources.locating_errors():
            trainable = tune.with_resources(trainable, _amounts_of(resources))
    if workers := members.get("workers"):
        with workers.locating_errors():
            trainable = tune.with_workers(trainable, workers.plain())
    return trainable


def _scheduler_of(node: Node) -> Any:
    return _one_of("scheduler", _SCHEDULERS, node)


def _searcher_of(node: Node) -> Any:
    return _one_of("searcher", _SEARCHERS, node)


def _executor_of(node: Node) -> Any:
    return _one_of("executor", EXECUTORS, node)


def _trackers_of(node: Node) -> list[Any]:
    nodes = node.value if isinstance(node.value, list) else [node]
    return [_one_of("tracker", sweep_trackers.TRACKERS, each) for each in nodes]


def _thresholds_of(node: Node, name: str = "stop") -> dict[str, Any]:
    return {
        key: _thresholds_of(each, key) if isinstance(each.value, dict) else each.number(key)
        for key, each in node.members(name).items()
    }


def _names_of(node: Node, name: str) -> str | list[str]:
    if isinstance(node.value, list):
        return [each.text(name) for each in node.value]
    return node.text(name)


def _constraints_of(node: Node) -> dict[str, tuple[float | None, ...]]:
    constraints = {}
    for metric, bounds in node.members("constraints").items():
        if not isinstance(bounds.value, list) or len(bounds.value) != 2:
            raise bounds.error(
                f"{metric} needs a low and a high bound, as in [null, 0.005], not {bounds}."
            )
        constraints[str(metric)] = tuple(
            None if each.value is None or each.typed == "None" else each.number("A bound")
            for each in bounds.value
        )
    return constraints


def _amounts_of(node: Node) -> dict[str, float]:
    return {
        str(name): _size_of(amount) if name == "memory" else amount.number(str(name))
        for name, amount in node.members("resources").items()
    }


def _build(kind: Callable[..., _Built], node: Node, name: str) -> _Built:
    parameters = inspect.signature(kind).parameters
    members = node.members(name, [key for key in parameters if key not in _PYTHON_ONLY])
    with node.locating_errors():
        return kind(**_arguments_for(kind, members))


def _arguments_for(kind: Callable[..., Any], members: Mapping[str, Node]) -> dict[str, Any]:
    """Convert the members to arguments of `kind`. A key without a value keeps its default."""
    parameters = inspect.signature(kind).parameters
    return {
        key: _argument(parameters[key], node)
        for key, node in members.items()
        if node.value is not None
    }


def _argument(parameter: inspect.Parameter, node: Node) -> Any:
    name = parameter.name
    if reader := _READERS.get(name):
        return reader(node)
    types = set(re.findall(r"\w+", str(parameter.annotation)))
    if "bool" in types and ("str" not in types or node.is_flag()):
        return node.flag(name)
    if types & {"Mapping", "Sequence", "list", "tuple", "Any"}:
        return node.plain()
    if types & {"int", "float"} and ("str" not in types or not isinstance(node.value, str)):
        number = node.number(name)
        return int(number) if isinstance(number, float) and number.is_integer() else number
    return node.text(name)


def _paths_of(node: Node) -> list[str]:
    """One path or a list of them, each relative to the sweep file."""
    directory = os.path.dirname(os.path.abspath(node.source))
    given = (
        each.text("warm_start") for each in (node.value if isinstance(node.value, list) else [node])
    )
    return [p if "://" in p else os.path.join(directory, os.path.expanduser(p)) for p in given]


def _size_of(node: Node) -> int:
    with node.locating_errors():
        return parse_size(node.text("A size"))


def _one_of(name: str, kinds: Mapping[str, Callable[..., Any]], node: Node) -> Any:
    members = dict(node.value) if isinstance(node.value, dict) else {"kind": node}
    if (chosen := members.pop("kind", None)) is None or chosen.typed is None:
        raise node.error(f"{name} needs a `kind`, which is one of: {', '.join(kinds)}.")
    if (kind := chosen.typed.lower()) not in kinds:
        raise chosen.error(f"There is no {name} {chosen.typed!r}.{nearest(kind, kinds)}")
    return _build(kinds[kind], replace(node, value=members), f"The {name} {kind}")


def command_of(node: Node) -> list[str]:
    if not isinstance(node.value, list) or not node.value:
        raise node.error(
            'command must be a list of the program and its arguments, as in [./fit, --lr, "{lr}"]. '
            "No shell splits it."
        )
    return [_command_argument(item) for item in node.value]


def _command_argument(node: Node, name: str = "Each argument of command") -> str:
    # YAML takes an unquoted {lr} for a dict with one key and no value.
    if isinstance(node.value, dict) and [each.typed for each in node.value.values()] == [""]:
        return f"{{{next(iter(node.value))}}}"
    return node.text(name)


def _import_trainable(node: Node, directory: str) -> Any:
    place, _, name = node.text("trainable").rpartition(":")
    if not place or not name.isidentifier():
        raise node.error(f"trainable must be like train.py:train or my.module:train, not {node}.")
    module_name = place
    if place.endswith(".py"):
        path = os.path.abspath(os.path.join(directory, os.path.expanduser(place)))
        if not os.path.isfile(path):
            raise node.error(f"{path} does not exist. Paths are relative to the sweep file.")
        directory, module_name = os.path.split(path.removesuffix(".py"))
    # Trials import it by the same name, from the same sys.path.
    sys.path.insert(0, directory)
    importlib.invalidate_caches()
    if place.endswith(".py") and not _is_found_at(module_name, path):
        raise node.error(f"Python cannot import {path} as {module_name!r}. Rename the file.")
    module = _import(module_name, node)
    if not hasattr(module, name):
        functions = [key for key, value in vars(module).items() if callable(value)]
        raise node.error(f"{place} has no {name!r}.{nearest(name, functions) if functions else ''}")
    return getattr(module, name)


def _is_found_at(module_name: str, path: str) -> bool:
    spec = None if "." in module_name else importlib.util.find_spec(module_name)
    return bool(spec and os.path.realpath(spec.origin or "") == os.path.realpath(path))


def _import(module_name: str, node: Node) -> ModuleType:
    try:
        return importlib.import_module(module_name)
    except SystemExit:
        raise node.error(
            f"{module_name} exits when it is imported. Put that code under "
            "`if __name__ == '__main__':`, or run the file with `command`."
        ) from None
    except Exception as error:
        # Only the frames of the user's own code explain the error.
        lines = describe_exception(error)["traceback"].splitlines()[1:]
        own = [line for line in lines if "importlib" not in line and "_gcd_import" not in line]
        raise node.error("\n".join([f"Importing {module_name} failed:", *own])) from None


# The parameters whose values have a reader of their own, in whichever section they appear.
_READERS: dict[str, Callable[[Node], Any]] = {
    "base": _scheduler_of,
    "constraints": _constraints_of,
    "metric": lambda node: _names_of(node, "metric"),
    "mode": lambda node: _names_of(node, "mode"),
    "hyperparam_mutations": lambda node: space_of(node, "hyperparam_mutations"),
    "max_bytes": _size_of,
    "max_memory_bytes": _size_of,
    "resources": _amounts_of,
    "warm_start": _paths_of,
    **sweep_trackers.READERS,
}

_TUNE_SECTIONS: _Sections = {
    "scheduler": ("scheduler", _scheduler_of),
    "searcher": ("search_alg", _searcher_of),
    "executor": ("executor", _executor_of),
}
_RUN_SECTIONS: _Sections = {
    "retention": (
        "checkpoint_config",
        lambda node: _build(tune.CheckpointConfig, node, "retention"),
    ),
    "failures": (
        "failure_config",
        lambda node: _build(tune.FailureConfig, node, "failures"),
    ),
    "sync": ("sync_config", lambda node: _build(tune.SyncConfig, node, "sync")),
    "stop": ("stop", _thresholds_of),
    "trackers": ("callbacks", _trackers_of),
}
_KEYS = (*_TRAINABLE_KEYS, *_COMMAND_KEYS, *_RUN_KEYS, *_TUNE_KEYS, *_TUNE_SECTIONS, *_RUN_SECTIONS)
# What our Python API and other tools call these keys.
_OTHER_NAMES = {
    "param_space": "space",
    "config": "space",
    **dict.fromkeys(("parameters", "hyperparameters", "search_space", "searchSpace"), "space"),
    **dict.fromkeys(("program", "trialCommand", "entrypoint"), "command"),
    **dict.fromkeys(("n_trials", "run_cap", "max_trials", "maxTrialNumber"), "num_samples"),
    **dict.fromkeys(("method", "sampler", "tuner"), "searcher"),
    **dict.fromkeys(("early_terminate", "pruner"), "scheduler"),
    **dict.fromkeys(("direction", "goal"), "mode"),
    **{name: key for key, (name, _) in (_TUNE_SECTIONS | _RUN_SECTIONS).items() if name != key},
}
