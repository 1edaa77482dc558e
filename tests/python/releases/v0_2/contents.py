"""The training of which release 0.2 stored a part in data/."""

import signal

import numpy as np
import torch

from waypost import CheckpointConfig, CheckpointManager, tune

KEEP = CheckpointConfig(
    1, "error", "min", checkpoint_frequency=1, keep_last=2, keep_every=8, keep_every_s=1e12
)


def train(path, steps, *, stop_in=None):
    """Returns the weights. Its arithmetic is exact, so they are the same on any machine."""
    model = torch.nn.Linear(2, 1, bias=False)
    model.weight.data.fill_(0)
    wrapped = torch.nn.DataParallel(model)
    optimizer = torch.optim.SGD(wrapped.parameters(), lr=1, momentum=1)
    rng = np.random.default_rng(0)
    with CheckpointManager(path, KEEP) as run:
        run.track(model=wrapped, optimizer=optimizer, rng=rng)
        run.report({"baseline": 0})
        for step in run.steps(steps):
            model.weight.grad = torch.tensor(rng.integers(-3, 4, (1, 2)), dtype=torch.float32)
            optimizer.step()
            run.report({"error": abs(step - 4), "weight": model.weight[0, 0].item()})
            run.wait()
            if step == stop_in:
                signal.raise_signal(signal.SIGUSR1)
        run.report({"test": steps})
    return model.weight.tolist()


def count(config):
    tune.track(state=(state := {"count": 0}))
    for _ in tune.steps(5):
        state["count"] += 1
        tune.report(state)


def search(path):
    keep = CheckpointConfig(keep_last=1, keep_every=2)
    run_config = tune.RunConfig(name=path.name, storage_path=path.parent, checkpoint_config=keep)
    return tune.Tuner(count, run_config=run_config).fit()
