"""The values that release 0.1 stored in data/, and the code of its searches."""

import collections
import fractions
import math
import random
import urllib.parse

import numpy as np

from waypost import Checkpoint, tune
from waypost.tune import schedulers, search

DTYPES = ["bool", "uint8", "uint16", "uint32", "uint64", "int8", "int16", "int32", "int64"]
DTYPES += ["float16", "float32", "float64", "complex64"]
SMALL_FLOATS = ["bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e8m0fnu"]
SMALL_FLOATS += ["float8_e4m3fnuz", "float8_e5m2fnuz"]
PACKED_FLOATS = ["float6_e2m3fn", "float6_e3m2fn", "float4_e2m1fn"]
METADATA = {"note": "naïve", "epochs": [1, 2]}
PREPROCESSOR = fractions.Fraction(2, 3)
FROZEN = np.zeros(1 << 14, "float32")  # Just large enough to be hard-linked.


def plain_values():
    ordered = collections.OrderedDict(b=1, a=2)
    ordered.version = 3
    tied = np.arange(6.0).reshape(2, 3)
    return {
        "scalars": [None, True, -(2**63), 0.1, -0.0, 1.0, 5e-324, 'é"\n\0😀'],
        "floats": [math.nan, math.inf, -math.inf],
        "large": [2**64, -(2**100)],
        "tuple": (1, (), [2]),
        "bytes": [b"\0\xff", bytes(range(256)) * 10],
        "text": "\udcff",
        "keys": {1: "int", (2, 3): "tuple", None: "none"},
        "like a tag": {"$float": "nan"},
        "ordered": ordered,
        "named": urllib.parse.DefragResult("page", "part"),
        "pickled": fractions.Fraction(1, 3),
        "arrays": {name: np.array([[0, 1], [2, 3]]).astype(name) for name in DTYPES},
        "shapes": [np.zeros((0, 2)), np.array(1.5), tied.T],
        "scalar": np.float32(1.5),
        "tied": [tied, tied],
        "a.b": np.arange(1),
        "a": {"b": np.arange(2)},
    }


def torch_values():
    import torch

    numbers = torch.tensor([[0.5, 1], [2, 4]])
    return {
        "tensors": {name: numbers.to(getattr(torch, name)) for name in DTYPES + SMALL_FLOATS},
        "packed": torch.tensor([0x21, 0x43], dtype=torch.uint8).view(torch.float4_e2m1fn_x2),
        "parameter": torch.nn.Parameter(numbers + 1),
        "frozen": torch.nn.Parameter(numbers + 2, requires_grad=False),
        "leaf": (numbers + 3).requires_grad_(),
    }


def jax_values():
    import jax
    import ml_dtypes

    numbers = np.array([[0.5, 1], [2, 4]])
    return {
        "array": jax.numpy.arange(3.0),
        "weak": jax.numpy.asarray(2.5),
        "key": jax.random.key(7, impl="threefry2x32"),
        "small": {n: numbers.astype(getattr(ml_dtypes, n)) for n in SMALL_FLOATS + PACKED_FLOATS},
    }


def train(config, meddle=None):
    state = {"loss": 1.0}
    tune.track(state=state)
    for step in tune.steps(4):
        state["loss"] *= 1 - config["rate"]
        # The second is no new best, so only a pause saves there.
        tune.report({"loss": state["loss"] + (step == 1), "draw": random.random()})
        if meddle:
            meddle(step)


def train_untracked(config, meddle=None):
    saved = tune.get_checkpoint()
    state = saved.to_dict() if saved else {"step": 0, "loss": 1.0}
    for step in range(state["step"], 4):
        state = {"step": step + 1, "loss": state["loss"] * (1 - config["rate"])}
        if meddle:
            meddle(step)
        tune.report({"loss": state["loss"]}, checkpoint=Checkpoint.from_dict(state))


_BY_ITERATION = {"time_attr": "training_iteration"}
_POPULATION = {**_BY_ITERATION, "perturbation_interval": 1, "synch": True}

