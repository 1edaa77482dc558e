"""Compares runs, and says in words what differs and why."""

import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from typing import Any

from waypost._driver.resume_check.runs import Run, Table
from waypost._tracking.probe import GLOBAL_GENERATORS
from waypost._util.wording import first_and_count

_MAX_NAMES = 6
_MEASURES_THE_MACHINE = re.compile("time|sec|duration|elapsed|speed|latency|throughput|per_s|mem")
# These have an effect sooner or later, even if they had none in the first steps.
_ALWAYS_MATTER = ("optimizer", "scheduler", "gradient scaler")


@dataclass(frozen=True)
class ResumeReport:
    """What `check_resume` found. Printing it shows its text."""

    ok: bool
    """Whether the resumed run is the same run."""
    text: str
    """What differs, why, and what to add."""

    def __bool__(self) -> bool:
        return self.ok

    def __str__(self) -> str:
        return self.text

    __repr__ = __str__


@dataclass
class Findings:
    problems: list[str]
    notes: list[str]


def compare(first: Run, second: Run, resumed: Run) -> Findings:
    """`first` and `second` are unbroken runs, whose differences are not a resume's fault."""
    noise = {name for _, names in _all_differences(first, second) for name in names}
    has_arrays = any("#" in text for row in first.state.values() for text in row.values())
    noisy_arrays = {n for row in first.state.values() for n in noise & row.keys() if "#" in row[n]}
    if noisy_arrays or not (has_arrays or all(map(_MEASURES_THE_MACHINE.search, noise))):
        return Findings(_explain_nondeterminism(first, second), [])
    notes = [f"Left out, since two unbroken runs differ in it: {_listed(noise)}."] if noise else []
    lost = _lost_variables(first, second, resumed)
    faults = [f"  {each}" for each in first.faults]
    if resumed.error:
        heading = f"The trial failed after a resume: {resumed.error}"
        suspects = lost or _changing_objects(first)
        return Findings([heading, *faults, *(_explain_loss(suspects) if suspects else ())], notes)
    if differences := _describe(first, resumed, noise):
        heading = "State is lost: a resumed run differs from an unbroken one."
        return Findings([heading, *differences, *(faults or _explain_loss(lost))], notes)
    if not resumed.resumes:
        return Findings([_why_never_resumed(first)], notes)
    if certain := {name: each for name, each in lost.items() if each["kind"] in _ALWAYS_MATTER}:
        heading = "State is lost, although these steps were too few for that to show."
        return Findings([heading, *_explain_loss(certain)], notes)
    notes += first.faults
    if lost:
        notes.append(
            f"A resume also resets {_listed(lost)}, which made no difference in these steps. Track "
            "whatever a later step depends on."
        )
    return Findings([], notes)


def is_same(run: Run, other: Run) -> bool:
    """Whether the runs differ only in what measures the machine."""
    names = (name for _, names in _all_differences(run, other) for name in names)
    return all(map(_MEASURES_THE_MACHINE.search, names))


def _differences(table: Table, other: Table) -> Iterator[tuple[int, list[str]]]:
    for step in sorted(table.keys() & other.keys()):
        row, other_row = table[step], other[step]
        if names := [name for name in row | other_row if row.get(name) != other_row.get(name)]:
            yield step, names


def _all_differences(run: Run, other: Run) -> list[tuple[int, list[str]]]:
    return [*_differences(run.state, other.state), *_differences(run.metrics, other.metrics)]


def _describe(run: Run, other: Run, ignored: set[str]) -> list[str]:
    lines = []
    for step, names in _differences(run.state, other.state):
        if names := [name for name in names if name not in ignored]:
            lines.append(f"  The saved state first differs after step {step}: {_listed(names)}.")
            break
    for step, names in _differences(run.metrics, other.metrics):
        if names := [name for name in names if name not in ignored]:
            values = (each.metrics[step].get(names[0], "absent") for each in (run, other))
            lines.append(
                f"  The metrics first differ at iteration {step}: '{names[0]}' is "
                f"{' against '.join(values)}."
            )
            break
    if len(run.metrics) != len(other.metrics):
        lines.append(f"  One has {len(run.metrics)} iterations, the other {len(other.metrics)}.")
    return lines


