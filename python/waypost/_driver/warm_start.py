"""Reads the earlier searches that `warm_start=` names, into the form that the engine stores."""

import itertools
import math
from collections.abc import Sequence
from typing import Any

from waypost import _core
from waypost._buckets import shown_path, stored_path
from waypost._driver.settings import SearcherSettings
from waypost._driver.warm_start_table import EarlierTrial, given_paths, searched_paths, table_trials
from waypost._results.analysis import ExperimentAnalysis
from waypost._results.result_grid import ResultGrid
from waypost._util import checks
from waypost._util.errors import UsageError
from waypost._util.user_warnings import warn_of_input

_MAX_SOURCES = 32
# Of a larger search, the best half of this number is kept, and an even spread of the rest.
_MAX_TRIALS = 96


def warm_start_settings(
    sources: Sequence[Any],
    space: dict[str, Any],
    objectives: list[tuple[str, str]],
    resumed_path: str | None,
) -> SearcherSettings:
    """A resumed search keeps what it first read, so its sources may since have been deleted."""
    if len(sources) > _MAX_SOURCES:
        raise UsageError(
            f"warm_start takes {_MAX_SOURCES} searches at most, not {len(sources)}. Give the most "
            "similar ones."
        )
    names = [_name_of(source) for source in sources]
    if resumed_path is not None and _core.holds_experiment(resumed_path):
        stored = _core.Results.read_summary(resumed_path).settings()
        if "warm_start" in stored:
            if stored["warm_start_names"] != names:
                message = "A resumed search keeps the warm_start that it began with."
                checks.ignored("warm_start", f"{message} To use another, start a new search.")
            return {"warm_start": stored["warm_start"], "warm_start_names": names}
    searches = []
    # Each objective's model later finds out for itself which of the rankings fit it.
    for (source, name), objective in itertools.product(
        zip(sources, names, strict=True), objectives
    ):
        trials = _trials_of(source, name, space, objective)
        if problem := _why_useless(trials, space):
            warn_of_input("points", f"warm_start leaves out {name}, which {problem}.", name)
        else:
            searches.append(thinned([{"config": each, "value": value} for each, value in trials]))
    return {"warm_start": searches, "warm_start_names": names}


def _name_of(source: Any) -> str:
    if isinstance(source, ResultGrid | ExperimentAnalysis):
        return source.experiment_path
    return shown_path(stored_path(source)) if isinstance(source, str) else "a table"


def _trials_of(
    source: Any, name: str, space: dict[str, Any], objective: tuple[str, str]
) -> list[EarlierTrial]:
    if isinstance(source, ResultGrid):
        return _experiment_trials(source._results, space, objective)
    if isinstance(source, ExperimentAnalysis):
        source = source.experiment_path
    if isinstance(source, str) and not source.lower().endswith(".csv"):
        _core.require_experiment(path := stored_path(source))
        return _experiment_trials(_core.Results.read(path), space, objective)
    return table_trials(source, name, space, objective)


def _experiment_trials(
    results: _core.Results, space: dict[str, Any], objective: tuple[str, str]
) -> list[EarlierTrial]:
    """An experiment that never reported this search's metric is ranked by its own."""
    values = results.best_values(*objective)
    if all(value is None for value in values) and (own := results.objective()):
        values = results.best_values(*own)
    failed = set(results.with_status("ERROR"))
    return [
        ({key: each for key, each in results.config(index).items() if key in space}, value)
        for index, value in enumerate(values)
        if results.rows(index) or index in failed
    ]


def _why_useless(trials: list[EarlierTrial], space: dict[str, Any]) -> str | None:
    if all(value is None for _, value in trials):
        return "has no trial with a finite result"
    searched = searched_paths(space)
    if searched.isdisjoint(given_paths(trials)):
        return f"has none of this search's parameters, such as '{min(searched, default='')}'"
    return None


def thinned(trials: list[dict[str, Any]]) -> list[dict[str, Any]]:
    ranked = sorted(trials, key=lambda each: math.inf if each["value"] is None else -each["value"])
    if len(ranked) <= _MAX_TRIALS:
        return ranked
    half = _MAX_TRIALS // 2
    rest = ranked[half:]
    return ranked[:half] + [rest[index * len(rest) // half] for index in range(half)]
