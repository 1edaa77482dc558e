import os
import tempfile
from pathlib import Path

from ray import tune
from ray.tune.schedulers import ResourceChangingScheduler


def train(config):
    first = 0
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as directory:
            first = int(Path(directory, "step").read_text()) + 1
    for step in range(first, 4):
        cpus = tune.get_context().get_trial_resources().head_cpus
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, "step").write_text(str(step))
            tune.report({"cpus": cpus}, checkpoint=tune.Checkpoint.from_directory(directory))


def doubles_once(tune_controller, trial, result, scheduler):
    if result["training_iteration"] != 2:
        return None
    return tune.PlacementGroupFactory([{"CPU": tune_controller._resource_updater.get_num_cpus()}])


def cpus(scheduler):
    (result,) = tune.Tuner(
        train,
        tune_config=tune.TuneConfig(scheduler=scheduler),
        run_config=tune.RunConfig(storage_path=os.path.abspath("runs"), verbose=0),
    ).fit()
    return result.metrics_dataframe[["training_iteration", "cpus"]].values.tolist()


answer = [cpus(ResourceChangingScheduler(None, doubles_once)), cpus(ResourceChangingScheduler())]
