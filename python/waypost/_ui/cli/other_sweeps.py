"""Refuses a file of Determined, Katib, NNI or Hydra, and shows it as a sweep file."""

import contextlib
import json
import re
import shlex
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from waypost._space import other_tools
from waypost._space.other_tools import Spelling
from waypost._ui.cli.yaml_nodes import Node

_Tree = dict[Any, Any]
_COMMAND = ["python", "train.py", "{args}"]
_HYDRA_COMMAND = ["python", "train.py", "{hydra_args}", "hydra.run.dir={trial_dir}"]


@dataclass
class _Translation:
    command: list[str]
    settings: dict[str, Any] = field(default_factory=dict)
    space: _Tree = field(default_factory=dict)


def refuse_other_tools(root: Node) -> None:
    root.members("A sweep file")
    file = root.plain()
    if not (tool := _tool_of(file)):
        return
    command = _HYDRA_COMMAND if tool == "Hydra" else _COMMAND
    example = _Translation(command, space={"lr": Spelling("loguniform")})
    opening = "Its search could not be translated. A sweep file looks like this:"
    with contextlib.suppress(AttributeError, LookupError, TypeError, ValueError, OverflowError):
        example, opening = _TRANSLATORS[tool](file), "In our spelling, it is:"
    settings = {"command": example.command, **example.settings}
    lines = [f"{key}: {json.dumps(value)}" for key, value in settings.items() if value is not None]
    raise root.error(
        f"This is a file for {tool}, which Waypost does not run. {opening}\n\n"
        + "".join(f"  {line}\n" for line in [*lines, "space:", *_lines_of(example.space, 1)])
        + "\nOnly these keys are translated. Have the program take its parameters as arguments, "
        "and print its metric, as in loss=0.3."
    )


def _tool_of(file: _Tree) -> str | None:
    if "kubeflow.org" in str(file.get("apiVersion")):
        return "Katib"
    if "space" in file:
        return None
    searcher = file.get("searcher")
    if "hyperparameters" in file and "entrypoint" in file:
        return "Determined"
    if isinstance(searcher, dict) and searcher.keys() >= {"name", "metric"}:
        return "Determined"
    if file.keys() & {"trialCommand", "searchSpaceFile", "searchSpacePath", "trainingService"}:
        return "NNI"
    if file and all(isinstance(each, dict) and "_type" in each for each in file.values()):
        return "NNI"
    return "Hydra" if "hydra" in file or isinstance(file.get("defaults"), list) else None


def _lines_of(space: _Tree, depth: int) -> list[str]:
    lines = []
    for name, value in space.items():
        start = f"{'  ' * depth}{name if str(name).isidentifier() else json.dumps(name)}:"
        if isinstance(value, Spelling):
            lines.append(f"{start} {value.in_yaml()}")
        elif isinstance(value, dict):
            lines += [start, *_lines_of(value, depth + 1)]
        else:
            lines.append(f"{start} {json.dumps(value)}")
    return lines


def _mode(direction: Any) -> str | None:
    return {"minimize": "min", "maximize": "max"}.get(str(direction).lower())


def _searcher(name: Any) -> str | None:
    found = re.search("tpe|sobol|bayes|gp", str(name).lower())
    return found and found[0].replace("bayes", "gp")


def _as_grid(space: Any) -> Any:
    if isinstance(space, dict):
        return {name: _as_grid(value) for name, value in space.items()}
    is_choice = isinstance(space, Spelling) and space.name == "choice"
    return Spelling("grid_search", space.arguments) if is_choice else space


def _parameters(given: _Tree) -> _Tree:
    def translated(value: Any) -> Any:
        if not isinstance(value, dict):
            return value
        if value.get("type") == "const":
            return value["val"]
        return other_tools.of_dict(value) or _parameters(value)

    return {name: translated(value) for name, value in given.items()}


