"""Reads a sweep file into the arguments of a Tuner."""

import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

from waypost import _core, tune
from waypost._ui.cli import sweep_settings as settings
from waypost._ui.cli.sweep_space import space_of
from waypost._ui.cli.sweep_trainable import command_of, import_trainable
from waypost._ui.cli.yaml_nodes import Node, read_file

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
_TUNE_SECTIONS: _Sections = {
    "scheduler": ("scheduler", settings.scheduler_of),
    "searcher": ("search_alg", settings.searcher_of),
    "executor": ("executor", settings.executor_of),
}
_RUN_SECTIONS: _Sections = {
    "retention": (
        "checkpoint_config",
        lambda node: settings.build(tune.CheckpointConfig, node, "retention"),
    ),
    "failures": (
        "failure_config",
        lambda node: settings.build(tune.FailureConfig, node, "failures"),
    ),
    "sync": ("sync_config", lambda node: settings.build(tune.SyncConfig, node, "sync")),
    "stop": ("stop", lambda node: {k: v.number(k) for k, v in node.members("stop").items()}),
}
_KEYS = (*_TRAINABLE_KEYS, *_RUN_KEYS, *_TUNE_KEYS, *_TUNE_SECTIONS, *_RUN_SECTIONS)
_PYTHON_NAMES = {
    "param_space": "space",
    "config": "space",
    "parameters": "space",
    **{name: key for key, (name, _) in (_TUNE_SECTIONS | _RUN_SECTIONS).items() if name != key},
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
        space = space_of(members["space"]) if "space" in members else {}
        tune_config = tune.TuneConfig(
            **_arguments(tune.TuneConfig, _TUNE_KEYS, _TUNE_SECTIONS, root)
        )
        for_run = _arguments(tune.RunConfig, _RUN_KEYS, _RUN_SECTIONS, root)
        for_run.setdefault("name", os.path.splitext(file_name)[0])
        if (storage := for_run.get("storage_path")) is not None and "://" not in storage:
            for_run["storage_path"] = os.path.join(directory, os.path.expanduser(storage))
        run_config = tune.RunConfig(**for_run, resume=True)
    machine = (
        settings.build(_machine, members["machine"], "machine") if "machine" in members else {}
    )
    command = command_of(members["command"]) if "command" in members else None
    with (node := members["command" if command else "trainable"]).locating_errors():
        trainable = (
            tune.command(command, cwd=directory) if command else import_trainable(node, directory)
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
    return space_of(root.value["space"])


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


def _arguments(
    kind: type, keys: tuple[str, ...], sections: _Sections, root: Node
) -> dict[str, Any]:
    members = root.value
    return {
        **settings.arguments_for(kind, {key: members[key] for key in keys if key in members}),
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
            trainable = tune.with_resources(trainable, settings.amounts_of(resources))
    if workers := members.get("workers"):
        with workers.locating_errors():
            trainable = tune.with_workers(trainable, workers.plain())
    return trainable
