"""`waypost plot`, `report` and `ui`: the experiment as a chart or a web page."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from waypost._buckets import stored_path
from waypost._ui.cli import terminal
from waypost._ui.cli.arguments import Location
from waypost._ui.cli.reading import locate_experiment, read_experiment
from waypost._ui.storage_path import experiments_in
from waypost._util.errors import UsageError


def plot(
    experiment: Location,
    kind: Annotated[
        str,
        typer.Argument(help="history, curves, slices, contour, parallel, importances or pareto."),
    ],
    output: Annotated[
        Path | None,
        typer.Option("--output", "-o", dir_okay=False, help="The file to write: KIND.html."),
    ] = None,
    metric: Annotated[
        list[str] | None, typer.Option(help="A metric in place of the objectives. Repeatable.")
    ] = None,
    param: Annotated[
        list[str] | None, typer.Option(help="A parameter in place of all. Repeatable.")
    ] = None,
) -> None:
    """Write one chart as a self-contained web page. It needs plotly."""
    if output and (str(output) == "-" or output.suffix.lower() not in ("", ".html", ".htm")):
        raise UsageError(f"A chart is written as HTML. Name a file such as {kind}.html.")
    results = read_experiment(experiment, every_result=True).results
    from waypost._charts import figure
    from waypost._ui.page import write_chart

    output = output or Path(f"{kind}.html")
    write_chart(figure.plot(results, kind, metric or None, param or None), str(output))
    terminal.say(f"Wrote {output}")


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
    experiment: Annotated[
        str, typer.Argument(help="An experiment's directory or URI, or a storage path on a disk.")
    ],
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 0,
) -> None:
    """Serve that page live and read-only on 127.0.0.1, until Ctrl-C.

    For a storage path, list its experiments and overlay the chosen ones.
    """
    path = stored_path(experiment)
    if not experiments_in(path):
        path = locate_experiment(experiment)
    from waypost._ui.page import serve

    with contextlib.suppress(KeyboardInterrupt):
        serve(path, port, lambda url: terminal.say(f"Serving {url} until Ctrl-C."))
