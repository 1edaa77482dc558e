"""Fills in a chart's template. templates.yaml describes the forms, and binder.js mirrors this."""

import functools
import re
from collections.abc import Iterator
from importlib import resources
from typing import Any

import yaml

Scope = dict[str, Any]
_PLACEHOLDER = re.compile(r"\$\{(.+?)\}")


@functools.cache
def load_templates() -> dict[str, Any]:
    """The `charts` by kind, that of a `run`, the `themes`, and the layouts' shared `style`."""
    source = (resources.files("waypost._charts") / "templates.yaml").read_text("utf-8")
    loaded = yaml.safe_load(source)
    return {key: loaded[key] for key in ("charts", "run", "themes", "style")}


def bind_figure(chart: dict[str, Any], scope: Scope) -> dict[str, Any]:
    """Return Plotly's `data` and `layout`."""
    traces, named = [], set()
    for trace in _bind(chart["data"], scope):
        if "$trials" in trace and not (trace := _with_trials(trace)):
            continue
        if name := trace.get("name"):
            trace.update(legendgroup=name, showlegend=name not in named)
            named.add(name)
        traces.append(trace)
    return {"data": traces, "layout": _bind(chart["layout"], scope)}


def _look_up(path: str, scope: Scope) -> Any:
    found: Any = scope
    for key in path.split("."):
        found = found[int(key) if isinstance(found, list) else key]
    return found


def _bind(node: Any, scope: Scope) -> Any:
    if isinstance(node, str):
        filled = _PLACEHOLDER.sub(lambda match: str(_look_up(match[1], scope)), node)
        return _look_up(filled[1:], scope) if re.match(r"\$\w", node) else filled
    if isinstance(node, list):
        return [item for each in node for item in _expand(each, scope)]
    if not isinstance(node, dict):
        return node
    bound = {key if key[0] == "$" else _bind(key, scope): _bind(node[key], scope) for key in node}
    for other in bound.pop("$merge", []):
        bound.update(other)
    return bound


def _expand(node: Any, scope: Scope) -> Iterator[Any]:
    if not isinstance(node, dict) or "$do" not in node:
        yield _bind(node, scope)
        return
    for place, item in enumerate(_bind(node.get("$in", [{}]), scope)):
        suffix = place + 1 if place else ""
        inner = {**scope, node.get("$for", ""): {**item, "place": place, "suffix": suffix}}
        inner.update(_bind(node.get("$let", {}), inner))
        if all(_bind(node.get("$if", []), inner)):
            yield from _bind(node["$do"], inner)


def _with_trials(trace: dict[str, Any]) -> dict[str, Any]:
    """Replace the trace's columns with its trials' points. Return nothing if there are none."""
    first, *others = trace["$trials"]
    kept = set(first).intersection(*others).difference(*trace.get("$except", []))
    lines = trace.get("$lines")
    arrays: dict[str, list[Any]] = {key: [] for key in lines or trace["$points"]}
    for trial in filter(kept.__contains__, first):
        cells = _line(lines, trial) if lines else _point(trace["$points"], trial)
        for key, values in cells.items():
            arrays[key] += values
    return {**{k: v for k, v in trace.items() if k[0] != "$"}, **arrays} if arrays["x"] else {}


def _listed(cell: Any) -> list[Any]:
    return cell if isinstance(cell, list) else [cell]


def _point(columns: dict[str, list[Any]], trial: int) -> dict[str, list[Any]]:
    cells = {key: _listed(column[trial])[-1:] for key, column in columns.items()}
    return {} if any(cell in ([], [None]) for cell in cells.values()) else cells


def _line(fields: dict[str, list[Any]], trial: int) -> dict[str, list[Any]]:
    cells = {
        key: [x for part in parts for x in _listed(part[trial] if isinstance(part, list) else part)]
        for key, parts in fields.items()
    }
    length = len(cells["x"])
    # The None is the gap before the next trial's line.
    return {k: [*(v * length if len(v) == 1 else v), None] for k, v in cells.items() if length}
