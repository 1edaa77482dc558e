import os
import tempfile

from ray import tune

COUNTED = ("training_iteration", "iterations_since_restore", "timesteps_total", "done", "_metric")


def reports(config):
    for step in range(3):
        tune.report({"loss": 1 / (step + 1), "nested": {"a": step}, "timesteps_this_iter": 10})


def saves(config):
    with tempfile.TemporaryDirectory() as directory:
        tune.report({"loss": 1}, checkpoint=tune.Checkpoint.from_directory(directory))


def yields(config):
    yield {"loss": 2}
    yield {"loss": 1}


def ends_itself(config):
    for step in range(9):
        tune.report({"loss": 1, "done": step == 1})


class Steps(tune.Trainable):
    def step(self):
        return {"loss": self.iteration, "episodes_this_iter": 2, "done": self.iteration == 2}


def describe(trainable):
    run_config = tune.RunConfig(
        storage_path=os.path.abspath("runs"),
        checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
        verbose=0,
    )
    (result,) = tune.Tuner(trainable, param_space={"x": 1}, run_config=run_config).fit()
    frame = result.metrics_dataframe
    return {
        "keys": sorted(result.metrics),
        "last": {key: result.metrics.get(key) for key in (*COUNTED, "checkpoint_dir_name")},
        "columns": sorted(frame.columns),
        "iterations": frame["training_iteration"].tolist(),
    }


answer = [describe(each) for each in (reports, saves, yields, ends_itself, lambda _: 4.5, Steps)]
