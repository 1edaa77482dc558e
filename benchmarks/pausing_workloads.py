"""One measurement of one system, in a process of its own. pausing.py runs this.

The last line of output is the result, as JSON.
"""

import itertools
import json
import os
import statistics
import tempfile
import time
from collections.abc import Iterator
from typing import Any

from tuners import SLOTS, fit, options, storage, system, tune, workload

EPOCHS = 20
ON_RAY = system == "ray"


def digits() -> tuple[Any, Any]:
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    return (images / 16).astype("float32"), labels


def pbt_search(
    samples: int, interval: int, epochs: int, rows: int, batch_size: int, synch: bool
) -> list[Any]:
    """Returns (start, processor time, end) for each epoch that was trained."""
    import torch

    x, y = (torch.tensor(each) for each in digits())
    log = os.path.join(storage, "epochs")

    def steps_on_ray(model: Any, optimizer: Any, lr: float) -> Iterator[int]:
        first = 0
        if checkpoint := tune.get_checkpoint():
            with checkpoint.as_directory() as directory:
                state = torch.load(os.path.join(directory, "state"))
            model.load_state_dict(state["model"])
            optimizer.load_state_dict(state["optimizer"])
            optimizer.param_groups[0]["lr"], first = lr, state["epoch"] + 1
        return iter(range(first, epochs))

    def report_on_ray(metrics: Any, model: Any, optimizer: Any, epoch: int) -> None:
        if (epoch + 1) % interval:
            tune.report(metrics)
            return
        with tempfile.TemporaryDirectory() as directory:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
            torch.save({**state, "epoch": epoch}, os.path.join(directory, "state"))
            tune.report(metrics, checkpoint=tune.Checkpoint.from_directory(directory))

    def train(config: dict[str, Any]) -> None:
        layers = [torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10)]
        model = torch.nn.Sequential(*layers)
        optimizer = torch.optim.Adam(model.parameters(), lr=config["lr"])
        if not ON_RAY:
            tune.track(model=model, optimizer=optimizer)
        for epoch in steps_on_ray(model, optimizer, config["lr"]) if ON_RAY else tune.steps(epochs):
            # Processor time, so that waiting for a core never counts as training.
            began, clock = time.time(), time.thread_time()
            for batch in torch.randperm(rows).split(batch_size):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
                optimizer.step()
            metrics = {
                "accuracy": float((model(x[1400:]).argmax(dim=1) == y[1400:]).float().mean())
            }
            with open(log, "a") as file:
                print(json.dumps([began, time.thread_time() - clock, time.time()]), file=file)
            if ON_RAY:
                report_on_ray(metrics, model, optimizer, epoch)
            else:
                tune.report(metrics)

    scheduler = tune.schedulers.PopulationBasedTraining(
        time_attr="training_iteration",
        perturbation_interval=interval,
        hyperparam_mutations={"lr": tune.loguniform(1e-4, 1e-1)},
        synch=synch,
    )
    stop = {"training_iteration": epochs}
    fit(train, {}, stop, metric="accuracy", mode="max", num_samples=samples, scheduler=scheduler)
    with open(log) as file:
        return [json.loads(line) for line in file]


def pbt_on_digits() -> dict[str, float]:
    __import__("torch")
    digits()
    began = time.time()
    epochs = pbt_search(
        samples=8,
        interval=2,
        epochs=EPOCHS,
        rows=1400,
        batch_size=options["batch_size"],
        synch=False,
    )
    ended = time.time()
    training = sum(seconds for _, seconds, _ in epochs)
    busy = training / SLOTS / (ended - min(start for start, _, _ in epochs))
    return {"seconds": ended - began, "training": training, "busy": busy}


def pause_to_resume() -> dict[str, float]:
    """A population of one that meets after every step, and so pauses and resumes each time."""
    epochs = pbt_search(
        samples=1, interval=1, epochs=6 if ON_RAY else 50, rows=32, batch_size=32, synch=True
    )
    return {"gap": statistics.median(b[0] - a[2] for a, b in itertools.pairwise(epochs))}


def asha_both_ways() -> dict[str, float]:
    import numpy as np

    import waypost

    x, y = digits()

    def train(config: dict[str, Any]) -> None:
        first, second = (
            np.random.randn(*shape) * config["scale"] for shape in ((64, 64), (64, 10))
        )
        tune.track(first=first, second=second)

        def forward(rows: Any) -> tuple[Any, Any]:
            hidden = np.tanh(x[rows] @ first)
            logits = hidden @ second
            odds = np.exp(logits - logits.max(axis=1, keepdims=True))
            return hidden, odds / odds.sum(axis=1, keepdims=True)

        for _ in tune.steps():
            for rows in np.random.permutation(1400).reshape(-1, 10):
                hidden, error = forward(rows)
                error[range(10), y[rows]] -= 1
                back = error @ second.T * (1 - hidden**2)
                second -= config["lr"] * (hidden.T @ error + config["decay"] * second)
                first -= config["lr"] * (x[rows].T @ back + config["decay"] * first)
            held_out = np.arange(1400, len(y))
            chances = forward(held_out)[1][range(len(held_out)), y[held_out]]
            tune.report({"loss": -np.log(chances + 1e-12).mean()})

    waypost.init(num_cpus=options["slots"])
    space = {"lr": (1e-4, 0.3), "decay": (1e-4, 1), "scale": (1e-3, 3)}
    losses = {}
    for seed, promote in itertools.product(range(options["seeds"]), (True, False)):
        scheduler = tune.schedulers.ASHAScheduler(max_t=64, promote=promote)
        results = tune.Tuner(
            train,
            param_space={name: tune.loguniform(*bounds) for name, bounds in space.items()},
            tune_config=tune.TuneConfig(
                "min", "loss", scheduler=scheduler, num_samples=-1, time_budget_s=2, seed=seed
            ),
            run_config=tune.RunConfig(f"{promote} {seed}", storage, verbose=0),
        ).fit()
        best = results.get_best_result(scope="all")
        losses[f"{promote} {seed}"] = best.best_checkpoints[-1][1]["loss"]
    return losses


workloads = {each.__name__: each for each in (pbt_on_digits, pause_to_resume, asha_both_ways)}
print(json.dumps(workloads[workload]()), flush=True)
