import csv
import json
import os
from pathlib import Path

import numpy as np
from ray import tune


def train(config, data):
    context = tune.get_context()
    for step in range(2):
        tune.report(
            {
                "total": int(data.sum()) + step,
                "name": context.get_trial_name(),
                "bundles": context.get_trial_resources().bundles,
                "deep": {"value": 0.5},
            }
        )


class Steps(tune.Trainable):
    def setup(self, config, data):
        self.total = int(data.sum())

    def step(self):
        bundles = self.trial_resources.bundles
        return {"total": self.total, "name": self.trial_name, "bundles": bundles, "done": True}


def describe(trainable, resources):
    (result,) = tune.Tuner(
        tune.with_resources(tune.with_parameters(trainable, data=np.arange(10**5)), resources),
        param_space={"cpus": 2, "model": {"depth": tune.choice([3])}},
        tune_config=tune.TuneConfig(
            trial_name_creator=lambda trial: f"deep {trial.config['model']['depth']}",
            trial_dirname_creator=lambda trial: f"for_{trial.config['cpus']}",
        ),
        run_config=tune.RunConfig(
            storage_path=os.path.abspath("runs"),
            checkpoint_config=tune.CheckpointConfig(checkpoint_at_end=False),
            verbose=0,
        ),
    ).fit()
    directory = Path(result.path)
    lines = [json.loads(line) for line in (directory / "result.json").read_text().splitlines()]
    rows = list(csv.DictReader((directory / "progress.csv").read_text().splitlines()))
    return {
        "metrics": [result.metrics[key] for key in ("total", "name", "bundles")],
        "directory": directory.name,
        "params.json": json.loads((directory / "params.json").read_text()),
        "result.json": [[sorted(line), line["total"], line["done"]] for line in lines],
        "progress.csv": [[sorted(row), row["total"], row["done"]] for row in rows],
    }


answer = [
    describe(train, tune.PlacementGroupFactory([{"CPU": 1}, {"CPU": 0.5}])),
    describe(train, lambda config: {"cpu": config["cpus"]}),
    describe(Steps, {"cpu": 0.5}),
]
