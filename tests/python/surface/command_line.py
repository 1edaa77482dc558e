"""The `waypost` command: its verbs and flags, its exit codes, and the keys of its JSON."""

import enum
import json
import shutil
import typing

import typer

import waypost
from support.cli_helpers import printed, waypost_says
from surface import ROOT
from waypost._ui.cli.app import app
from waypost._ui.cli.exits import Exit

# What is inside these is the user's.
_OPEN_ENDED = {"config", "metrics", "parameters", "history"}


def lines():
    program = typer.main.get_command(app)
    yield from _lines_of("waypost", program)
    for verb, command in program.commands.items():
        yield from _lines_of(f"waypost {verb}", command)
    yield from (f"exit code {each.value}: {each.name.lower()}" for each in Exit)


def json_keys(scratch):
    """From each verb that takes --json, run on copies of a stored experiment and a stored run."""
    stored = ROOT / "tests/python/releases/v0_1/data"
    run = shutil.copytree(stored / "half_done", scratch / "run")
    elastic = shutil.copytree(stored / "killed/elastic_median", scratch / "elastic")
    first, failed = (each.trial_id for each in waypost.open_experiment(run).trials[:2])
    managed = shutil.copytree(stored.parents[1] / "v0_2/data/run", scratch / "managed")
    older, newer = (each.path for each in waypost.CheckpointManager(managed).checkpoints()[-2:])
    for verb, *words in [["status"], ["checkpoints"], ["verify"], ["best"], ["gc", "--dry-run"]]:
        output = json.loads(printed(verb, managed, *words, "--json"))
        yield from (f"{verb} of a manager: {path}" for path in _paths(output, ""))
    output = json.loads(waypost_says("diff", older, newer, "--json", code=1).stdout)
    yield from (f"diff: {path}" for path in _paths(output, ""))
    arguments = {
        "inspect": [newer],
        "diff": [newer, newer],
        "show": [run, failed, "--history"],
        "logs": [run, failed, "--stream", "error", "--tail", 1],
        "clone": [run, first, "--iterations", 9],
        "extend": [run, "--num-samples", 9],
        "rescale": [elastic, waypost.open_experiment(elastic).trials[0].trial_id, 1],
        "pin": [run, first],
        "unpin": [run, first],
    }
    for verb, command in typer.main.get_command(app).commands.items():
        if any("--json" in each.opts for each in command.params):
            output = json.loads(printed(verb, *arguments.get(verb, [run]), "--json"))
            yield from (f"{verb}: {path}" for path in _paths(output, ""))


def _lines_of(name, command):
    yield name
    arguments = [each for each in command.params if each.param_type_name == "argument"]
    for each in command.params:
        if each in arguments:
            names = [f"argument {arguments.index(each) + 1} ({each.name})"]
        else:
            names = each.opts + each.secondary_opts
        for word in names:
            yield f"{name} {word}{_shape(each)}"
            if each.required:
                yield f"{name} requires {word}"
        if each.default is not None and not getattr(each, "is_flag", False):
            yield f"{name} {names[0]} defaults to {getattr(each.default, 'value', each.default)}"
        for choice in _choices(typing.get_type_hints(command.callback).get(each.name)):
            yield f"{name} {names[0]} may be {choice}"


def _choices(annotation):
    if isinstance(annotation, enum.EnumMeta):
        return [each.value for each in annotation]
    return [choice for part in typing.get_args(annotation) for choice in _choices(part)]


def _shape(parameter):
    takes_value = parameter.param_type_name == "option" and not parameter.is_flag
    return " VALUE" * takes_value + " ..." * (parameter.multiple or parameter.nargs == -1)


def _paths(value, path):
    if isinstance(value, list):
        for item in value:
            yield from _paths(item, f"{path}[]")
    elif isinstance(value, dict):
        for key, member in value.items():
            yield f"{path}.{key}"
            if key not in _OPEN_ENDED:
                yield from _paths(member, f"{path}.{key}")
