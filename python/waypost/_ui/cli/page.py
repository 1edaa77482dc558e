"""`waypost plot`, `report` and `ui`: the experiment as a chart or a web page."""

import contextlib
from pathlib import Path
from typing import Annotated

import typer

from waypost._buckets import stored_path
from waypost._ui.cli import terminal
from waypost._ui.cli.arguments import Location
from waypost._ui.cli.manager.reading import find_run
from waypost._ui.cli.reading import locate_experiment, read_experiment
from waypost._ui.storage_path import experiments_in, run_at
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
    from waypost._charts import figure
    from waypost._ui.page import write_chart

    output = output or Path(f"{kind}.html")
    with find_run(experiment) or contextlib.nullcontext() as run:
        if run is None:
            results = read_experiment(experiment, every_result=True).results
            chart = figure.plot(results, kind, metric or None, param or None)
        elif kind == "curves":
            run.refuse("it has no parameters", {"--param": param})
            run.refresh(with_reports=True)
            chart = figure.plot_run(run.directory, metric or None)
        else:
            raise UsageError(
                f"{run.shown_path} is a CheckpointManager's directory, so it has only 'curves'."
            )
        write_chart(chart, str(output))
        terminal.say(f"Wrote {output}")


def report(
    experiment: Location,
    output: Annotated[
        Path, typer.Option("--output", "-o", dir_okay=False, help="The file to write.")
    ] = Path("report.html"),
) -> None:
    """Write the experiment or the run as one self-contained web page."""
    run = find_run(experiment)
    path = run.path if run else locate_experiment(experiment)
    from waypost._ui.page import write_report

    if str(output) == "-":
        raise UsageError("A report is a file. Name one, such as report.html.")
    with run or contextlib.nullcontext():
        if run:
            run.refresh(with_reports=True)
        write_report(path, str(output), run.directory if run else None)
        terminal.say(f"Wrote {output}")


def ui(
    experiment: Annotated[
        str,
        typer.Argument(help="An experiment's or a manager's directory or URI, or a storage path."),
    ],
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 0,
) -> None:
    """Serve that page live and read-only on 127.0.0.1, until Ctrl-C.

    For a storage path, list its experiments and overlay the chosen ones.
    """
    path = stored_path(experiment)
    if not (experiments_in(path) or run_at(path)):
        path = locate_experiment(experiment)
    from waypost._ui.page import serve

    with contextlib.suppress(KeyboardInterrupt):
        serve(path, port, lambda url: terminal.say(f"Serving {url} until Ctrl-C."))
