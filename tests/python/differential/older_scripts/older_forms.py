"""Keyword reports, checkpoint_dir, local_dir and air.session, as Ray 2.3 has them."""

import os
from pathlib import Path

import numpy
import ray
from ray import air, tune
from ray.air import session


def step_in(directory):
    return int(Path(directory, "step").read_text()) if directory else 0


def train(config, checkpoint_dir=None):
    start = step_in(checkpoint_dir)
    for step in range(start + 1, 4):
        with tune.checkpoint_dir(step=step) as directory:
            Path(directory, "step").write_text(str(step))
        tune.report(loss=float(ray.get(config["data"])[config["x"]]) / step, start=start)
        assert start or step < 2


def saves_last(config, checkpoint_dir=None):
    tune.report(loss=1)
    with tune.checkpoint_dir(step=7) as directory:
        Path(directory, "step").write_text("7")


def with_session(config):
    checkpoint = session.get_checkpoint()
    start = checkpoint.to_dict()["step"] if checkpoint else 0
    for step in range(start + 1, 4):
        metrics = {"start": start, "experiment": session.get_experiment_name()}
        session.report(metrics, checkpoint=air.Checkpoint.from_dict({"step": step}))
        assert start or step < 2


def summary(trial):
    last = [trial.last_result.get(key) for key in ("loss", "start", "training_iteration")]
    return [*last, step_in(trial.checkpoint.dir_or_data)]


here, data = os.getcwd(), ray.put(numpy.array([6.0, 3.0]))
space = {"x": tune.grid_search([0, 1]), "data": data}
analysis = tune.run(
    train, name="old", config=space, local_dir=here, max_failures=1, metric="loss", mode="min"
)
config = air.RunConfig(name="air", local_dir=here, failure_config=air.FailureConfig(1))
result = tune.Tuner(with_session, run_config=config).fit()[0]

answer = {
    "trials": [summary(trial) for trial in analysis.trials],
    "best": [analysis.best_config["x"], analysis.best_logdir.startswith(f"{here}/old/")],
    "saved last": summary(tune.run(saves_last, local_dir=here).trials[0]),
    "session": [result.metrics[key] for key in ("start", "experiment", "training_iteration")],
    "checkpoint": result.checkpoint.to_dict()["step"],
    "writeable": bool(ray.get(data).flags.writeable),
}