def _differing_variables(run: Run, other: Run, step: int) -> dict[str, set[str]]:
    """The leaves that differ in each variable. One that a resumed run lacks is set before use."""
    ours, theirs = run.variables.get(step, {}), other.variables.get(step, {})
    differing = {
        name: {leaf for leaf, _ in ours[name]["leaves"].items() ^ theirs[name]["leaves"].items()}
        for name in ours
        if name in theirs
    }
    return {name: leaves for name, leaves in differing.items() if leaves}


def _lost_variables(first: Run, second: Run, resumed: Run) -> dict[str, Any]:
    """The variables that a resume changes, as of the step at which the first difference shows."""
    last = min((step for step, _ in _all_differences(first, resumed)), default=None)
    lost = {}
    for step in sorted(first.variables):
        noise = _differing_variables(first, second, step)
        for name, leaves in _differing_variables(first, resumed, step).items():
            if leaves - noise.get(name, set()):
                lost[name] = first.variables[step][name]
        if lost and last is not None and step >= last:
            break  # What differs from here on may only follow from that.
    return lost


def _changing_objects(run: Run) -> dict[str, Any]:
    """The untracked models, optimizers and the like that change as the trial trains."""
    first, last = (run.variables.get(pick(run.variables, default=0), {}) for pick in (min, max))
    return {name: each for name, each in first.items() if each["kind"] and each != last.get(name)}


def _explain_loss(lost: dict[str, Any]) -> list[str]:
    lines = []
    for name, variable in sorted(lost.items(), key=lambda item: item[1]["kind"] is None):
        if " on rank " in name and name.partition(" on rank ")[0] in lost:
            continue
        subject = f"The {variable['kind'] or 'variable'} '{name}'"
        if name.startswith(GLOBAL_GENERATORS):
            lines.append(
                "  The global random states are not restored. tune.track restores them where "
                "tune.steps begins, and a trial that saves by hand must save them itself."
            )
        elif not variable["has_track"]:
            lines.append(f"  {subject} is not restored. Save it in the checkpoint, and load it.")
        elif variable["is_trackable"]:
            lines.append(f"  {subject} is not restored. Add: tune.track({variable['argument']})")
        else:
            keyword, _, value = variable["argument"].partition("=")
            lines.append(
                f'  {subject} is not restored. Keep it in a dict: state = {{"{keyword}": {value}}};'
                " tune.track(state=state)"
            )
    return lines[:_MAX_NAMES] or [
        "  No variable of the trainable explains it. Check that the loop is over tune.steps, that "
        "nothing changes the tracked objects between tune.track and the loop, and that no module "
        "or library keeps state of its own."
    ]


def _explain_nondeterminism(first: Run, second: Run) -> list[str]:
    lines = [
        "The trainable is not deterministic: two unbroken runs with the same seed differ, so a "
        "resume cannot be checked.",
        *_describe(first, second, set()),
    ]
    start = min(first.variables, default=0)
    if names := _differing_variables(first, second, start):
        lines.append(f"  These already differ at the start: {_listed(names)}.")
    advice = (
        "give each generator a seed, and call torch.use_deterministic_algorithms(True) on a GPU"
    )
    return [*lines, f"  To check it, {advice}."]


def _why_never_resumed(run: Run) -> str:
    if len(run.metrics) < 2:
        return f"The trainable reported {len(run.metrics)} time(s), so there is nothing to resume."
    return (
        "The trial never saved, so a kill would start it over. Call tune.track(...) and loop over "
        "tune.steps(n), or pass checkpoint= to tune.report."
    )


def _listed(names: Iterable[str]) -> str:
    every = sorted(names) if isinstance(names, set) else list(names)
    return first_and_count([f"'{name}'" for name in every], _MAX_NAMES)
