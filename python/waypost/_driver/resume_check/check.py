"""Chooses the runs that `check_resume` makes."""

import shutil
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from waypost._driver.experiment_handle import open_experiment
from waypost._driver.plan import checked_space
from waypost._driver.resume_check.comparison import ResumeReport, compare, is_same
from waypost._driver.resume_check.runs import Run, run_trials
from waypost._driver.space_checks import reviewed_for_many
from waypost._driver.wrapping import Runnable
from waypost._policies.schedulers.base import TrialScheduler
from waypost._space.domains import Choice, Domain
from waypost._space.fields import fields_of
from waypost._space.parameters import is_grid, map_members, options_of
from waypost._space.templates import opened_along
from waypost._util import checks

# A number is changed by this factor, which keeps a rate or a share within its bounds.
_FACTOR = 0.8


def check_resume(
    trainable: Runnable,
    config: Mapping[str, Any] | None = None,
    steps: int = 4,
    *,
    scheduler: TrialScheduler | None = None,
) -> ResumeReport:
    """Test whether a resumed trial is the same run, and if not, find what it loses.

    It runs `steps` iterations twice unbroken, and once with a new process at each save point.
    `config` may be a space, from which one config is drawn. With a PBT or PB2 `scheduler`, it also
    checks that a clone's change to each of that scheduler's parameters has an effect.
    """
    checks.instance("config", config, Mapping, "a dict")
    checks.instance("scheduler", scheduler, TrialScheduler, "one such as PopulationBasedTraining")
    steps = checks.whole("steps", steps, 2)
    space = _without_grids(checked_space(config or {}))
    if scheduler:
        space = opened_along(scheduler._complete_space(space), scheduler._mutations())
    space = reviewed_for_many(trainable, config, space)
    with tempfile.TemporaryDirectory(prefix="waypost-check-") as directory:
        root = Path(directory)
        (first,) = run_trials(trainable, space, root / "first", steps)
        if first.error:
            return ResumeReport(False, f"The trial fails even without a resume: {first.error}")
        (second,) = run_trials(trainable, space, root / "second", steps)
        (resumed,) = run_trials(trainable, space, root / "resumed", steps, pauses=True)
        findings = compare(first, second, resumed)
        changes = dict(_changes(first.config, scheduler._mutations() if scheduler else {}))
        if changes and not findings.problems:
            findings.problems += _check_clones(trainable, space, changes, root, steps)
    passed = (
        f"The run is the same over {len(first.metrics)} iterations and {resumed.resumes} resumes."
    )
    if changes:
        passed += f" A clone's change takes effect for: {', '.join(changes)}."
    lines = (*(findings.problems or [passed]), *findings.notes)
    return ResumeReport(not findings.problems, "\n".join(lines))


def _without_grids(space: Any) -> Any:
    if is_grid(space):
        return _without_grids(options_of(space)[0])
    if type(space) not in (dict, list, tuple):
        return space
    return map_members(space, lambda _, member: _without_grids(member))


def _changes(config: Any, rules: Mapping[str, Any]) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield each parameter's name, with the part of a config that gives it another value."""
    for key, rule in rules.items():
        value = (config if type(config) is dict else fields_of(config))[key]
        if isinstance(rule, Mapping):
            yield from ((f"{key}/{name}", {key: part}) for name, part in _changes(value, rule))
            continue
        options = list(rule) if isinstance(rule, list | tuple) else []
        options += rule.categories if isinstance(rule, Choice) else []
        if not options and type(value) in (int, float):
            options.append(type(value)(value * _FACTOR) or value)
        if isinstance(rule, Domain):
            options += rule.sample(size=8, random_state=0)
        if others := [each for each in options if each != value]:
            yield key, {key: others[0]}


def _check_clones(
    trainable: Runnable, space: Mapping[str, Any], changes: dict[str, Any], root: Path, steps: int
) -> Iterator[str]:
    start = steps // 2
    run_trials(trainable, space, root / "donor", start)

    def clone(number: int, change: dict[str, Any] | None) -> Run:
        # In a copy of the experiment every clone has the same index, and so the same random stream.
        experiment = open_experiment(shutil.copytree(root / "donor", root / f"clone-{number}"))
        experiment.clone(experiment.trials[0], config=change, iterations=steps)
        return run_trials(trainable, space, root / f"clone-{number}", start)[-1]

    unchanged = clone(0, None)
    for number, (name, change) in enumerate(changes.items(), 1):
        changed = clone(number, change)
        if changed.error:
            yield f"A clone with another '{name}' fails: {changed.error}"
        elif is_same(unchanged, changed):
            yield (
                f"A clone with another '{name}' trains exactly as one without the change. Loading "
                "the checkpoint may undo it: set it again after tune.track, or after loading."
            )
