"""The commands that change what an experiment's trials do."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from waypost import _core
from waypost._display import text
from waypost._ui.cli import terminal
from waypost._ui.cli.arguments import Json, Location, Trial, Trials
from waypost._ui.cli.reading import locate_experiment, read_experiment
from waypost._ui.cli.sizes import parse_size
from waypost._util.errors import UsageError
from waypost._util.metric_values import flatten

if TYPE_CHECKING:
    from waypost._driver.experiment_handle import ExperimentHandle

_MAX_NAMED = 10
_Iterations = Annotated[int | None, typer.Option(min=1, help="Train until this report.")]


def handle_on(location: str) -> "ExperimentHandle":
    from waypost._driver.experiment_handle import ExperimentHandle

    return ExperimentHandle(locate_experiment(location))


def pause(experiment: Location, trials: Trials = None, as_json: Json = False) -> None:
    """Have trials save and wait. By default all do, and no new one starts."""
    ids = handle_on(experiment).pause(_ids(experiment, trials))
    _confirm(f"Pausing {_named(ids)}." + " No new trial starts." * (not trials), ids, as_json)


def resume(experiment: Location, trials: Trials = None, as_json: Json = False) -> None:
    """Let paused trials go on. By default all, and new ones start again."""
    ids = handle_on(experiment).resume(_ids(experiment, trials))
    _confirm(f"Resumed {_named(ids)}.", ids, as_json)
    _note_if_not_running(experiment)


def stop(experiment: Location, trials: Trials = None, as_json: Json = False) -> None:
    """Have trials save and end. By default all do, and no new one starts."""
    ids = handle_on(experiment).stop(_ids(experiment, trials))
    _confirm(f"Stopping {_named(ids)}." + " No new trial starts." * (not trials), ids, as_json)


def retry(
    experiment: Location,
    trials: Trials = None,
    resource: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=AMOUNT", help="All that they get instead, such as gpu=1."),
    ] = None,
    from_scratch: Annotated[
        bool, typer.Option("--from-scratch", help="Ignore their checkpoints.")
    ] = False,
    as_json: Json = False,
) -> None:
    """Run failed trials again from their checkpoints. By default all."""
    resources = _assignments("--resource", resource or [])
    if isinstance(resources.get("memory"), str):
        resources["memory"] = parse_size(resources["memory"])
    ids = handle_on(experiment).retry(
        _ids(experiment, trials), resources=resources or None, from_scratch=from_scratch
    )
    _confirm(f"Retrying {_named(ids)}.", ids, as_json)
    if ids:
        _note_if_not_running(experiment)


def clone(
    experiment: Location,
    trial: Trial,
    checkpoint: Annotated[
        str | None, typer.Option(help="Its name, number or path. By default the newest.")
    ] = None,
    changes: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="NAME=VALUE", help="Such as lr=1e-4 or model/depth=3."),
    ] = None,
    iterations: _Iterations = None,
    as_json: Json = False,
) -> None:
    """Start a new trial from a trial's checkpoint, with some values changed."""
    reading = read_experiment(experiment)
    index = reading.find(trial)
    donor = reading.results.summary(index)["id"]
    name = None if checkpoint is None else reading.checkpoint_name(index, checkpoint)
    config: dict[Any, Any] = {}
    for path, value in _assignments("--set", changes or []).items():
        _assign(config, reading.results.config(index), path, value)
    new = handle_on(experiment).clone(donor, name, config or None, iterations=iterations)
    _confirm(f"Trial {new} is a clone of {donor}.", [new], as_json)
    _note_if_not_running(experiment)


def rescale(
    experiment: Location,
    trial: Trial,
    workers: Annotated[
        str, typer.Argument(help="A number. 0 pauses it, and 'auto' leaves it to the scheduler.")
    ],
    as_json: Json = False,
) -> None:
    """Have a trial go on with another number of workers."""
    if workers != "auto" and not (workers.isdecimal() and len(workers) < 10):
        raise UsageError(f"The workers must be a whole number or 'auto', not {workers!r}.")
    trial_id = read_experiment(experiment).id_of(trial)
    handle_on(experiment).rescale(trial_id, None if workers == "auto" else int(workers))
    _confirm(f"The workers of trial {trial_id} are set to {workers}.", [trial_id], as_json)
    _note_if_not_running(experiment)


def extend(
    experiment: Location,
    trials: Trials = None,
    iterations: _Iterations = None,
    num_samples: Annotated[int | None, typer.Option(min=1, help="The new total.")] = None,
    space: Annotated[
        Path | None, typer.Option(help="A file whose `space` new trials are drawn from.")
    ] = None,
    as_json: Json = False,
) -> None:
    """Train trials further, draw more of them, or draw from a wider space."""
    from waypost._ui.cli.sweep_file import read_space

    if iterations is None and (trials or (num_samples, space) == (None, None)):
        raise UsageError("extend needs --iterations for trials, or --num-samples or --space.")
    ids = handle_on(experiment).extend(
        _ids(experiment, trials),
        iterations=iterations,
        num_samples=num_samples,
        param_space=None if space is None else read_space(str(space)),
    )
    _confirm(f"Extended {_named(ids) if iterations else 'the search'}.", ids, as_json)
    _note_if_not_running(experiment)


def _ids(location: str, words: list[str] | None) -> list[str] | None:
    if not words:
        return None
    return list(dict.fromkeys(map(read_experiment(location).id_of, words)))


def _assignments(option: str, given: list[str]) -> dict[str, Any]:
    from waypost._ui.cli.yaml_nodes import parse_value

    values = {}
    for assignment in given:
        name, equals, value = assignment.partition("=")
        if not (name and equals):
            raise UsageError(f"{option} takes NAME=VALUE, not {assignment!r}.")
        values[name] = parse_value(value, f"{option} {name}")
    return values


def _assign(changes: dict[Any, Any], config: dict[Any, Any], path: str, value: Any) -> None:
    """Put a value into `changes`.

    An unknown name is an error, or the clone would equal its donor.
    """
    if path in config:
        changes[path] = value
        return
    head, _, rest = path.partition("/")
    if not (isinstance(config.get(head), dict) and isinstance(changes.get(head, {}), dict)):
        names = list(flatten(config))
        hint = _core.did_you_mean(path, names) or f" It has: {', '.join(names[:_MAX_NAMED])}."
        raise UsageError(f"The trial's config has no {path!r}.{hint}")
    _assign(changes.setdefault(head, {}), config[head], rest, value)


def _named(ids: list[str]) -> str:
    return text.plural(len(ids), "trial") + f": {', '.join(ids)}" * (0 < len(ids) <= _MAX_NAMED)


def _confirm(sentence: str, ids: list[str], as_json: bool) -> None:
    if as_json:
        terminal.print_json({"trials": ids})
    else:
        terminal.say(sentence)


def _note_if_not_running(location: str) -> None:
    if not read_experiment(location).is_live:
        terminal.note("No search is running. Run the sweep or the script again to train.")
