"""One measurement of one system, in a process of its own. search.py runs this.

The same code drives Waypost and Ray Tune. The last line of output is the result, as JSON.
"""

import json
import os
import time
from collections.abc import Callable
from typing import Any

from tuners import SLOTS, fit, options, storage, system, tune, workload

EPOCHS = 20


def one_trial() -> dict[str, float]:
    linger = options.get("linger", 0)

    def train(config: dict[str, Any]) -> dict[str, float]:
        time.sleep(linger)
        return {"score": 1}

    assert fit(train, {})[0].metrics["score"] == 1
    return {"finished_at": time.time()}


def empty_trials() -> dict[str, float]:
    loaded = [__import__("torch")] if options.get("torch") else []

    def train(config: dict[str, Any]) -> dict[str, float]:
        return {"score": config["x"] + len(loaded), "at": time.time()}

    results = fit(train, {"x": tune.uniform(0, 1)}, num_samples=options["trials"])
    times = [result.metrics["at"] for result in results]
    return {"rate": (len(times) - 1) / (max(times) - min(times))}


def optuna_trials() -> dict[str, float]:
    import optuna
    from optuna.storages.journal import JournalFileBackend, JournalStorage

    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(
        storage=JournalStorage(JournalFileBackend(os.path.join(storage, "journal"))),
        sampler=optuna.samplers.RandomSampler(),
    )
    began = time.perf_counter()
    study.optimize(lambda t: t.suggest_float("x", 0, 1), options["trials"], n_jobs=options["jobs"])
    return {"rate": options["trials"] / (time.perf_counter() - began)}


def reports() -> dict[str, float]:
    count = options["reports"]

    def train(config: dict[str, Any]) -> None:
        began = time.perf_counter()
        for i in range(count):
            tune.report({"score": i, "elapsed": time.perf_counter() - began})

    last = fit(train, {})[0].metrics
    return {"rate": last["score"] / last["elapsed"]}


def class_reports() -> dict[str, float]:
    class Counter(tune.Trainable):  # type: ignore[misc]
        def setup(self, config: dict[str, Any]) -> None:
            self.began = time.perf_counter()

        def step(self) -> dict[str, float]:
            return {"score": self.iteration, "elapsed": time.perf_counter() - self.began}

    last = fit(Counter, {}, stop={"training_iteration": options["reports"]})[0].metrics
    return {"rate": last["score"] / last["elapsed"]}


def asha_on_digits() -> dict[str, float]:
    import torch
    from sklearn.datasets import load_digits

    images, labels = load_digits(return_X_y=True)
    x, y = torch.tensor(images / 16, dtype=torch.float32), torch.tensor(labels)
    saves = system == "waypost"

    def train(config: dict[str, Any]) -> None:
        started_at, training = time.time(), 0.0
        torch.default_generator.manual_seed(0)
        layers = [torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10)]
        model = torch.nn.Sequential(*layers)
        optimizer = torch.optim.Adam(model.parameters(), lr=config["lr"])
        if saves:
            tune.track(model=model, optimizer=optimizer)
        for _ in tune.steps(EPOCHS) if saves else range(EPOCHS):
            # Processor time, so that waiting for a core never counts as training.
            began = time.thread_time()
            for batch in torch.randperm(1400).split(32):
                optimizer.zero_grad()
                torch.nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
                optimizer.step()
            accuracy = float((model(x[1400:]).argmax(dim=1) == y[1400:]).float().mean())
            training += time.thread_time() - began
            tune.report(
                {"accuracy": accuracy, "training": training, "span": (started_at, time.time())}
            )

    # The same 32 learning rates for every system, log-uniform from 1e-4 to 1e-1.
    draws = torch.rand(32, generator=torch.Generator().manual_seed(0))
    began = time.time()
    results = fit(
        train,
        {"lr": tune.grid_search((10 ** (-4 + 3 * draws)).tolist())},
        metric="accuracy",
        mode="max",
        scheduler=tune.schedulers.ASHAScheduler(max_t=EPOCHS),
    )
    ended = time.time()
    training = sum(result.metrics["training"] for result in results)
    starts, ends = zip(*(result.metrics["span"] for result in results), strict=True)
    capacity = SLOTS * (ended - min(starts))
    return {
        "seconds": ended - began,
        "training": training,
        "busy": training / capacity,
        # Slots that stand empty at the end, when no trial is left to start.
        "drained": sum(ended - end for end in sorted(ends)[-SLOTS:]) / capacity,
    }


WORKLOADS: dict[str, Callable[[], dict[str, float]]] = {
    each.__name__: each
    for each in (one_trial, empty_trials, optuna_trials, reports, class_reports, asha_on_digits)
}

print(json.dumps(WORKLOADS[workload]()), flush=True)
