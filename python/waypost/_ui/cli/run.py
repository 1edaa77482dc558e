"""`waypost run`: the search that a sweep file describes."""

from pathlib import Path
from typing import Annotated

import typer

from waypost._buckets import shown_path, stored_path
from waypost._display import text
from waypost._ui.cli import terminal
from waypost._ui.cli.exits import Exit


def run(
    sweep_file: Annotated[Path, typer.Argument(help="The search, in YAML or JSON.")],
    name: Annotated[str | None, typer.Option(help="Overrides the file's value.")] = None,
    storage_path: Annotated[str | None, typer.Option(help="Overrides the file's value.")] = None,
    num_samples: Annotated[
        int | None, typer.Option(min=-1, help="Overrides the file's value.")
    ] = None,
    check: Annotated[
        bool, typer.Option("--check", help="Run nothing, and print the settings as JSON.")
    ] = False,
    quiet: Annotated[bool, typer.Option("--quiet", "-q", help="Show no progress.")] = False,
) -> None:
    """Run the search that a file describes, or continue it."""
    from dataclasses import replace

    from waypost import tune
    from waypost._cluster import machine
    from waypost._driver.plan import plan_search
    from waypost._driver.wrapping import resolve_trainable
    from waypost._ui.cli.sweep_file import read_sweep
    from waypost._ui.cli.wandb_sweep import InitialFailures

    if storage_path == "":
        terminal.note("--storage-path is empty, so the file's value is used.")
    sweep = read_sweep(str(sweep_file), num_samples)
    tune_config, run_config = sweep.tune_config, sweep.run_config
    run_config = replace(
        run_config,
        name=run_config.name if name is None else name,
        storage_path=storage_path or run_config.storage_path,
        verbose=0 if quiet else run_config.verbose,
    )
    if check:
        path = f"{stored_path(run_config._storage_path())}/{run_config.name}"
        wrapped = resolve_trainable(sweep.trainable)
        plan = plan_search(path, wrapped, sweep.space, tune_config, run_config)
        outside_the_plan = {
            "path": shown_path(path),
            "command": sweep.command,
            "metrics_pattern": getattr(wrapped.function, "metrics_pattern", None),
            "metrics_file": getattr(wrapped.function, "metrics_file", None),
            "resources": wrapped.resources,
            "executor": tune_config.executor,
            "machine": sweep.machine,
        }
        terminal.print_json({**plan.settings, **outside_the_plan})
        return
    if sweep.is_from_wandb and tune_config.num_samples == -1:
        terminal.note("Without a run_cap or --num-samples, the sweep runs until you stop it.")
        callbacks = [*(run_config.callbacks or []), InitialFailures()]
        run_config = replace(run_config, callbacks=callbacks)
    if sweep.machine:
        machine.init(**sweep.machine)
    grid = tune.Tuner(
        sweep.trainable, param_space=sweep.space, tune_config=tune_config, run_config=run_config
    ).fit()
    if grid.num_errors:
        terminal.note(
            f"{text.plural(grid.num_errors, 'trial')} failed. `waypost status` on "
            f"{grid.experiment_path} says why, and `waypost retry` has the next run try again."
        )
        raise typer.Exit(Exit.FAILED)
