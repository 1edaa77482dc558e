"""Refuses a Weights & Biases sweep, and shows it as a sweep file."""

import json
from collections.abc import Iterator
from typing import Any

from waypost._space import other_tools
from waypost._space.parameters import joined
from waypost._ui.cli.yaml_nodes import Node

_TRANSLATED = ("program", "method", "metric", "parameters", "run_cap", "name")
_GOALS = {"minimize": "min", "maximize": "max"}


def refuse_wandb_sweep(root: Node) -> None:
    members = root.members("A sweep file")
    if "parameters" not in members or not members.keys() & {"program", "method"}:
        return
    sweep = root.plain()
    if not isinstance(sweep["parameters"], dict):
        return
    others = [str(key) for key in sweep if key not in _TRANSLATED]
    raise members["parameters"].error(
        "This is a Weights & Biases sweep. As a sweep file, it is:\n\n"
        + "\n".join(f"  {line}" for line in _lines(sweep))
        + "\n\nHave the program print its metric, as in loss=0.3."
        + f" These keys are not translated: {', '.join(others)}." * bool(others)
    )


def _lines(sweep: dict[Any, Any]) -> Iterator[str]:
    is_grid = sweep.get("method") == "grid"
    space = list(_parameters(sweep["parameters"], "", is_grid))
    options = [f"--{path.replace('/', '.')}={{{path}}}" for path, text in space if text]
    if "name" in sweep:
        yield f"name: {json.dumps(sweep['name'])}"
    yield f"command: {json.dumps(['python', sweep.get('program', 'train.py'), *options])}"
    if isinstance(metric := sweep.get("metric"), dict) and "name" in metric:
        yield f"metric: {json.dumps(metric['name'])}"
        yield f"mode: {_GOALS.get(str(metric.get('goal')), 'min')}"
    if sweep.get("method") == "bayes":
        yield "searcher: tpe"
    if not is_grid:
        yield f"num_samples: {sweep.get('run_cap', 20)}"
    yield "space:"
    for path, text in space:
        yield f"{'  ' * (path.count('/') + 1)}{path.rpartition('/')[2]}: {text}".rstrip()


def _parameters(given: dict[Any, Any], parent: str, is_grid: bool) -> Iterator[tuple[str, str]]:
    """Yield each path with our spelling, which is empty for a group of parameters."""
    for key, value in given.items():
        path, entry = joined(parent, key), value if isinstance(value, dict) else {"value": value}
        if isinstance(entry.get("parameters"), dict):
            yield path, ""
            yield from _parameters(entry["parameters"], path, is_grid)
        elif "value" in entry:
            text = json.dumps(entry["value"])
            yield path, f"{{constant: {text}}}" if text[0] in "[{" else text
        elif isinstance(options := entry.get("values"), list):
            yield (
                path,
                other_tools.Spelling("grid_search" if is_grid else "choice", options).in_yaml(),
            )
        else:
            yield path, (other_tools.of_dict(entry) or other_tools.Spelling("uniform")).in_yaml()
