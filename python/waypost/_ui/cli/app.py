"""Gathers the commands into one program.

Every command's module is imported at each start, so each imports slow modules only when it runs.
"""

from collections.abc import Callable
from typing import Annotated

import typer

from waypost import _core
from waypost._ui.cli import (
    as_ray,
    check,
    checkpoints,
    diff,
    explain,
    export,
    inspect,
    logs,
    page,
    repair,
    run,
    status,
    steering,
    trial,
)
from waypost._ui.cli.exits import up_to_damage, with_exit_codes

app = typer.Typer(
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(is_wanted: bool) -> None:
    if is_wanted:
        typer.echo(f"waypost {_core.VERSION}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool,
        typer.Option(
            "--version", callback=_print_version, is_eager=True, help="Show the version and exit."
        ),
    ] = False,
) -> None:
    """Run, watch and steer hyperparameter searches, and look after long training runs."""


def _add(panel: str, *commands: Callable[..., None]) -> None:
    for command in commands:
        app.command(rich_help_panel=panel)(with_exit_codes(command))


_add("Run", run.run, check.check)
app.command(rich_help_panel="Run", context_settings=as_ray.PARSING)(with_exit_codes(as_ray.as_ray))
_READERS: list[Callable[..., None]] = [status.status, trial.show, logs.logs, trial.best]
_READERS += [explain.explain]
_READERS += [export.export, page.plot, page.report, page.ui]
_add("Look", *map(up_to_damage, _READERS))
_add("Look", inspect.inspect, diff.diff)
_add("Steer", steering.pause, steering.resume, steering.stop, steering.retry)
_add("Steer", steering.clone, steering.rescale, steering.extend)
_add("Storage", up_to_damage(checkpoints.checkpoints), checkpoints.pin, checkpoints.unpin)
_add("Storage", checkpoints.gc, checkpoints.verify, repair.repair)