def _determined(file: _Tree) -> _Translation:
    searcher, entry = file["searcher"], file.get("entrypoint", "")
    words = entry if isinstance(entry, list) else shlex.split(entry)
    space = _parameters(file.get("hyperparameters", {}))
    scheduler = {"kind": "asha"} if "asha" in searcher["name"] else None
    if scheduler and searcher.keys() >= {"time_metric", "max_time"}:
        scheduler |= {"time_attr": searcher["time_metric"], "max_t": searcher["max_time"]}
    return _Translation(
        # An entry point of one word names a class, which only Determined can run.
        [*(words if len(words) > 1 else ["python", "train.py"]), "{args}"],
        {
            "metric": searcher["metric"],
            "mode": "min" if searcher.get("smaller_is_better", True) else "max",
            "num_samples": searcher.get("max_trials"),
            "max_concurrent_trials": searcher.get("max_concurrent_trials") or None,
            "scheduler": scheduler,
        },
        _as_grid(space) if searcher["name"] == "grid" else space,
    )


def _katib(file: _Tree) -> _Translation:
    spec, space = file["spec"], {}
    for each in spec["parameters"]:
        feasible = each["feasibleSpace"]
        if "list" in feasible:
            space[each["name"]] = other_tools.choice_of(feasible["list"])
        else:
            kind = int if each["parameterType"] == "int" else float
            low, high, step = (kind(feasible.get(key, 0)) for key in ("min", "max", "step"))
            is_log = feasible.get("distribution") == "logUniform"
            space[each["name"]] = other_tools.range_of(low, high, is_log, step or None)
    algorithm = spec.get("algorithm", {}).get("algorithmName")
    return _Translation(
        _katib_command(spec.get("trialTemplate", {})),
        {
            "metric": spec["objective"]["objectiveMetricName"],
            "mode": _mode(spec["objective"]["type"]),
            "num_samples": None if algorithm == "grid" else spec.get("maxTrialCount"),
            "max_concurrent_trials": spec.get("parallelTrialCount"),
            "searcher": _searcher(algorithm),
        },
        _as_grid(space) if algorithm == "grid" else space,
    )


def _katib_command(template: _Tree) -> list[str]:
    """That of a plain Job. Other kinds keep their containers elsewhere."""
    pod = template.get("trialSpec", {}).get("spec", {}).get("template", {}).get("spec", {})
    container: _Tree = next(iter(pod.get("containers", [])), {})
    if "command" not in container:
        return _COMMAND
    names = {each["name"]: each["reference"] for each in template.get("trialParameters", [])}
    return [
        re.sub(r"\$\{trialParameters\.(\w+)\}", lambda found: f"{{{names[found[1]]}}}", str(word))
        for word in [*container["command"], *container.get("args", [])]
    ]


def _nni(file: _Tree) -> _Translation:
    is_space = all(isinstance(each, dict) and "_type" in each for each in file.values())
    space = _parameters(file if is_space else file.get("searchSpace", {}))
    file = {} if is_space else file
    tuner = file.get("tuner", {})
    command = file.get("trialCommand") or file.get("trial", {}).get("command", "python train.py")
    return _Translation(
        [*shlex.split(command), "{args}"],
        {
            "metric": "default",
            "mode": _mode(tuner.get("classArgs", {}).get("optimize_mode", "maximize")),
            "num_samples": file.get("maxTrialNumber", file.get("maxTrialNum")),
            "max_concurrent_trials": file.get("trialConcurrency"),
            "searcher": _searcher(tuner.get("name", tuner.get("builtinTunerName"))),
        },
        space or {"lr": Spelling("loguniform")},
    )


def _hydra(file: _Tree) -> _Translation:
    sweeper = file["hydra"]["sweeper"]
    # Before Hydra 1.2, the Optuna plug-in had a search_space in place of params.
    space = _parameters(sweeper.get("search_space") or {})
    for name, value in ({} if space else sweeper["params"]).items():
        listed = other_tools.of_text(f"choice({value})") if "," in str(value) else None
        space[name] = other_tools.of_text(str(value)) or listed or value
    # Without a plug-in, Hydra runs every combination.
    is_grid = "n_trials" not in sweeper
    return _Translation(
        _HYDRA_COMMAND,
        {
            "metric": file.get("optimized_metric", "loss"),
            "mode": _mode(sweeper.get("direction", "minimize")),
            "num_samples": sweeper.get("n_trials"),
            "searcher": None if is_grid else "tpe",
        },
        _as_grid(space) if is_grid else space,
    )


_TRANSLATORS: dict[str, Callable[[_Tree], _Translation]] = {
    "Determined": _determined,
    "Katib": _katib,
    "NNI": _nni,
    "Hydra": _hydra,
}