# What each search in data/killed has of its own.
POLICIES = {
    "promotion_tpe": lambda: {
        "scheduler": schedulers.ASHAScheduler(max_t=4, reduction_factor=2, promote=True),
        "search_alg": search.TPESearch(n_startup_trials=2),
    },
    "hyperband_sobol": lambda: {
        "scheduler": schedulers.HyperBandScheduler(max_t=4, reduction_factor=2),
        "search_alg": search.SobolSearch(points_to_evaluate=[{"rate": 0.25}]),
    },
    "elastic_median": lambda: {
        "scheduler": schedulers.ElasticScheduler(
            schedulers.MedianStoppingRule(**_BY_ITERATION, grace_period=2, min_samples_required=1)
        ),
        "search_alg": search.BasicVariantGenerator(random_state=5),
    },
    "pbt": lambda: {
        "scheduler": schedulers.PopulationBasedTraining(
            **_POPULATION, hyperparam_mutations={"rate": [0.125, 0.25, 0.5]}
        )
    },
    "pb2": lambda: {
        "scheduler": schedulers.PB2(**_POPULATION, hyperparam_bounds={"rate": [0.1, 0.5]})
    },
}


def half_done_search(path, meddle=None):
    space = {
        "rate": tune.quniform(1 / 64, 0.5, 1 / 64),
        "depth": tune.randint(1, 100),
        "decay": tune.loguniform(1e-5, 1e-1),
        "net": {"act": tune.choice(["relu", "gelu", "tanh"]), "shift": tune.randn()},
    }
    scheduler = schedulers.ASHAScheduler(max_t=4, grace_period=3, reduction_factor=2)
    trainable = tune.with_parameters(train, meddle=meddle)
    return _tuner(path, trainable, space, num_samples=6, scheduler=scheduler)


def killed_search(path, meddle=None):
    trainable = tune.with_parameters(train_untracked, meddle=meddle)
    if path.name == "elastic_median":
        trainable = tune.with_workers(trainable, (1, 2))
    space = {"rate": tune.uniform(0.1, 0.5)}
    return _tuner(path, trainable, space, num_samples=3, **POLICIES[path.name]())


def _tuner(path, trainable, space, **options):
    return tune.Tuner(
        trainable,
        param_space=space,
        tune_config=tune.TuneConfig(
            metric="loss", mode="min", seed=7, max_concurrent_trials=1, **options
        ),
        run_config=tune.RunConfig(
            name=path.name,
            storage_path=path.parent,
            checkpoint_config=tune.CheckpointConfig(num_to_keep=1),
            verbose=0,
            resume=True,
        ),
    )


ENDED_SPACE = {
    "rate": tune.grid_search([0.5, 0.25]),
    "kind": fractions.Fraction,
    "shape": (2, b"\xff"),
    "weights": tune.sample_from(lambda config: np.arange(2) * config["rate"]),
}


class Counter(tune.Trainable):
    def setup(self, config):
        self.total = 0.0

    def step(self):
        self.total += self.config["rate"]
        return {"total": self.total, "nested": {"limit": math.inf}, "done": self.iteration == 2}

    def save_checkpoint(self, checkpoint_dir):
        return {"total": self.total}

    def load_checkpoint(self, checkpoint):
        self.total = checkpoint["total"]


class PausesOnce(schedulers.FIFOScheduler):
    def on_trial_result(self, tune_controller, trial, result):
        return self.PAUSE if result["training_iteration"] == 1 else self.CONTINUE

    def choose_trial_to_run(self, tune_controller):
        return super().choose_trial_to_run(tune_controller)


class CountsResults(tune.Callback):
    count = 0

    def on_trial_result(self, **info):
        self.count += 1

    def get_state(self):
        return {"count": self.count}

    def set_state(self, state):
        self.count = state["count"]


def ended_search(path, callback):
    return tune.Tuner(
        Counter,
        param_space=ENDED_SPACE,
        tune_config=tune.TuneConfig(
            metric="total",
            mode="max",
            seed=1,
            max_concurrent_trials=1,
            scheduler=PausesOnce(),
            trial_name_creator=_name_of,
            trial_dirname_creator=_name_of,
        ),
        run_config=tune.RunConfig(
            name=path.name, storage_path=path.parent, callbacks=[callback], verbose=0, resume=True
        ),
    )


def _name_of(trial):
    return f"rate_{trial.config['rate']}"


def summary(experiment):
    """Each trial, with its history and what its newest checkpoint holds."""
    return [
        {
            "trial_id": trial.trial_id,
            "status": trial.status,
            "config": trial.config,
            "lineage": [[each["trial_id"], each["iteration"]] for each in trial.lineage],
            "history": result.metrics_dataframe.filter(
                ["training_iteration", "loss", "draw"]
            ).values.tolist(),
            "checkpoint": result.checkpoint and result.checkpoint.to_dict(),
        }
        for trial, result in zip(experiment.trials, experiment.results(), strict=True)
    ]
