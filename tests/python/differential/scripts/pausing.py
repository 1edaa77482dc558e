import os

from ray import tune
from ray.tune.schedulers import HyperBandScheduler, PopulationBasedTraining


class Climber(tune.Trainable):
    def setup(self, config):
        self.height = 0

    def step(self):
        self.height += self.config["rate"]
        return {"height": self.height}

    def save_checkpoint(self, directory):
        return {"height": self.height}

    def load_checkpoint(self, state):
        self.height = state["height"]

    def reset_config(self, config):
        self.height = 0
        return True


def search(scheduler, rates, stop=None):
    results = tune.Tuner(
        Climber,
        param_space={"rate": tune.grid_search(rates)},
        tune_config=tune.TuneConfig(
            metric="height", mode="max", scheduler=scheduler, reuse_actors=True
        ),
        run_config=tune.RunConfig(storage_path=os.path.abspath("runs"), stop=stop, verbose=0),
    ).fit()
    return [
        (each.config["rate"], each.metrics["training_iteration"], each.metrics["height"])
        for each in sorted(results, key=lambda result: result.metrics["trial_id"])
    ]


population = PopulationBasedTraining(
    time_attr="training_iteration",
    perturbation_interval=2,
    synch=True,
    quantile_fraction=0.5,
    custom_explore_fn=lambda config: {**config, "rate": config["rate"] + 1},
)
answer = {
    "hyperband": search(HyperBandScheduler(max_t=9), [3, 1, 2, 7, 4, 8, 5, 6]),
    "pbt": search(population, [1, 10], stop={"training_iteration": 7}),
}
