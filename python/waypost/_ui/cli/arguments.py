"""The arguments that several commands share, with their completion."""

import enum
from typing import Annotated

import typer

from waypost._ui.cli.reading import read_experiment
from waypost._util.errors import UsageError, WaypostError

_TRIAL_HELP = "A trial's id or name, a beginning that only one has, or 'best'."


class Mode(str, enum.Enum):
    MIN = "min"
    MAX = "max"


def _complete_trial(ctx: typer.Context, incomplete: str) -> list[str]:
    location = ctx.params.get("experiment") or next(iter(ctx.args), "")
    if "://" in location:
        return []  # A key press should not wait for a bucket.
    try:
        ids = [trial_id for trial_id, _ in read_experiment(location).results.directories()]
    except (WaypostError, OSError):
        return []
    # The shell inserts completions unquoted, so only plain words are offered.
    words = (word for word in ("best", *ids) if word.replace("_", "").isalnum())
    return [word for word in words if word.startswith(incomplete)]


Location = Annotated[
    str,
    typer.Argument(
        help="An experiment's storage_path/name, or a manager's directory. It may be a URI."
    ),
]
Trial = Annotated[str, typer.Argument(help=_TRIAL_HELP, autocompletion=_complete_trial)]
OptionalTrial = Annotated[
    str | None, typer.Argument(help=_TRIAL_HELP, autocompletion=_complete_trial)
]
TrialOrCheckpoint = Annotated[
    str | None,
    typer.Argument(
        help=f"{_TRIAL_HELP} For a manager, a checkpoint's step, name or path, 'best' or 'latest'.",
        autocompletion=_complete_trial,
    ),
]
Trials = Annotated[
    list[str] | None, typer.Argument(help=_TRIAL_HELP, autocompletion=_complete_trial)
]
Json = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def required_trial(trial: str | None) -> str:
    if trial is None:
        raise UsageError("Name a trial, or 'best'. `waypost status` lists them.")
    return trial


def column_names(given: list[str], known: list[str]) -> list[str]:
    """The names in `--columns`. A known name is not split at its own commas."""
    return [
        name
        for each in given
        for name in ([each] if each in known else map(str.strip, each.split(",")))
    ]
