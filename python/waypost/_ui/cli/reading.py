"""Reads an experiment for the commands, without running any of the user's code."""

import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from waypost import _core
from waypost._buckets import is_cached, shown_path, stored_path
from waypost._display.findings import why_none_is_feasible
from waypost._driver.waiting_note import read_waiting_note
from waypost._space.codec import unbound
from waypost._ui.cli.exits import NothingYetError
from waypost._ui.storage_path import experiments_in, run_at
from waypost._util.errors import UsageError
from waypost._util.goal import listed
from waypost._util.metric_values import flatten
from waypost._util.wording import first_and_count

_MAX_SUGGESTIONS = 5
_TRIALS_TO_ASK_FOR_METRICS = 20


@dataclass(frozen=True)
class Reading:
    """An experiment at one moment. Its methods take and return trials as indexes.

    `waiting` says why a live search starts no more trials, and is empty if nothing holds it back.
    """

    path: str
    results: _core.Results
    is_live: bool
    waiting: str

    def find(self, word: str) -> int:
        """Find a trial by its id, its name, a unique prefix of either, or the word "best"."""
        ids = [trial_id for trial_id, _ in self.results.directories()]
        if word in ids:
            return ids.index(word)
        if word == "best":
            return self.best(*self.objective())
        names = [self.results.summary(index)["name"] for index in range(len(ids))]
        matches = [index for index, name in enumerate(names) if name == word] or [
            index
            for index, name in enumerate(names)
            if word and (ids[index].startswith(word) or name.startswith(word))
        ]
        if len(matches) == 1:
            return matches[0]
        if matches:
            some = ", ".join(ids[index] for index in matches[:_MAX_SUGGESTIONS])
            raise UsageError(f"{word!r} fits {len(matches)} trials, such as {some}. Give an id.")
        hint = _core.did_you_mean(word, ids) or " `waypost status --all` lists them."
        raise UsageError(f"{shown_path(self.path)} has no trial {word!r}.{hint}")

    def id_of(self, word: str) -> str:
        return str(self.results.summary(self.find(word))["id"])

    def has_several_objectives(self) -> bool:
        return len(self.results.objectives()) > 1

    def front(self) -> list[int]:
        return self.results.pareto_front(self.results.objectives())

    def objective(self, metric: str | None = None, mode: str | None = None) -> tuple[str, str]:
        own_metric, own_mode = self.results.objective() or (None, None)
        if not (metric or own_metric) and self.has_several_objectives():
            raise UsageError(
                "The search has several objectives, so no one trial is the best. `waypost best` "
                "lists the Pareto front, and with --metric NAME gives the best by one of them."
            )
        metric = metric or own_metric or next(iter(listed(self.results.settings()["metric"])), None)
        require_utf8_metric(metric)
        # The direction of one metric says nothing about another's.
        own_modes = dict(self.results.objectives())
        mode = mode or (own_mode if metric == own_metric else own_modes.get(metric or ""))
        if not metric or not mode:
            raise UsageError(
                f"The experiment does not say which {f'{metric!r}' if metric else 'trial'} is "
                "best. Use `waypost best` with --metric NAME and --mode min or max."
            )
        return metric, mode

    def best(self, metric: str, mode: str, scope: str = "last") -> int:
        index = self.results.best_trial(metric, mode, scope, skip_infinite=True)
        if index is not None:
            return index
        if infeasible := why_none_is_feasible(self.results):
            raise NothingYetError(infeasible)
        asked = range(min(len(self.results), _TRIALS_TO_ASK_FOR_METRICS))
        names = {name for each in asked for name in flatten(self.results.summary(each)["metrics"])}
        hint = "" if metric in names else _core.did_you_mean(metric, sorted(names))
        raise NothingYetError(
            f"No trial has a finite value for {metric!r}.{hint or ' See `waypost status`.'}"
        )

    def trial(self, index: int) -> dict[str, Any]:
        """Return the engine's summary of a trial, with `waiting` added."""
        summary = self.results.summary(index)
        trial = {"trial_id": summary.pop("id"), **summary}
        trial["parameters"] = unbound(summary["parameters"])
        return {**trial, "waiting": self._why_waiting(trial)}

    def trial_path(self, index: int) -> str:
        return _core.trial_path(self.path, self.results.summary(index)["directory"])

    def latest_checkpoint(self, index: int) -> str | None:
        """Until a clone has saved, its latest checkpoint is its donor's."""
        if not (latest := self.results.checkpoints(index)["latest"]):
            return None
        return os.path.join(_core.trial_path(self.path, latest[0]), latest[1])

    def best_checkpoint(self, index: int, objective: tuple[str, str] | None) -> str | None:
        """If no checkpoint has a score, the latest counts as the best."""
        kept = self.results.checkpoints(index)["all"][::-1]
        rows = [{} if e["breaks_constraint"] else {**e["metrics"], "config": None} for e in kept]
        best = _core.best_of(rows, *objective) if objective else None
        if best is None:
            return self.latest_checkpoint(index)
        return os.path.join(self.trial_path(index), kept[best]["name"])

    def lists_checkpoint(self, path: str) -> bool:
        directory, name = os.path.split(path)
        return any(
            name == each["name"]
            for index, (_, trial_directory) in enumerate(self.results.directories())
            if trial_directory == os.path.basename(directory)
            for each in self.results.checkpoints(index)["all"]
        )

    def checkpoint_name(self, index: int, word: str) -> str:
        """Find one of a trial's checkpoints by its name, its number or its path."""
        names = [str(each["name"]) for each in self.results.checkpoints(index)["all"]]
        name = os.path.basename(word.rstrip("/"))
        name = f"checkpoint_{name:0>6}" if name.isdecimal() else name
        own_path = os.path.realpath(os.path.join(self.trial_path(index), name))
        is_own = "/" not in word.rstrip("/") or os.path.realpath(stored_path(word)) == own_path
        if name not in names or not is_own:
            has = f"Its newest are: {', '.join(names[-_MAX_SUGGESTIONS:])}" * bool(names)
            raise UsageError(
                f"Trial {self.results.summary(index)['id']} has no checkpoint {word!r}. "
                f"{has or 'It keeps none'}."
            )
        return name

    def _why_waiting(self, trial: dict[str, Any]) -> str | None:
        status = trial["status"]
        if status == "SAVING":
            return "its checkpoint is being written"
        if status not in ("PENDING", "PAUSED"):
            return None
        if trial["held"]:
            return "paused by hand"
        if not self.is_live:
            return "no search is running"
        if status == "PENDING":
            return self.waiting or "it waits for its turn"
        is_about_it = self.waiting not in ("", "paused by hand")
        return "paused by the scheduler" + f"; {self.waiting}" * is_about_it


