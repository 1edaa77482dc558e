"""Reads a Weights & Biases sweep, to run it as it is."""

import itertools
import math
import os
import re
import shutil
import sys
from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Any

from waypost import tune
from waypost._space.parameters import is_grid
from waypost._ui.cli.wandb_space import space_of
from waypost._ui.cli.yaml_nodes import Node, nearest
from waypost._util.errors import ProgramError
from waypost._worker import command_wandb
from waypost.tune import schedulers, search

# The keys that are read here. `name` means the same as ours.
KEYS = (
    "program",
    "command",
    "method",
    "metric",
    "parameters",
    "early_terminate",
    "run_cap",
    "entity",
    "project",
    "description",
)
_REFUSED = {
    **dict.fromkeys(("controller", "scheduler"), "Waypost itself schedules the runs"),
    **dict.fromkeys(("job", "image_uri", "launch"), "Waypost does not run W&B Launch"),
    **dict.fromkeys(("space", "trainable"), "the file has `parameters` and a program"),
    "mode": "the metric's `goal` gives the direction",
    "num_samples": "`run_cap` gives the number of runs",
    "searcher": "`method` gives the searcher",
    "target": "a search cannot wait for its running trials once a value is reached",
    **dict.fromkeys(("impute", "impute_while_running"), "Waypost's searchers impute nothing"),
}
_GOALS = {"minimize": "min", "maximize": "max"}
_METHODS = ("grid", "random", "bayes")
_DEFAULT_COMMAND = ("${env}", "${interpreter}", "${program}", "${args}")
_NO_LAST_BRACKET = 10**9
_MAX_INITIAL_FAILURES = 5


@dataclass(frozen=True)
class WandbSweep:
    command: list[str]
    directory: str
    variables: dict[str, str]
    space: dict[str, Any]
    tune_arguments: dict[str, Any]


