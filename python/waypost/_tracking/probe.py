"""Writes down a trial's state at each step, for `tune.check_resume` to compare between runs."""

import json
import os
from typing import Any

from waypost._checkpoint import in_place, summary
from waypost._checkpoint.object_graph import shown
from waypost._tracking import untracked
from waypost._util import random_state

# The directory for the records. `check_resume` sets it for its own searches.
DIRECTORY_VARIABLE = "_WAYPOST_PROBE_DIR"
# The name under which the global random states are recorded among the variables.
GLOBAL_GENERATORS = "<global generators>"


class Probe:
    """Appends lines of JSON to a file that is named for the trial and the rank."""

    def __init__(self, directory: str, trial: str, rank: int) -> None:
        self._path = os.path.join(directory, f"{trial}.{rank}.jsonl")

    def note_variables(
        self, step: int, found: dict[str, Any], tracked: set[int], *, only_stateful: bool = False
    ) -> None:
        """Record the variables that a step begins with. `tracked` has the ids of those to omit.

        In the middle of a step, most variables only follow from the others. Pass `only_stateful`.
        """
        stateful = untracked.stateful_variables(found, tracked)
        others = {} if only_stateful else {GLOBAL_GENERATORS: random_state.global_states(), **found}
        # What a stateful object holds is not recorded again under another variable.
        covered = tracked | untracked.ids_within(stateful.values())
        variables = {}
        for path, value in ({(name,): each for name, each in others.items()} | stateful).items():
            omitted = (
                (covered - untracked.ids_within([value])) | tracked if path in stateful else covered
            )
            if id(value) not in omitted:
                keyword, expression = untracked.expression_of(path, others | found)
                variables[shown(path)] = {
                    "kind": untracked.kind_of(value),
                    "has_track": bool(tracked),
                    "is_trackable": in_place.is_restorable(value),
                    "argument": f"{keyword}={expression}",
                    "leaves": _texts(value, omitted),
                }
        self._write(step=step, variables=variables)

    def note_state(self, step: int, state: Any) -> None:
        """Record the state that is saved at the end of a step."""
        self._write(step=step, state=_texts(state, set()) if state else {})

    def _write(self, **record: Any) -> None:
        with open(self._path, "a") as file:
            print(json.dumps(record), file=file)


def _texts(value: Any, omitted: set[int]) -> dict[str, str]:
    leaves = summary.leaves(value, (), exact=True, skips=lambda each, _: id(each) in omitted)
    return {shown(path): summary.text_of(leaf, exact=True) for path, leaf in leaves}
