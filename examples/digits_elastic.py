"""Tunes a data-parallel network on scikit-learn's handwritten digits.

Each trial starts on one CPU. As ASHA stops the weak ones, the others may grow into their CPUs.
"""

import sys
from typing import Any

import torch
from sklearn.datasets import load_digits
from torch import nn

from waypost import elastic, tune

EPOCHS = 20

images, labels = load_digits(return_X_y=True)
shuffled = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
train_x, valid_x = torch.tensor(images / 16, dtype=torch.float32)[shuffled].tensor_split([1400])
train_y, valid_y = torch.tensor(labels)[shuffled].tensor_split([1400])


def build_network() -> nn.Module:
    return nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))


@torch.no_grad()
def accuracy(network: nn.Module) -> float:
    return float((network(valid_x).argmax(dim=1) == valid_y).float().mean())


def train(config: dict[str, Any]) -> None:
    torch.distributed.init_process_group("gloo")
    network = build_network()
    model = nn.parallel.DistributedDataParallel(network)
    optimizer = torch.optim.Adam(model.parameters(), lr=config["lr"])
    # 48 samples in a step, however many ranks share them.
    loader = elastic.DataLoader(torch.utils.data.TensorDataset(train_x, train_y), 48, shuffle=True)
    tune.track(network=network, optimizer=optimizer, loader=loader)
    for _ in tune.steps(EPOCHS):
        for x, y in loader:  # A rescale may come between any two batches.
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(x), y).backward()
            optimizer.step()
        tune.report({"accuracy": accuracy(network), "ranks": torch.distributed.get_world_size()})


results = tune.Tuner(
    tune.with_workers(train, (1, 4)),
    param_space={"lr": tune.loguniform(1e-4, 1e-1)},
    tune_config=tune.TuneConfig(
        metric="accuracy",
        mode="max",
        num_samples=12,
        seed=0,
        scheduler=tune.schedulers.ElasticScheduler(tune.schedulers.ASHAScheduler(max_t=EPOCHS)),
    ),
    run_config=tune.RunConfig(
        name="digits-elastic", storage_path=sys.argv[1] if sys.argv[1:] else "runs", resume=True
    ),
).fit()

best = results.get_best_result()
assert best.checkpoint is not None
winner = best.checkpoint.load_into({"network": build_network()})["network"]
print(f"Reloaded {best.checkpoint.path}")
print(f"Its accuracy is {accuracy(winner):.4f}")