class InitialFailures(tune.Callback):
    """Ends a sweep without a cap whose program only fails, as W&B's agent does."""

    def __init__(self) -> None:
        self._failed = 0
        self._has_succeeded = False

    def on_trial_complete(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._has_succeeded = True

    def on_trial_error(self, iteration: int, trials: Any, trial: Any, **info: Any) -> None:
        self._failed += 1
        if self._failed == _MAX_INITIAL_FAILURES and not self._has_succeeded:
            raise ProgramError(
                f"{self._failed} trials have failed and none has succeeded, so the sweep ends. "
                "Fix the program, or give --num-samples to go on regardless."
            )


def is_wandb_sweep(root: Node) -> bool:
    members = root.members("A sweep file")
    return "parameters" in members and bool(members.keys() & {"program", "method"})


def read_wandb_sweep(root: Node, our_keys: Collection[str], cap: int | None) -> WandbSweep:
    """The file may also have those of `our_keys` that W&B has no counterpart of.

    `cap` replaces its run_cap, and -1 lifts it.
    """
    keys = [*KEYS, *(key for key in our_keys if key not in (*KEYS, *_REFUSED))]
    members = _members(root, "A W&B sweep", keys)
    if "method" not in members:
        raise root.error(f"A W&B sweep needs a `method`, which is one of: {', '.join(_METHODS)}.")
    method = _one_of(members["method"], "method", _METHODS)
    space = space_of(root.value["parameters"], method)
    arguments = _objective(members["metric"]) if "metric" in members else {}
    for key in ["method"] * (method == "bayes") + ["early_terminate"]:
        if key in members and "metric" not in members:
            raise members[key].error(f"This {key} needs a metric, as in `metric: {{name: loss}}`.")
    own_cap = _whole(members["run_cap"], "run_cap") if "run_cap" in members else -1
    cap = own_cap if cap is None else cap
    if method != "grid":
        arguments["num_samples"] = cap
    elif cap >= 0 and len(points := list(itertools.islice(_points(space), cap + 1))) > cap:
        space = _as_choices(space)
        arguments["num_samples"] = cap
        arguments["search_alg"] = search.BasicVariantGenerator(points_to_evaluate=points[:cap])
    if method == "bayes":
        arguments["search_alg"] = search.AutoSearch()
    if node := members.get("early_terminate"):
        with node.locating_errors():
            arguments["scheduler"] = _hyperband(node)
    variables = {
        f"WANDB_{key.upper()}": members[key].text(key)
        for key in ("entity", "project")
        if key in members
    }
    command = _command(root, members)
    return WandbSweep(command, _directory(root, members, command), variables, space, arguments)


def _members(node: Node, name: str, keys: Collection[str]) -> dict[str, Node]:
    for key, member in node.members(name).items():
        if key in _REFUSED and key not in keys:
            raise member.error(f"Waypost cannot honour `{key}`: {_REFUSED[key]}. Remove it.")
    return {key: each for key, each in node.members(name, keys).items() if each.value is not None}


def _one_of(node: Node, name: str, choices: Collection[str]) -> str:
    if (text := node.text(name)) not in choices:
        raise node.error(f"Waypost has no {name} {text!r}.{nearest(text, choices)}")
    return text


def _whole(node: Node, name: str) -> int:
    if not (number := node.number(name)) >= 1 or number % 1 != 0:
        raise node.error(f"{name} must be a whole number from 1 up, not {node}.")
    return int(number)


def _objective(node: Node) -> dict[str, Any]:
    members = _members(node, "metric", ("name", "goal"))
    if "name" not in members:
        raise node.error("metric needs a `name`.")
    goal = _one_of(members["goal"], "goal", _GOALS) if "goal" in members else "minimize"
    return {"metric": members["name"].text("name"), "mode": _GOALS[goal]}


def _hyperband(node: Node) -> schedulers.ASHAScheduler:
    """W&B's hyperband is asynchronous, with rungs that it calls brackets, and cuts no run short."""
    keys = ("type", "min_iter", "max_iter", "s", "eta", "strict")
    members = _members(node, "early_terminate", keys)
    if "type" not in members:
        raise node.error("early_terminate needs `type: hyperband`.")
    _one_of(members["type"], "early_terminate type", ["hyperband"])
    if (strict := members.get("strict")) and not strict.flag("strict"):
        message = "Waypost compares a run's value at each bracket, as strict does. Remove the key."
        strict.warn("ignored", message, "strict")
    eta = members["eta"].number("eta") if "eta" in members else 3
    if not eta > 1:
        raise members["eta"].error(f"eta must be above 1, not {eta}.")
    given = {key: _whole(members[key], key) for key in keys[1:4] if key in members}
    first: float
    if "max_iter" in given and "s" in given:
        count = min(given["s"], math.floor(math.log(given["max_iter"], eta) + 1e-9))
        first, idle = given["max_iter"] / eta**count, "min_iter"
    elif "min_iter" in given:
        first, idle = given["min_iter"], "s"
    else:
        raise node.error("early_terminate needs `min_iter`, or `max_iter` and `s`.")
    if idle in given:
        message = f"The other keys give the brackets, so {idle} has no effect. Remove it."
        members[idle].warn("ignored", message, idle)
    return schedulers.ASHAScheduler(
        grace_period=first,
        reduction_factor=eta,
        max_t=max(first, given.get("max_iter", _NO_LAST_BRACKET) - 0.5),
        stop_last_trials=False,
    )


def _points(space: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yield the grid's points, without the constants."""
    if not space:
        yield {}
        return
    (name, value), *others = space.items()
    is_group = isinstance(value, dict) and not is_grid(value)
    for own in value["grid_search"] if is_grid(value) else _points(value if is_group else {}):
        for rest in _points(dict(others)):
            yield ({name: own} if own or is_grid(value) else {}) | rest


def _as_choices(value: Any) -> Any:
    if is_grid(value):
        return tune.choice(value["grid_search"])
    if isinstance(value, dict):
        return {name: _as_choices(member) for name, member in value.items()}
    return value


def _command(root: Node, members: dict[str, Node]) -> list[str]:
    node = members.get("command", root)
    words = list(_DEFAULT_COMMAND)
    if "command" in members:
        words = [each.text("Each argument of command") for each in node.items("command")]
    fixed = {
        "${env}": ["/usr/bin/env"],
        "${interpreter}": ["python" if shutil.which("python") else sys.executable],
    }
    if "${program}" in words:
        if "program" not in members:
            raise node.error("A W&B sweep needs a `program`, as in `program: train.py`.")
        fixed["${program}"] = [members["program"].text("program")]
    known = [*fixed, *command_wandb.MACROS]
    for word in words:
        with node.locating_errors():
            filled = command_wandb.with_variables(word)
        if filled == word and word.startswith("${") and word.endswith("}") and word not in known:
            raise node.error(f"There is no macro {word}.{nearest(word, known)}")
    # Programs are looked up on the PATH anyway, and messages should name the real one.
    if words[:1] == ["${env}"] and not re.search(r"\A-|=", "".join(words[1:2])):
        del words[0]
    if not words or words[0] in command_wandb.MACROS:
        raise node.error("command must begin with the program. Add ${interpreter} and ${program}.")
    return [each for word in words for each in fixed.get(word, [word])]


def _directory(root: Node, members: dict[str, Node], command: list[str]) -> str:
    """W&B's agent runs in the present directory. The file's serves if the program is only there."""
    program = members["program"].text("program") if "program" in members else ""
    places = [os.getcwd(), os.path.dirname(os.path.abspath(root.source))]
    for place in places:
        if os.path.exists(os.path.join(place, program)):
            return place
    if program.endswith(".py") and program in command:
        where = " or ".join(dict.fromkeys(places))
        raise members["program"].error(
            f"There is no {program} in {where}. Run this where you would run `wandb agent`."
        )
    return places[0]
