"""`waypost check`: whether a sweep's trials resume exactly."""

from pathlib import Path
from typing import Annotated

import typer

from waypost._ui.cli import terminal
from waypost._ui.cli.exits import Exit


def check(
    sweep_file: Annotated[Path, typer.Argument(help="The search, in YAML or JSON.")],
    steps: Annotated[int, typer.Option(min=2, help="How many iterations to compare.")] = 4,
) -> None:
    """Test whether one of a sweep's trials is the same run after a resume."""
    from waypost import tune
    from waypost._cluster import machine
    from waypost._ui.cli.sweep_file import read_sweep

    sweep = read_sweep(str(sweep_file))
    if sweep.machine:
        machine.init(**sweep.machine)
    scheduler = sweep.tune_config.scheduler
    report = tune.check_resume(
        sweep.trainable,
        sweep.space,
        steps,
        scheduler=None if isinstance(scheduler, str) else scheduler,
    )
    terminal.say(*str(report).splitlines())
    if not report.ok:
        raise typer.Exit(Exit.FAILED)
