"""`waypost report` and `waypost ui`: the experiment as a web page."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from waypost._ui.cli import terminal
from waypost._ui.cli.arguments import Location
from waypost._ui.cli.reading import locate_experiment
from waypost._util.errors import UsageError


def report(
    experiment: Location,
    output: Annotated[
        Path, typer.Option("--output", "-o", dir_okay=False, help="The file to write.")
    ] = Path("report.html"),
) -> None:
    """Write the experiment as one self-contained web page."""
    path = locate_experiment(experiment)
    from waypost._ui.page import write_report

    if str(output) == "-":
        raise UsageError("A report is a file. Name one, such as report.html.")
    write_report(path, str(output))
    terminal.say(f"Wrote {output}")


def ui(
    experiment: Location,
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 0,
) -> None:
    """Serve that page live and read-only on 127.0.0.1, until Ctrl-C."""
    path = locate_experiment(experiment)
    from waypost._ui.page import serve

    with contextlib.suppress(KeyboardInterrupt):
        serve(path, port, lambda url: terminal.say(f"Serving {url} until Ctrl-C."))
