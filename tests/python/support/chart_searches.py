"""Small searches of each shape that the charts must suit."""

import math
import random

from waypost import tune

# Each part means something to Plotly, to HTML or to a chart's template.
MARKUP = '<b>b</b><br><a href="x">&amp; %{x} $a$ ${y}'
LONG_NAME = "adamw_with_decoupled_decay"


def run(storage, name, train, space, **settings):
    return tune.Tuner(
        train,
        param_space=space,
        tune_config=tune.TuneConfig(**{"seed": 0, "reuse_actors": True, **settings}),
        run_config=tune.RunConfig(name, storage, verbose=0),
    ).fit()


def tabular(storage, name="tabular", seed=0):
    def train(config):
        loss = (math.log10(config["lr"]) + 3) ** 2 + (config["optimizer"] == "sgd") + 0.1
        return {"loss": loss + config["rows"] / 1e8, "size": config["depth"] or 0}

    space = {
        "lr": tune.loguniform(1e-5, 1e-1),
        "rows": tune.uniform(1e6, 2.6e7),
        "optimizer": tune.choice(["sgd", LONG_NAME]),
        "depth": tune.choice([10, 2, None, -1]),
    }
    return run(storage, name, train, space, metric="loss", mode="min", num_samples=60, seed=seed)


def conditional(storage):
    def train(config):
        model = config["model"]
        is_svm = model["kind"] == "svm"
        return {"score": 0.9 - abs(math.log10(model["c"])) / 10 if is_svm else model["trees"] / 600}

    svm = {"kind": "svm", "c": tune.loguniform(1e-3, 1e3)}
    forest = {"kind": "forest", "trees": tune.randint(10, 500)}
    space = {"model": tune.choice([svm, forest])}
    return run(storage, "conditional", train, space, metric="score", mode="max", num_samples=40)


def two_objectives(storage):
    def train(config):
        accuracy = 1 - 1 / math.sqrt(config["width"]) - config["dropout"] / 4
        size = config["width"] * (1.5 - config["dropout"] / 2)
        return {"accuracy": accuracy, "size": size, "latency": config["width"] / 100}

    space = {"width": tune.lograndint(8, 512), "dropout": tune.uniform(0, 0.5)}
    goal = {"metric": ["accuracy", "size"], "mode": ["max", "min"]}
    return run(
        storage, "two", train, space, **goal, constraints={"latency": (None, 2)}, num_samples=50
    )


def diverged(storage):
    """Trial 0 grows to 1e12, trial 1 ends in NaN, and a scheduler stops some of the others."""

    def train(config):
        rate, noise = config["rate"], random.Random(config["rate"])
        for step in range(1, 13):
            loss = 0.2 + math.exp(-step * rate / 40) + noise.gauss(0, 0.02)
            if rate == 30 and step > 8:
                loss = 1000.0 ** (step - 8)
            if rate == 29 and step == 12:
                loss = math.nan
            tune.report({"loss": loss, "accuracy": 1 / (1 + loss), "constant": 1e-4})

    space = {"rate": tune.grid_search([30, 29, 31, 5, 33, 2, 35, 9, 1, 40, 14, 3])}
    scheduler = tune.schedulers.ASHAScheduler(max_t=12, grace_period=4, reduction_factor=4)
    goal = {"metric": "loss", "mode": "min"}
    return run(
        storage, "diverged", train, space, **goal, scheduler=scheduler, max_concurrent_trials=1
    )


def marked_up(storage):
    def train(config):
        for step in (1, 2):
            tune.report({MARKUP: config["n"] / step + len(config["p" + MARKUP]), "m": -config["n"]})

    space = {"p" + MARKUP: tune.choice([MARKUP, "\udcff"]), "n": tune.uniform(0, 1)}
    goal = {"metric": [MARKUP, "m"], "mode": ["min", "min"]}
    names = {"trial_name_creator": lambda trial: MARKUP}
    return run(storage, "<i>marked & up?", train, space, **goal, **names, num_samples=30)


def large(storage):
    def train(config):
        for step in (1, 2):
            tune.report({"loss": config["x"] + config["y"] / step})

    space = {"x": tune.uniform(0, 1), "y": tune.uniform(0, 1)}
    return run(storage, "large", train, space, metric="loss", mode="min", num_samples=10_000)
