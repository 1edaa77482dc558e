import os

from ray import tune
from ray.tune.schedulers import ASHAScheduler, MedianStoppingRule

HEIGHTS = [5, 3, 8, 1, 9, 4, 7, 2, 6, 10, 8, 0.5]


def train(config):
    for step in range(1, 21):
        tune.report({"score": config["height"] * step / (step + 1 + config["index"] % 4)})


def iterations(scheduler, mode):
    results = tune.Tuner(
        train,
        param_space={
            "index": tune.grid_search(list(range(len(HEIGHTS)))),
            "height": tune.sample_from(lambda config: HEIGHTS[config["index"]]),
        },
        tune_config=tune.TuneConfig(
            metric="score",
            mode=mode,
            scheduler=scheduler,
            max_concurrent_trials=1,
            reuse_actors=True,
        ),
        run_config=tune.RunConfig(storage_path=os.path.abspath("runs"), verbose=0),
    ).fit()
    ordered = sorted(results, key=lambda result: result.config["index"])
    return [result.metrics["training_iteration"] for result in ordered]


answer = {
    "asha": iterations(ASHAScheduler(max_t=16), "max"),
    "asha by halves": iterations(
        ASHAScheduler(max_t=18, grace_period=2, reduction_factor=2), "min"
    ),
    "median": iterations(MedianStoppingRule("training_iteration", grace_period=3), "max"),
}
