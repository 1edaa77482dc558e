"""The searches that release 0.2 left half done in killed/, each with what it was first to store."""

import collections
import os
import random
import signal
import time

import numpy as np

from waypost import tune
from waypost.tune import schedulers, search
from waypost.tune.search.bayesopt import BayesOptSearch
from waypost.tune.search.bohb import TuneBOHB
from waypost.tune.search.hyperopt import HyperOptSearch

STEPS, TRIALS, BUDGET = 4, 5, 40
EARLIER = [{"rate": rate, "loss": abs(rate - 0.3)} for rate in (0.1, 0.25, 0.45)]
PROGRAM = """
case $2 in *00002) [ -z "$KILL" ] || { sleep 1; kill -9 "$KILL"; sleep 60; } ;; esac
for epoch in 1 2; do echo "Loss: $epoch" >&2; done
"""


def train(config):
    state = {"steps": 0, "weights": np.zeros(2), "recent": collections.deque([np.ones(2)], 2)}
    tune.track(state=state)
    for step in tune.steps(STEPS):
        if "KILL" in os.environ and (step, tune.get_context().get_trial_id()[-1]) == (2, "2"):
            time.sleep(1)  # For the writes.
            os.kill(int(os.environ["KILL"]), signal.SIGKILL)
            time.sleep(60)
        state["steps"] += 1
        state["weights"] += config["rate"]
        state["recent"].append(state["weights"].copy())
        loss = abs(config["rate"] - 0.3) + 1 / state["steps"]
        tune.report({"loss": loss, "size": 1 - config["rate"], "steps": state["steps"]})


def train_on_ranks(config):
    rank = tune.get_context().get_world_rank()
    tune.track(generator=random.Random(rank), own=(own := {"sum": 0}))
    for _ in tune.steps(STEPS):
        own["sum"] += rank + 1
        tune.report({"loss": config["rate"], "steps": own["sum"]})
        if "KILL" in os.environ and own["sum"] == 3:
            time.sleep(1)
            os.kill(int(os.environ["KILL"]), signal.SIGKILL)
            time.sleep(60)


OPTIONS = {
    "front": lambda: {
        "metric": ["loss", "size"],
        "mode": ["min", "min"],
        "constraints": {"size": (None, 0.85)},
        "search_alg": search.AutoSearch(max_t=STEPS),
        "num_samples": -1,
        "iteration_budget": BUDGET,
    },
    "warm_start": lambda: {"search_alg": search.GPSearch(warm_start=EARLIER)},
    "clones": lambda: {
        "num_samples": 3,
        "scheduler": schedulers.PopulationBasedTraining(
            "training_iteration",
            perturbation_interval=1,
            hyperparam_mutations={"rate": [0.1, 0.3, 0.5]},
            synch=True,
        ),
    },
    "hyperopt": lambda: {"search_alg": HyperOptSearch(n_initial_points=2)},
    "bayesopt": lambda: {"search_alg": BayesOptSearch(random_search_steps=4)},
    "bohb": lambda: {
        "search_alg": TuneBOHB(),
        "scheduler": schedulers.HyperBandForBOHB(max_t=STEPS, reduction_factor=1.5),
    },
    "program": dict,
    "ranks": lambda: {"num_samples": 1},
    "bucket": dict,  # A copy of one, whose journal ends in pieces.
}


def tuner(path, **storage):
    trainable, keep = train, tune.CheckpointConfig(num_to_keep=1, checkpoint_frequency=1)
    if path.name == "ranks":
        trainable = tune.with_workers(train_on_ranks, 2)
    elif path.name == "program":
        keep = None
        arguments = ["sh", "-c", PROGRAM, "sh", "{--rate}", "{trial_id}"]
        trainable = tune.command(arguments, cwd="/", metrics_pattern=r"Loss: (?P<loss>\S+)")
    options = {"metric": "loss", "mode": "min", "num_samples": TRIALS, **OPTIONS[path.name]()}
    return tune.Tuner(
        trainable,
        param_space={"rate": tune.uniform(0.1, 0.5)},
        tune_config=tune.TuneConfig(seed=7, max_concurrent_trials=1, **options),
        run_config=tune.RunConfig(
            name=path.name,
            storage_path=str(path.parent),
            checkpoint_config=keep,
            verbose=0,
            resume=True,
            **storage,
        ),
    )


def summary(experiment):
    return [
        {
            "trial_id": trial.trial_id,
            "status": trial.status,
            "config": trial.config,
            "lineage": [[each["trial_id"], each["iteration"]] for each in trial.lineage],
            "history": result.metrics_dataframe.filter(["loss", "size", "steps"]).values.tolist(),
            "stop_reason": result.stop_reason and str(result.stop_reason),
            "has_checkpoint": result.checkpoint is not None,
        }
        for trial, result in zip(experiment.trials, experiment.results(), strict=True)
    ]
