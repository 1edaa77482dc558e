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
from typing import Any, TypeVar

from waypost import _core, tune
from waypost._cluster.executors import EXECUTORS
from waypost._ui.cli.sizes import parse_size
from waypost._ui.cli.yaml_nodes import Node, nearest, read_file
from waypost._util.trial_error import describe_exception
from waypost.tune import schedulers, search

_TUNE_KEYS = (
    "metric",
    "mode",
    "num_samples",
    "seed",
    "max_concurrent_trials",
    "time_budget_s",
    "trial_timeout_s",
    "reuse_actors",
)
_RUN_KEYS = ("name", "storage_path", "verbose", "log_to_file", "chdir")
_TRAINABLE_KEYS = ("command", "trainable", "space", "resources", "workers", "machine")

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
}
_PYTHON_ONLY = {"custom_explore_fn", "space", "syncer", "upload_dir"}

_NUMERIC = ("uniform", "loguniform", "randint", "lograndint", "randn")
_SAMPLERS = (*_NUMERIC, *(f"q{name}" for name in _NUMERIC), "choice", "grid_search", "constant")
# Other tools' names for samplers. Read as nested parameters, they would search nothing.
_OTHER_TOOLS_NAMES = {
    "values": "choice",
    "categorical": "choice",
    "grid": "grid_search",
    "normal": "randn",
}


@dataclass(frozen=True)
class Sweep:
    trainable: Callable[..., Any]
    command: list[str] | None
    space: dict[str, Any]
    tune_config: tune.TuneConfig
    run_config: tune.RunConfig
    machine: dict[str, Any]  # For waypost.init.


def read_sweep(path: str) -> Sweep:
    """Read and check a sweep file. The trainable is imported last, once all else has passed."""
    root = _read_root(path)
    members: dict[str, Node] = root.value
    if ("command" in members) == ("trainable" in members):
        raise members.get("trainable", root).error(
            'Give one of `command: [./fit, --lr, "{lr}"]` and `trainable: train.py:train`.'
        )
    directory, file_name = os.path.split(os.path.abspath(path))
    with root.locating_errors():
        space = _space_of(members["space"]) if "space" in members else {}
        tune_config = tune.TuneConfig(
            **_config_arguments(tune.TuneConfig, _TUNE_KEYS, _TUNE_SECTIONS, root)
        )
        for_run = _config_arguments(tune.RunConfig, _RUN_KEYS, _RUN_SECTIONS, root)
        for_run.setdefault("name", os.path.splitext(file_name)[0])
        if (storage := for_run.get("storage_path")) is not None and "://" not in storage:
            for_run["storage_path"] = os.path.join(directory, os.path.expanduser(storage))
        run_config = tune.RunConfig(**for_run, resume=True)
    machine = _build(_machine, members["machine"], "machine") if "machine" in members else {}
    command = command_of(members["command"]) if "command" in members else None
    with (node := members["command" if command else "trainable"]).locating_errors():
        trainable = (
            tune.command(command, cwd=directory) if command else _import_trainable(node, directory)
        )
    return Sweep(
        _with_resources_and_workers(trainable, members),
        command,
        space,
        tune_config,
        run_config,
        machine,
    )


def read_space(path: str) -> dict[str, Any]:
    """Read the `space` of a sweep file, or of a file that has only that key."""
    root = _read_root(path)
    if "space" not in root.value:
        raise root.error("The file has no `space`. Put the parameters under that key.")
    return _space_of(root.value["space"])


def _read_root(path: str) -> Node:
    root = read_file(path)
    if root.value is None:
        raise root.error("The file is empty. It needs a `command` or a `trainable`, and a `space`.")
    for key, node in root.members("A sweep file").items():
        if key in _PYTHON_NAMES:
            raise node.error(
                f"A sweep file has no key {key!r}. Did you mean {_PYTHON_NAMES[key]!r}?"
            )
    members = root.members("A sweep file", _KEYS)
    return replace(root, value={k: node for k, node in members.items() if node.value is not None})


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


def _space_of(node: Node, name: str = "space") -> dict[Any, Any]:
    return {key: _space_value(member) for key, member in node.members(name).items()}


def _space_value(node: Node) -> Any:
    if isinstance(node.value, list):
        return [_space_value(item) for item in node.value]
    if not isinstance(node.value, dict):
        return node.value
    for key, arguments in node.value.items():
        if key in _SAMPLERS and len(node.value) > 1:
            raise arguments.error(f"{key} must stand alone, as in `lr: {{{key}: [...]}}`.")
        if key in _SAMPLERS:
            with arguments.locating_errors():
                return _sampler(key, arguments)
        if len(node.value) == 1 and isinstance(arguments.value, list):
            _refuse_near_miss(key, arguments)
    return _space_of(node)


def _refuse_near_miss(key: Any, arguments: Node) -> None:
    if hint := _core.did_you_mean(_OTHER_TOOLS_NAMES.get(key, str(key)), list(_SAMPLERS)):
        raise arguments.error(
            f"There is no sampler {key!r}.{hint} For a parameter of that name with a fixed list, "
            f"write `{key}: {{constant: [...]}}`."
        )


def _sampler(name: str, arguments: Node) -> Any:
    if name == "constant":
        return arguments.plain()
    sampler = getattr(tune, name)
    if name in ("choice", "grid_search"):
        if not (options := arguments.items(name)):
            raise arguments.error(f"{name} needs at least one value.")
        return sampler([_space_value(option) for option in options])
    signature = inspect.signature(sampler)
    # `base` has no effect, and accepting it would hide a stray third number.
    names = [each for each in signature.parameters if each != "base"]
    if isinstance(arguments.value, dict):
        given = arguments.members(name, names)
    else:
        given = dict(zip(names, items := arguments.items(name), strict=False))
        if len(items) > len(names):
            raise arguments.error(f"{name} takes [{', '.join(names)}], not {arguments}.")
    required = (each for each in names if signature.parameters[each].default is signature.empty)
    if any(each not in given for each in required):
        raise arguments.error(f"{name} takes [{', '.join(names)}], not {arguments}.")
    return sampler(**{key: each.number(f"{name}'s {key}") for key, each in given.items()})


def _scheduler_of(node: Node) -> Any:
    return _one_of("scheduler", _SCHEDULERS, node)


def _searcher_of(node: Node) -> Any:
    return _one_of("searcher", _SEARCHERS, node)


def _executor_of(node: Node) -> Any:
    return _one_of("executor", EXECUTORS, node)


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


def _command_argument(node: Node) -> str:
    # YAML takes an unquoted {lr} for a dict with one key and no value.
    if isinstance(node.value, dict) and [each.typed for each in node.value.values()] == [""]:
        return f"{{{next(iter(node.value))}}}"
    return node.text("Each argument of command")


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
    "hyperparam_mutations": lambda node: _space_of(node, "hyperparam_mutations"),
    "max_bytes": _size_of,
    "max_memory_bytes": _size_of,
    "resources": _amounts_of,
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
    "stop": ("stop", lambda node: {k: v.number(k) for k, v in node.members("stop").items()}),
}
_KEYS = (*_TRAINABLE_KEYS, *_RUN_KEYS, *_TUNE_KEYS, *_TUNE_SECTIONS, *_RUN_SECTIONS)
_PYTHON_NAMES = {
    "param_space": "space",
    "config": "space",
    "parameters": "space",
    **{name: key for key, (name, _) in (_TUNE_SECTIONS | _RUN_SECTIONS).items() if name != key},
}
