"""One measurement of one system, in a process of its own. elastic.py runs this.

The last line of output is the result, as JSON.
"""

import itertools
import json
import os
import statistics
import tempfile
import time
from typing import Any

from tuners import fit, storage, system, tune, workload

STEPS = 7 if system == "ray" else 21
LOG = os.path.join(storage, "steps")


def build() -> tuple[Any, Any]:
    import torch

    model = torch.nn.Sequential(torch.nn.Linear(64, 128), torch.nn.ReLU(), torch.nn.Linear(128, 10))
    return model, torch.optim.Adam(model.parameters())


def train_step(model: Any, optimizer: Any, size: float, logs: bool = True) -> None:
    import torch

    optimizer.zero_grad()
    model(torch.rand(32, 64)).square().mean().backward()
    optimizer.step()
    if logs:
        with open(LOG, "a") as file:
            print(json.dumps([size, time.time()]), file=file)


def gap() -> dict[str, float]:
    """From the end of the last step at one size to the end of the first at the next."""
    with open(LOG) as file:
        steps = [json.loads(line) for line in file]
    gaps = [b[1] - a[1] for a, b in itertools.pairwise(steps) if a[0] != b[0]]
    assert len(gaps) >= STEPS // 2, steps
    return {"gap": statistics.median(gaps)}


def ranks() -> dict[str, float]:
    import torch

    import waypost

    def train(config: dict[str, Any]) -> None:
        torch.distributed.init_process_group("gloo")
        model, optimizer = build()
        model = torch.nn.parallel.DistributedDataParallel(model)
        tune.track(model=model, optimizer=optimizer)
        context = tune.get_context()
        size, leads = context.get_world_size(), context.get_world_rank() == 0
        for _ in tune.steps(STEPS):
            if leads:
                experiment = waypost.open_experiment(os.path.join(storage, "bench"))
                experiment.rescale(context.get_trial_id(), 3 - size)
            train_step(model, optimizer, size, leads)
            tune.report({})

    fit(tune.with_workers(train, (1, 2)), {})
    return gap()


def resources() -> dict[str, float]:
    import torch

    def train(config: dict[str, Any]) -> None:
        (model, optimizer), first = build(), 0
        if checkpoint := tune.get_checkpoint():
            with checkpoint.as_directory() as directory:
                state = torch.load(os.path.join(directory, "state"))
            model.load_state_dict(state["model"])
            optimizer.load_state_dict(state["optimizer"])
            first = state["step"] + 1
        cpus = tune.get_context().get_trial_resources().required_resources["CPU"]
        for step in range(first, STEPS):
            train_step(model, optimizer, cpus)
            with tempfile.TemporaryDirectory() as directory:
                state = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
                torch.save({**state, "step": step}, os.path.join(directory, "state"))
                tune.report({"cpus": cpus}, checkpoint=tune.Checkpoint.from_directory(directory))

    def alternate(controller: Any, trial: Any, result: dict[str, Any], scheduler: Any) -> Any:
        return tune.PlacementGroupFactory([{"CPU": 3 - result["cpus"]}])

    fit(train, {}, scheduler=tune.schedulers.ResourceChangingScheduler(None, alternate))
    return gap()


print(json.dumps({"ranks": ranks, "resources": resources}[workload]()), flush=True)
