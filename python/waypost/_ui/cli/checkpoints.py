"""`waypost checkpoints`, `pin`, `unpin`, `gc` and `verify`: what is stored, and why."""

import dataclasses
import os
from typing import Annotated, Any

import typer

from waypost import _core
from waypost._buckets import shown_path
from waypost._display import text
from waypost._ui.cli import terminal
from waypost._ui.cli.arguments import (
    Json,
    Location,
    Mode,
    OptionalTrial,
    TrialOrCheckpoint,
    required_trial,
)
from waypost._ui.cli.exits import Exit
from waypost._ui.cli.manager import storage as manager_storage
from waypost._ui.cli.manager.reading import find_run
from waypost._ui.cli.reading import locate_experiment, read_experiment
from waypost._ui.cli.retention_options import RetentionOptions
from waypost._ui.cli.sizes import shown_size
from waypost._ui.cli.steering import handle_on

_Checkpoint = Annotated[
    str | None, typer.Argument(help="Its name, number or path. By default the trial's newest.")
]


def checkpoints(experiment: Location, trial: OptionalTrial = None, as_json: Json = False) -> None:
    """List the checkpoints: their sizes, the bytes that they share, and why each is kept."""
    if run := find_run(experiment):
        with run:
            run.refuse("it has no trials", {repr(trial): trial})
            manager_storage.checkpoints(run, as_json)
        return
    path = locate_experiment(experiment)
    wanted = None if trial is None else read_experiment(experiment).id_of(trial)
    rows = [
        {**row, "path": _shown_path_of(path, row)}
        for row in _core.plan_collection(path, None)
        if wanted in (None, row["trial_id"])
    ]
    if as_json:
        terminal.print_json(rows)
        return
    header = ("trial", "checkpoint", "iter", "size", "shared", "kept because")
    if rows:
        terminal.print_rendered(terminal.table(header, map(_cells, rows)))
    size, shared = (shown_size(sum(row[key] for row in rows)) for key in ("bytes", "shared_bytes"))
    terminal.say(f"{text.plural(len(rows), 'checkpoint')}: {size}, of which {shared} is shared.")


def _shown_path_of(experiment: str, row: dict[str, Any]) -> str:
    return shown_path(os.path.join(_core.trial_path(experiment, row["directory"]), row["name"]))


def _cells(row: dict[str, Any]) -> list[str]:
    return [
        row["trial_id"],
        row["name"],
        str(row["iteration"]),
        shown_size(row["bytes"]),
        shown_size(row["shared_bytes"]),
        f"gc would delete it: {row['reason']}" if row["deleted"] else row["reason"],
    ]


def pin(
    experiment: Location,
    trial: TrialOrCheckpoint = None,
    checkpoint: _Checkpoint = None,
    as_json: Json = False,
) -> None:
    """Keep a checkpoint, whatever the settings say."""
    _set_pinned("pin", experiment, trial, checkpoint, as_json)


def unpin(
    experiment: Location,
    trial: TrialOrCheckpoint = None,
    checkpoint: _Checkpoint = None,
    as_json: Json = False,
) -> None:
    """Leave a checkpoint to retention again, which may delete it at once."""
    _set_pinned("unpin", experiment, trial, checkpoint, as_json)


def _set_pinned(
    verb: str, location: str, trial: str | None, word: str | None, as_json: bool
) -> None:
    run = find_run(location)
    parent, own_name = os.path.split(location.rstrip("/"))
    if (
        not (run or trial)
        and own_name.startswith("checkpoint_")
        and (run := find_run(parent or "."))
    ):
        trial = own_name
    if run:
        run.refuse("one word names a checkpoint", {repr(word): word})
        manager_storage.set_pinned(run, verb, trial, as_json)
        return
    reading = read_experiment(location)
    index = reading.find(required_trial(trial))
    trial_id = reading.results.summary(index)["id"]
    wanted = None if word is None else reading.checkpoint_name(index, word)
    # `ExperimentHandle.pin` returns a Checkpoint, whose `path` would download it from a bucket.
    name = handle_on(location)._command(verb, trial=trial_id, checkpoint=wanted)
    path = shown_path(os.path.join(reading.trial_path(index), name))
    if as_json:
        terminal.print_json({"trial_id": trial_id, "name": name, "path": path})
    else:
        terminal.say(f"{verb.capitalize()}ned {path}")


def gc(
    experiment: Location,
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    num_to_keep: Annotated[
        int | None, typer.Option(min=0, help="This once, keep each trial's best N.")
    ] = None,
    experiment_num_to_keep: Annotated[
        int | None, typer.Option(min=0, help="This once, keep the best K over all trials.")
    ] = None,
    keep_last: Annotated[
        int | None, typer.Option(min=0, help="This once, keep the newest N. 0 turns the rule off.")
    ] = None,
    keep_every: Annotated[
        int | None,
        typer.Option(min=0, help="This once, keep the multiples of N steps. 0 turns the rule off."),
    ] = None,
    keep_every_s: Annotated[
        float | None,
        typer.Option(min=0, help="This once, keep one for each N seconds. 0 turns the rule off."),
    ] = None,
    max_bytes: Annotated[
        str | None, typer.Option(help="This once, keep within a size such as 20GB.")
    ] = None,
    metric: Annotated[str | None, typer.Option(help="This once, rank by this metric.")] = None,
    mode: Annotated[Mode | None, typer.Option(help="Needed with another metric.")] = None,
    as_json: Json = False,
) -> None:
    """Delete the checkpoints that the settings do not keep, and damaged ones."""
    options = RetentionOptions(
        num_to_keep=num_to_keep,
        experiment_num_to_keep=experiment_num_to_keep,
        keep_last=keep_last,
        keep_every=keep_every,
        keep_every_s=keep_every_s,
        max_bytes=max_bytes,
        metric=metric,
        mode=mode.value if mode else None,
    )
    if run := find_run(experiment):
        manager_storage.gc(run, options, dry_run=dry_run, as_json=as_json)
        return
    config = None
    if options.are_given():
        reading = read_experiment(experiment)
        stored = reading.results.settings()["checkpoints"]
        score = stored["score_attribute"], stored["score_order"]
        if metric or mode:
            score = reading.objective(metric or score[0], options.mode)
        elif not score[0]:
            score = reading.results.objective() or score
        config = options.config(stored, score)
    plan = [
        dataclasses.replace(each, path=shown_path(each.path))
        for each in handle_on(experiment).gc(dry_run=dry_run, config=config)
    ]
    if as_json:
        terminal.print_json([dataclasses.asdict(each) for each in plan])
        return
    rows = [(e.trial_id, os.path.basename(e.path), e.reason) for e in plan if e.deleted]
    if rows:
        terminal.print_rendered(terminal.table(("trial", "checkpoint", "goes because"), rows))
    verb = "Would delete" if dry_run else "Deleted"
    terminal.say(f"{verb} {len(rows)} of {text.plural(len(plan), 'checkpoint')}.")


def verify(experiment: Location, as_json: Json = False) -> None:
    """Read the journal and every checkpoint, and name what is damaged."""
    if run := find_run(experiment):
        problems = list(map(run.with_urls, run.directory.verify()))
        read = "The journal, the history"
    else:
        problems, read = handle_on(experiment).verify(), "The journal"
    if as_json:
        terminal.print_json({"problems": problems})
    else:
        terminal.say(*problems or [f"{read} and every checkpoint are sound."])
    if problems:
        terminal.note(
            "`waypost repair` mends what it can, and deletes nothing."
            if run
            else "`waypost repair` stops listing these, and adopts any sound ones it finds."
        )
        raise typer.Exit(Exit.DAMAGED)
