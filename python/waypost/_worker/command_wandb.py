"""Starts a program as the agent of a Weights & Biases sweep would."""

import json
import os
import re
from typing import Any

from waypost._util.errors import UsageError

# The macros that depend on the config. The others are replaced when the file is read.
MACROS = (
    "${args}",
    "${args_no_hyphens}",
    "${args_no_boolean_flags}",
    "${args_no_equals}",
    "${args_append_hydra}",
    "${args_override_hydra}",
    "${args_json}",
    "${args_json_file}",
)
METRICS_FILE = "wandb-metrics.jsonl"  # wandb_hook writes it, in the trial's directory.
_PREFIXES = {
    "${args}": "--",
    "${args_no_hyphens}": "",
    "${args_append_hydra}": "+",
    "${args_override_hydra}": "++",
}
_VARIABLE = re.compile(r"\$\{envvar:(\w+)\}")


def with_variables(argument: str) -> str:
    def value(found: re.Match[str]) -> str:
        if found[1] not in os.environ:
            raise UsageError(f"The command has {found[0]}, and {found[1]} is not set. Export it.")
        return os.environ[found[1]]

    return _VARIABLE.sub(value, argument)


def arguments_for(arguments: list[str], config: dict[str, Any], directory: str) -> list[str]:
    return [word for each in arguments for word in _words(each, config, directory)]


def variables_for(config: dict[str, Any], directory: str) -> dict[str, str]:
    """The environment in which `wandb.config` has the config, and `wandb.log` reaches us."""
    import yaml

    path = os.path.join(directory, "wandb-config.yaml")
    with open(path, "w") as file:
        yaml.safe_dump({name: {"value": value} for name, value in config.items()}, file)
    hook = os.path.join(os.path.dirname(__file__), "wandb_hook")
    return {
        "WANDB_SWEEP_PARAM_PATH": path,
        "PYTHONPATH": os.pathsep.join(filter(None, [hook, os.environ.get("PYTHONPATH")])),
    }


def _words(argument: str, config: dict[str, Any], directory: str) -> list[str]:
    # Values are written as Python prints them, as in --shuffle=True.
    pairs = config.items()
    if argument in _PREFIXES:
        return [f"{_PREFIXES[argument]}{name}={value}" for name, value in pairs]
    if argument == "${args_no_boolean_flags}":
        return [f"--{k}" if v is True else f"--{k}={v}" for k, v in pairs if v is not False]
    if argument == "${args_no_equals}":
        return [word for name, value in pairs for word in (f"--{name}", str(value))]
    if argument == "${args_json}":
        return [json.dumps(config)]
    if argument == "${args_json_file}":
        with open(path := os.path.join(directory, "wandb-config.json"), "w") as file:
            json.dump(config, file)
        return [path]
    return [with_variables(argument)]
