"""Writes down a trial's state at each step, for `tune.check_resume` to compare between runs."""

import json
import os
from typing import Any

from waypost._checkpoint import in_place, object_graph, summary
from waypost._checkpoint.object_graph import Path, shown
from waypost._tracking import untracked, variables
from waypost._util import random_state

# The directory for the records. `check_resume` sets it for its own searches.
DIRECTORY_VARIABLE = "_WAYPOST_PROBE_DIR"
# The name under which the global random states are recorded among the variables.
GLOBAL_GENERATORS = "<global generators>"


class Probe:
    """Appends lines of JSON to a file that is named for the trial and the rank."""

    def __init__(self, directory: str, trial: str, rank: int) -> None:
        self._path = os.path.join(directory, f"{trial}.{rank}.jsonl")
        self._from_set_up: dict[int, Any] | None = None  # The variables before the first step.

    def note_variables(
        self, step: int, found: dict[str, Any], tracked: set[int], *, only_stateful: bool = False
    ) -> None:
        """Record the variables that a step begins with. `tracked` has the ids of those to omit.

        In the middle of a step, most variables only follow from the others. Pass `only_stateful`.
        """
        stateful = untracked.stateful_variables(found, tracked)
        others = {} if only_stateful else {GLOBAL_GENERATORS: random_state.global_states(), **found}
        if self._from_set_up is None:
            self._from_set_up = {id(v): v for v in found.values() if not summary.is_setting(v)}
        # What a stateful object or another variable holds is not recorded again under this one.
        covered = tracked | untracked.ids_within(stateful.values())
        covered |= self._from_set_up.keys() & set(map(id, found.values()))
        described = {}
        for path, value in (_taken_apart(others, tracked) | stateful).items():
            is_elsewhere = len(path) > 1 and id(value) in covered and path not in stateful
            if id(value) in tracked or is_elsewhere or untracked.has_persistent_workers(value):
                continue
            # An attribute that cannot be tracked by itself is tracked with its object.
            advised = path if in_place.is_restorable(value) else path[:1]
            keyword, expression = variables.expression_of(advised, others | found)
            described[shown(path)] = {
                "kind": untracked.kind_of(value),
                "has_track": bool(tracked),
                "is_trackable": in_place.is_restorable((others | found)[path[0]]),
                "argument": f"{keyword}={expression}",
                "leaves": _texts(value, (covered - untracked.ids_within([value])) | tracked),
            }
        self._write(step=step, variables=described)

    def note_warning(self, kind: str, message: str) -> None:
        self._write(warning=kind, message=message)

    def note_state(self, step: int, state: Any) -> None:
        """Record the state that is saved at the end of a step."""
        self._write(step=step, state=_texts(state, set()) if state else {})

    def _write(self, **record: Any) -> None:
        with open(self._path, "a") as file:
            print(json.dumps(record), file=file)


def _taken_apart(found: dict[str, Any], tracked: set[int]) -> dict[Path, Any]:
    """The variables, with an object that holds tracked ones, such as a trainer, by attribute."""
    parts: dict[Path, Any] = {}
    for name, value in found.items():
        is_open = object_graph.is_plain(value) and not untracked.kind_of(value)
        members = object_graph.attributes_of(value) if is_open and id(value) not in tracked else {}
        if any(id(each) in tracked and untracked.kind_of(each) for each in members.values()):
            parts |= {(name, key): each for key, each in members.items()}
        else:
            parts[(name,)] = value
    return parts


def _texts(value: Any, omitted: set[int]) -> dict[str, str]:
    leaves = summary.leaves(value, (), exact=True, skips=lambda each, _: id(each) in omitted)
    return {shown(path): summary.text_of(leaf, exact=True) for path, leaf in leaves}
