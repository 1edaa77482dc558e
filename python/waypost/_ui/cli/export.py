"""`waypost export`: a checkpoint as a directory or one safetensors file, or results as CSV."""

import enum
import functools
import os
from collections.abc import Callable
from pathlib import Path
from typing import Annotated

import typer

from waypost import _core
from waypost._buckets import shown_path, stored_path
from waypost._checkpoint import Checkpoint
from waypost._ui.cli import terminal
from waypost._ui.cli.arguments import Location, TrialOrCheckpoint
from waypost._ui.cli.exits import NothingYetError
from waypost._ui.cli.manager import export as manager_export
from waypost._ui.cli.manager.reading import Run, find_run
from waypost._ui.cli.reading import Reading, follow_experiment, read_experiment
from waypost._util.errors import DamagedError, UsageError


class Format(str, enum.Enum):
    DIRECTORY = "directory"
    SAFETENSORS = "safetensors"
    CSV = "csv"


def export(
    experiment: Location,
    trial: TrialOrCheckpoint = None,
    *,
    output: Annotated[
        Path,
        typer.Option(
            "--output", "-o", help="A directory, a .safetensors or .csv file, or - to print CSV."
        ),
    ],
    form: Annotated[
        Format | None, typer.Option("--format", help="By default, as the output's name ends.")
    ] = None,
    checkpoint: Annotated[
        str | None,
        typer.Option(
            help="'best', 'latest', or its name or number. For a manager, the number is a step."
        ),
    ] = None,
    key: Annotated[
        str | None, typer.Option(help="Only the tensors or the model under it, such as 'model'.")
    ] = None,
    history: Annotated[
        bool, typer.Option("--history", help="For CSV: a row for each result.")
    ] = False,
    force: Annotated[bool, typer.Option("--force", help="Write over what is there.")] = False,
) -> None:
    """Copy out a checkpoint, by default a search's best or a run's newest, or results as CSV."""
    from waypost._ui.cli.results_csv import write_results

    target = None if str(output) == "-" else os.path.abspath(output.expanduser())
    is_whole = form is Format.DIRECTORY  # Asked for by name, it is a copy that can be resumed.
    by_ending = {".csv": Format.CSV, ".safetensors": Format.SAFETENSORS}
    form = form or (
        by_ending.get(output.suffix.lower(), Format.DIRECTORY) if target else Format.CSV
    )
    for option, is_misplaced in {
        "--key": key is not None and (is_whole or form is Format.CSV),
        "--checkpoint": checkpoint is not None and form is Format.CSV,
        "--history": history and form is not Format.CSV,
        "-o -": target is None and form is not Format.CSV,
    }.items():
        if is_misplaced:
            raise UsageError(f"{option} does not go with the format {form.value}. See --help.")
    copy = functools.partial(_copy, form=form, target=target or "", key=key, is_whole=is_whole)
    if os.path.isfile(os.path.join(stored_path(experiment), _core.MANIFEST_NAME)):
        if form is Format.CSV or target is None or trial or checkpoint:
            raise UsageError(f"{experiment} is one checkpoint. Give it only -o and --key.")
        _check_target(target, form, force)
        copy(Checkpoint(experiment))
        terminal.say(f"Wrote {output}, from {experiment}")
        return
    if run := find_run(experiment):
        with run:
            run.refuse("one word names a checkpoint", {repr(trial): trial and checkpoint})
            run.refuse("its CSV has every report", {repr(trial): form is Format.CSV and trial})
            if target:
                _check_target(target, form, force)
            source = _export_run(run, checkpoint or trial or "latest", form, target, copy)
            if target:
                terminal.say(f"Wrote {output}, from {source}")
        return
    reading = read_experiment(experiment, every_result=history)
    if target:
        _check_target(target, form, force)
    if form is Format.CSV or target is None:
        indexes = range(len(reading.results)) if trial is None else [reading.find(trial)]
        write_results(reading, indexes, history, target)
        source = "the results"
    else:
        source = shown_path(_copy_chosen(reading, trial, checkpoint or "best", copy))
    if target:
        terminal.say(f"Wrote {output}, from {source}")


def _export_run(
    run: Run, word: str, form: Format, target: str | None, copy: Callable[[Checkpoint], None]
) -> str:
    """Returns what was exported."""
    from waypost._ui.cli.results_csv import write_table

    if form is Format.CSV or target is None:
        write_table(*manager_export.report_table(run), target)
        return "the reports" if run.summary["reports"] else "the checkpoints' metrics"
    return manager_export.copy_checkpoint(run, word, copy)


def _copy_chosen(
    reading: Reading, trial: str | None, word: str, copy: Callable[[Checkpoint], None]
) -> str:
    """Copy the checkpoint and return its path. If retention replaces it meanwhile, choose again."""
    later_readings = follow_experiment(reading.path)
    while True:
        index = _default_trial(reading) if trial is None else reading.find(trial)
        path = _chosen_checkpoint(reading, index, word)
        try:
            copy(Checkpoint._from_store(path))
        except DamagedError:
            reading = next(later_readings)
            if reading.lists_checkpoint(path):
                raise
            continue
        if (chosen := reading.trial(index))["status"] == "ERROR":
            terminal.note(f"Trial {chosen['trial_id']} failed, so it is not fully trained.")
        return path


def _copy(
    checkpoint: Checkpoint, form: Format, target: str, key: str | None, is_whole: bool
) -> None:
    from waypost._checkpoint import exporting

    if form is not Format.DIRECTORY:
        exporting.export_file(checkpoint._contents, target, key)
    elif is_whole or not exporting.export_pretrained(checkpoint._contents, target, key):
        if key is not None:
            raise UsageError(
                f"--key does not go with the format directory, since '{key}' is no Transformers or "
                "PEFT model. Name a .safetensors file as the output."
            )
        checkpoint.to_directory(target)
        if not is_whole and target.endswith((".pt", ".pth", ".bin", ".ckpt")):
            terminal.note("The export is a directory. For one file, end its name in .safetensors.")


def _check_target(target: str, form: Format, force: bool) -> None:
    is_directory = os.path.isdir(target)
    if os.path.exists(target) and is_directory != (form is Format.DIRECTORY):
        raise UsageError(f"{target} is a {'directory' if is_directory else 'file'}. Name another.")
    if (os.listdir(target) if is_directory else os.path.exists(target)) and not force:
        raise UsageError(f"{target} exists. Name another, or pass --force to write over it.")


def _default_trial(reading: Reading) -> int:
    if len(reading.results) == 1:
        return 0
    if not reading.results.objectives():
        raise UsageError("The experiment has no metric and mode to find the best by. Name a trial.")
    return reading.find("best")


def _chosen_checkpoint(reading: Reading, index: int, word: str) -> str:
    if word not in ("best", "latest"):
        return os.path.join(reading.trial_path(index), reading.checkpoint_name(index, word))
    objective = reading.results.objective() if word == "best" else None
    if (path := reading.best_checkpoint(index, objective)) is None:
        raise NothingYetError(
            f"Trial {reading.trial(index)['trial_id']} has no checkpoint. "
            "`waypost checkpoints` lists those that are kept."
        )
    return path
