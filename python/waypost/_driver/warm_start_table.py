"""Reads a table of configs and metrics as the trials of an earlier search."""

import csv
import math
import re
from collections.abc import Mapping
from numbers import Real
from typing import Any

from waypost import _core
from waypost._buckets import stored_path
from waypost._space import points
from waypost._space.codec import encode_space, is_plain
from waypost._space.domains import Choice, Numeric
from waypost._space.parameters import is_parameter, places_in
from waypost._util import metric_values
from waypost._util.errors import UsageError
from waypost._util.user_warnings import warn_of_input

# A trial's encoded config and its value, which is larger if better and None for a failure.
EarlierTrial = tuple[dict[Any, Any], float | None]


def table_trials(
    source: Any, name: str, space: dict[str, Any], objective: tuple[str, str]
) -> list[EarlierTrial]:
    metric, mode = objective
    places = list(places_in(space, ""))
    paths = {path for path, _ in places}
    choices = {path: each for path, each in places if isinstance(each, Choice)}
    rows = [_with_own_names(row, metric, paths) for row in _rows_of(source)]
    if rows and all(metric_values.find(row, metric) is metric_values.ABSENT for row in rows):
        columns = [str(key) for key in metric_values.flatten(rows[0])]
        hint = _core.did_you_mean(metric, columns) or f" It has: {', '.join(columns[:20])}."
        raise UsageError(f"In warm_start, {name} needs a column '{metric}'.{hint}")
    for path, each in places:
        is_numeric = isinstance(each, Numeric)
        for cell in (row.get(path) for row in rows if is_numeric):
            if isinstance(cell, str):
                raise UsageError(
                    f"In warm_start, {name} has {cell!r:.60} for '{path}'. Give a number."
                )
    trials = [(_config_in(row, space, choices), _value_in(row, metric, mode, name)) for row in rows]
    spare = [str(key) for row in rows[:1] for key in row if key not in paths and key != metric]
    for path in sorted(searched_paths(space) - given_paths(trials)):
        if hint := _core.did_you_mean(path, spare):
            warn_of_input("points", f"In warm_start, {name} has no column '{path}'.{hint}", path)
    return trials


def searched_paths(space: dict[str, Any]) -> set[str]:
    return {path for path, each in places_in(space, "") if is_parameter(each)}


def given_paths(trials: list[EarlierTrial]) -> set[str]:
    return {path for config, _ in trials for path, _ in places_in(config, "")}


def _rows_of(table: Any) -> list[Mapping[Any, Any]]:
    if isinstance(table, str):
        return _read_csv(stored_path(table))
    if hasattr(table, "to_dict") and hasattr(table, "columns"):
        table = table.to_dict("records")
    if not isinstance(table, list | tuple) or not all(isinstance(row, Mapping) for row in table):
        raise UsageError(
            "warm_start takes an experiment's path or results, a CSV file's path, a DataFrame or "
            f"a list of dicts, or a list of those, not {table!r:.80}."
        )
    return list(table)


def _read_csv(path: str) -> list[Mapping[Any, Any]]:
    try:
        with open(path, newline="", encoding="utf-8-sig") as file:
            delimiter = max(",;\t", key=file.readline().count)
            file.seek(0)
            rows = list(csv.DictReader(file, delimiter=delimiter, skipinitialspace=True))
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        raise UsageError(f"warm_start cannot read {path} as CSV in UTF-8: {error}.") from None
    if any(None in row for row in rows):
        raise UsageError(
            f"A row of {path} has more cells than the header. Separate the cells with commas, and "
            "write a number's fraction after a point."
        )
    filled = (row for row in rows if any((text or "").strip() for text in row.values()))
    return [{key.strip(): _cell(text or "") for key, text in row.items()} for row in filled]


def _cell(text: str) -> Any:
    words = {"": math.nan, "true": True, "false": False}
    if (word := text.strip().lower()) in words:
        return words[word]
    for number in (int, float):
        try:
            return number(word)
        except ValueError:
            continue
    return text.strip()


def _with_own_names(row: Mapping[Any, Any], metric: str, paths: set[str]) -> dict[Any, Any]:
    """The row with each parameter under its path. Optuna calls the metric "value"."""
    named = dict(row)
    if any(str(key).startswith("params_") for key in row) and "value" in row:
        named.setdefault(metric, row["value"])
    for key, value in row.items():
        name = re.sub(r"^(config[/.]|params_)", "", str(key))
        if path := next((each for each in (name, name.replace(".", "/")) if each in paths), None):
            named[path] = value
    if isinstance(row.get("config"), Mapping) and "config" not in paths:
        named |= row["config"]
    return named


def _config_in(
    row: Mapping[Any, Any], space: dict[str, Any], choices: dict[str, Choice]
) -> dict[Any, Any]:
    given = {
        key: _option_for(value, choices[key]) if key in choices else value
        for key, value in row.items()
        if key in space or str(key).partition("/")[0] in space
    }
    # A table marks a parameter that a trial lacks with NaN.
    known = {key: value for key, value in given.items() if not _is_nan(value)}
    return dict(encode_space(points.nested(known, space)))


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)


def _option_for(cell: Any, choice: Choice) -> Any:
    """A table holds None as NaN, and a file holds a tuple, a list or a class as text."""

    def spelling(value: Any) -> str:
        return "None" if _is_nan(value) else re.sub(r"""[\s()\[\]'"]|,(?=\))""", "", str(value))

    if isinstance(cell, str | int | float) and cell in [
        o for o in choice.categories if is_plain(o)
    ]:
        return cell
    return next((each for each in choice.categories if spelling(each) == spelling(cell)), cell)


def _value_in(row: Mapping[Any, Any], metric: str, mode: str, name: str) -> float | None:
    value = metric_values.find(row, metric)
    if value is None or value is metric_values.ABSENT:
        return None
    if not isinstance(value, Real):
        raise UsageError(f"In warm_start, {name} has {value!r:.60} for '{metric}'. Give a number.")
    return (float(value) if mode == "max" else -float(value)) if math.isfinite(value) else None
