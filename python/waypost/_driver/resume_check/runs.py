"""Runs trials for a few steps, and collects what they reported and what their probes wrote."""

import contextlib
import json
import os
from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from waypost._callbacks.callback import Callback
from waypost._checkpoint import summary
from waypost._checkpoint.config import CheckpointConfig
from waypost._checkpoint.object_graph import shown
from waypost._driver.configs import RunConfig, TuneConfig
from waypost._driver.tuner import Tuner
from waypost._driver.wrapping import Runnable, resolve_trainable
from waypost._policies.schedulers.base import TrialScheduler
from waypost._results.result import Result
from waypost._tracking.probe import DIRECTORY_VARIABLE
from waypost._util.classes import overrides
from waypost._worker.trainable import Trainable

# A text for each value, by the step or the iteration and then by the value's name.
Table = dict[int, dict[str, str]]

# What Waypost adds to a result describes the run, not the training.
_ADDED_KEYS = frozenset(
    {"checkpoint_dir_name", "config", "date", "done", "experiment_tag", "hostname", "node_ip"}
    | {"iterations_since_restore", "pid", "should_checkpoint", "time_since_restore", "timestamp"}
    | {"time_this_iter_s", "time_total_s", "training_iteration", "trial_id"}
)
_FAULTS = ("replaced", "workers", "attribute")


@dataclass
class Run:
    """What one trial did."""

    config: dict[str, Any] = field(default_factory=dict)
    error: BaseException | None = None
    resumes: int = 0
    metrics: Table = field(default_factory=dict)
    state: Table = field(default_factory=dict)
    # The untracked variables by step and name, as `Probe.note_variables` describes them.
    variables: dict[int, dict[str, Any]] = field(default_factory=dict)
    # The trial's warnings of state that tracking one more variable would not bring back.
    faults: list[str] = field(default_factory=list)


class _PauseAlways(TrialScheduler):
    def on_trial_result(self, tune_controller: Any, trial: Any, result: dict[str, Any]) -> str:
        return self.PAUSE


class _Recorder(Callback):
    def __init__(self) -> None:
        self.results: dict[str, dict[int, dict[str, Any]]] = defaultdict(dict)

    def on_trial_result(
        self, iteration: int, trials: Any, trial: Any, result: dict[str, Any], **info: Any
    ) -> None:
        self.results[trial.trial_id][result["training_iteration"]] = dict(result)


def run_trials(
    trainable: Runnable, config: Mapping[str, Any], path: Path, steps: int, *, pauses: bool = False
) -> list[Run]:
    """Run or continue the experiment at `path`. With `pauses`, each step gets a new process."""
    function, recorder = resolve_trainable(trainable).function, _Recorder()
    saves_on_request = isinstance(function, type) and overrides(
        function, Trainable, "save_checkpoint"
    )
    tuner = Tuner(
        trainable,
        param_space=config,
        tune_config=TuneConfig(seed=0, scheduler=_PauseAlways() if pauses else None),
        run_config=RunConfig(
            name=path.name,
            storage_path=path.parent,
            verbose=0,
            resume=True,
            stop={"training_iteration": steps},
            callbacks=[recorder],
            checkpoint_config=CheckpointConfig(checkpoint_frequency=int(saves_on_request)),
        ),
    )
    records = path.with_name(f"{path.name}.records")
    records.mkdir()
    with _probing(records):
        results = tuner.fit()
    return [_collect(each, recorder.results[Path(each.path).name], records) for each in results]


def _collect(result: Result, rows: dict[int, dict[str, Any]], records: Path) -> Run:
    run = Run(result.config, result.error)
    for iteration, row in rows.items():
        own = {key: value for key, value in row.items() if key not in _ADDED_KEYS}
        texts = summary.summarize(own) if own else {}
        run.metrics[iteration] = {shown(path): text for path, text in texts.items()}
        run.resumes += iteration > 1 and row.get("iterations_since_restore") == 1
    for file in sorted(records.glob(f"{Path(result.path).name}.*")):
        _read_records(file, run)
    return run


@contextlib.contextmanager
def _probing(directory: Path) -> Iterator[None]:
    # The report says more than these warnings would.
    silenced = f"{os.environ.get('WAYPOST_SILENCE', '')},untracked,loop,schedule,clone"
    silenced = ",".join([silenced, *_FAULTS])
    variables = {DIRECTORY_VARIABLE: str(directory), "WAYPOST_SILENCE": silenced}
    earlier = {name: os.environ.get(name) for name in variables}
    os.environ.update(variables)
    try:
        yield
    finally:
        for name, value in earlier.items():
            if value is None:
                del os.environ[name]
            else:
                os.environ[name] = value


def _read_records(file: Path, run: Run) -> None:
    rank = file.stem.rpartition(".")[2]
    suffix = "" if rank == "0" else f" on rank {rank}"
    for record in map(json.loads, file.read_text().splitlines()):
        if "warning" in record:
            if record["warning"] in _FAULTS and record["message"] not in run.faults:
                run.faults.append(record["message"])
            continue
        table = run.state if "state" in record else run.variables
        values = record["state"] if "state" in record else record["variables"]
        table.setdefault(record["step"], {}).update(
            {name + suffix: value for name, value in values.items()}
        )
