import os

from ray import tune
from ray.tune.stopper import (
    CombinedStopper,
    ExperimentPlateauStopper,
    MaximumIterationStopper,
    TrialPlateauStopper,
)


def train(config):
    for step in range(12):
        tune.report({"score": min(step, config["flat_from"]), "deep": {"value": step}})


class PastThree(tune.Stopper):
    def __call__(self, trial_id, result):
        return result["score"] > 3

    def stop_all(self):
        return False


def iterations(stop, flat_from=(2, 6)):
    results = tune.Tuner(
        train,
        param_space={"flat_from": tune.grid_search(list(flat_from))},
        tune_config=tune.TuneConfig(reuse_actors=True, max_concurrent_trials=1),
        run_config=tune.RunConfig(storage_path=os.path.abspath("runs"), stop=stop, verbose=0),
    ).fit()
    return sorted(
        (each.config["flat_from"], each.metrics["training_iteration"]) for each in results
    )


answer = {
    "dict": iterations({"score": 4, "training_iteration": 9}),
    "nested": iterations({"deep/value": 3}),
    "function": iterations(lambda trial_id, result: result["deep"]["value"] == 4),
    "class": iterations(PastThree()),
    "plateau": iterations(TrialPlateauStopper("score", num_results=3)),
    "combined": iterations(
        CombinedStopper(MaximumIterationStopper(7), TrialPlateauStopper("score"))
    ),
    "experiment": iterations(ExperimentPlateauStopper("score", top=3, mode="max"), [3]),
}
