"""Builds a chart of a search or a run as a Plotly figure."""

import base64
import itertools
import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from waypost import _core
from waypost._charts.binder import bind_figure, load_templates
from waypost._util.errors import UsageError, WaypostError
from waypost._util.wording import first_and_dots

_MAX_COLUMNS = 3
_MAX_CURVES = 8
_MAX_MARKED_POINTS = 50
_ROW_HEIGHT = 320
_MAX_SUGGESTIONS = 8


def plot(results: _core.Results, kind: str, metric: Any, params: Any) -> Any:
    """See `ResultGrid.plot`."""
    return _in_plotly(figure_of(results, kind, metric, params))


def plot_run(run: _core.RunDirectory, metric: Any) -> Any:
    """The curves of a manager's run, as of its last refresh. By default, of its first metrics."""
    templates, data = load_templates(), _core.parse_json(run.page_json())
    columns = {each["name"]: each for each in data["curves"]["columns"]}
    names = _names(metric, "metric", "curves", 1, _MAX_CURVES) or list(columns)[:_MAX_COLUMNS]
    if not names:
        raise WaypostError("The run has reported no number, so there is nothing to draw.")
    metrics = []
    for name in names:
        if name not in columns:
            raise _unknown("numeric metric", name, list(columns))
        curves = _curves(columns[name])
        x, y = curves["iteration"][0], curves["value"][0]
        mode = "lines" if len(x) > _MAX_MARKED_POINTS else "lines+markers"
        metrics.append({"title": columns[name]["title"], "x": x, "y": y, "mode": mode})
    scope = {
        "metrics": metrics,
        "restarts": [],
        "saves": [],
        "theme": templates["themes"]["light"],
        "options": {"rows": len(names), "columns": 1, "across": data["across"], "scale": "linear"},
    }
    figure = bind_figure(templates["run"], scope)
    if len(names) > 1:
        figure["layout"]["height"] = len(names) * _ROW_HEIGHT
    return _in_plotly(figure)


def _in_plotly(figure: dict[str, Any]) -> Any:
    try:
        from plotly import graph_objects
    except ImportError:
        raise WaypostError("Charts need Plotly. Run: pip install plotly") from None
    return graph_objects.Figure(figure)


def figure_of(results: _core.Results, kind: str, metric: Any, params: Any) -> dict[str, Any]:
    """The figure as plain data."""
    templates = load_templates()
    if not isinstance(kind, str) or kind not in templates["charts"]:
        raise _unknown("chart", kind, list(templates["charts"]))
    chart = templates["charts"][kind]
    metric_names = _names(metric, "metric", kind, *chart["metrics"])
    param_names = _names(params, "parameter", kind, *chart["params"])
    data = _core.chart_data(results, metric_names)
    if kind == "pareto" and data["objectives"] < 2:
        raise UsageError(
            "A Pareto front needs a search with several objectives. Give TuneConfig a list of "
            "metrics and a list of modes."
        )
    metrics = _chosen_metrics(results, data, metric_names, *chart["metrics"])
    axes = _chosen_params(data["params"], param_names, kind, *chart["params"])
    subplots = len(axes if kind == "slices" else metrics) if "grid" in chart["layout"] else 1
    columns = min(subplots, _MAX_COLUMNS)
    rows = math.ceil(subplots / columns)
    scope = {
        "trials": data["trials"],
        "metrics": metrics,
        "params": axes,
        "selected": [],
        "theme": templates["themes"]["light"],
        "options": {"rows": rows, "columns": columns, "across": "iteration", "scale": "linear"},
    }
    if kind == "curves":
        by_name = {column["name"]: column for column in data["columns"]}
        scope["metrics"] = [{**each, "curves": _curves(by_name[each["name"]])} for each in metrics]
    if kind == "importances":
        scope["importances"] = [_importances(results, each["name"]) for each in metrics]
    figure = bind_figure(chart, scope)
    if not figure["data"]:
        why = scope["importances"][0]["problem"] if kind == "importances" else chart["empty"]
        raise WaypostError(f"The chart {kind!r} would be empty. {why}")
    if rows > 1:
        figure["layout"]["height"] = rows * _ROW_HEIGHT
    return figure


def _names(given: Any, noun: str, kind: str, least: int, most: int) -> list[str]:
    if given is None:
        return []
    names = [given] if isinstance(given, str) else given
    if not isinstance(names, Sequence) or not all(isinstance(name, str) for name in names):
        raise UsageError(f"Give a {noun}'s name, or a list of names, not {given!r}.")
    if len(set(names)) < len(names):
        raise UsageError(f"Name each {noun} once, not as in {list(names)!r}.")
    if not least <= len(names) <= most:
        wanted = f"{least} to {most}" if least < most else most or "no"
        noun += "s" * (most != 1)
        raise UsageError(f"The chart {kind!r} takes {wanted} {noun}, but was given {len(names)}.")
    return list(names)


def _chosen_metrics(
    results: _core.Results, data: dict[str, Any], names: list[str], least: int, most: int
) -> list[dict[str, Any]]:
    """By default these are the objectives, or else the first metric that was reported."""
    reported = _reported(data)
    names = names or [each["name"] for each in data["metrics"]][: max(data["objectives"], least)]
    for name in names[:most]:
        if name not in reported:
            raise _unknown("numeric metric", name, list(_reported(_core.chart_data(results, []))))
    if not names:
        raise WaypostError("No trial has reported a number, so there is nothing to draw.")
    return [reported[name] for name in names[:most]]


def _reported(data: dict[str, Any]) -> dict[str, dict[str, Any]]:
    return {each["name"]: each for each in data["metrics"] if any(each["text"])}


def _chosen_params(
    axes: list[dict[str, Any]], names: list[str], kind: str, least: int, most: int
) -> list[dict[str, Any]]:
    by_name = {axis["name"]: axis for axis in axes}
    for name in names:
        if name not in by_name:
            raise _unknown("varying parameter", name, list(by_name))
    if len(axes) < least:
        raise WaypostError(
            f"The chart {kind!r} needs {least} or more parameters that differ between the trials, "
            f"and this search has {len(axes)}."
        )
    return [by_name[name] for name in names] or axes[:most]


def _unknown(noun: str, name: Any, known: list[str]) -> UsageError:
    some = first_and_dots(list(map(repr, known)), _MAX_SUGGESTIONS)
    hint = _core.did_you_mean(str(name), known) or f" There are: {some or 'none'}."
    return UsageError(f"There is no {noun} {name!r}.{hint}")


def _importances(results: _core.Results, metric: str) -> dict[str, Any]:
    # As in ResultGrid.importances, the direction only says at which end the outliers are.
    mode = results.mode_of(metric) or _core.usual_mode(metric) or "min"
    return _core.chart_importances(results, metric, mode)


def _curves(column: dict[str, Any]) -> dict[str, Any]:
    points = np.frombuffer(base64.b64decode(column["points"]), np.float32).reshape(-1, 3)
    ends = list(itertools.pairwise(itertools.accumulate(column["counts"], initial=0)))
    curves = {"axes": column["axes"]}
    for key, numbers in zip(("iteration", "seconds", "value"), points.T.tolist(), strict=True):
        curves[key] = [numbers[start:end] for start, end in ends]
    return curves