def require_utf8_metric(metric: str | None) -> None:
    if metric and metric != metric.encode(errors="replace").decode():
        raise UsageError(f"The metric's name {metric!r} is not UTF-8.")


def locate_experiment(location: str) -> str:
    path = stored_path(location)
    if run_at(path):
        raise UsageError(
            f"{shown_path(path)} is a CheckpointManager's directory, and this command is for a "
            "search. These work on it: status, checkpoints, show, best, export, plot, report, ui, "
            "pin, unpin, gc, verify and repair."
        )
    if not _core.holds_experiment(path):
        raise UsageError(f"There is no experiment in {shown_path(path)}. {_where_instead(path)}")
    return path


def read_experiment(location: str, *, every_result: bool = False) -> Reading:
    """Read the experiment once. Without `every_result`, its histories are only summaries."""
    path = locate_experiment(location)
    read = _core.Results.read if every_result else _core.Results.read_summary
    return _reading_of(path, read(path))


def follow_experiment(location: str) -> Iterator[Reading]:
    """Yield a summary whenever one is asked for, reading only what is new since the last.

    Each reading is valid only until the next is asked for.
    """
    path = locate_experiment(location)
    reader = _core.SummaryReader(path)
    while True:
        yield _reading_of(path, reader.refresh())


def _reading_of(path: str, results: _core.Results) -> Reading:
    is_live = results.is_live()
    waiting = read_waiting_note(path) if is_live else ""
    return Reading(path, results, is_live=is_live, waiting=waiting)


def _where_instead(path: str) -> str:
    if not is_cached(path) and os.path.isdir(os.path.join(path, "trials")):
        return "Its experiment.json is missing, which `waypost repair` writes again."
    if inside := experiments_in(path):
        some = first_and_count(inside, _MAX_SUGGESTIONS)
        return f"Give one of the experiments inside it: {some}."
    return (
        "Give <storage_path>/<name>, the directory that has experiment.json, or one that a "
        "CheckpointManager has saved into."
    )
