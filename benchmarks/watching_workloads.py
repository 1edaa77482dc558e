"""Builds the large experiment that watching.py reads: watching_workloads.py STORAGE NAME."""

import math
import random
import sys
from typing import Any

from waypost import tune

TRIALS = 10_000
RESULTS_EACH = 100


def train(config: dict[str, Any]) -> None:
    floor = abs(math.log10(config["lr"]) + 2.5) / 5 + config["dropout"] / 4
    for step in range(RESULTS_EACH):
        loss = floor + math.exp(-step / (4 * config["layers"])) + random.gauss(0, 0.01)
        tune.report({"loss": loss, "accuracy": math.exp(-loss)})


if __name__ == "__main__":
    tune.Tuner(
        train,
        param_space={
            "lr": tune.loguniform(1e-5, 1e-1),
            "dropout": tune.uniform(0, 0.5),
            "layers": tune.randint(1, 9),
            "optimizer": tune.choice(["adam", "sgd", "lion"]),
        },
        tune_config=tune.TuneConfig(
            metric="loss", mode="min", num_samples=TRIALS, reuse_actors=True
        ),
        run_config=tune.RunConfig(storage_path=sys.argv[1], name=sys.argv[2], verbose=0),
    ).fit()
