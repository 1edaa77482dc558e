"""Tunes a torch network on scikit-learn's handwritten digits, with ASHA.

Kill it at any moment and run it again: it continues.
"""

import sys
from typing import Any

import torch
from sklearn.datasets import load_digits
from torch import nn

from waypost import tune

EPOCHS = 20

images, labels = load_digits(return_X_y=True)
shuffled = torch.randperm(len(labels), generator=torch.Generator().manual_seed(0))
train_x, valid_x = torch.tensor(images / 16, dtype=torch.float32)[shuffled].tensor_split([1400])
train_y, valid_y = torch.tensor(labels)[shuffled].tensor_split([1400])


def build_model(width: int) -> nn.Module:
    return nn.Sequential(nn.Linear(64, width), nn.ReLU(), nn.Dropout(0.1), nn.Linear(width, 10))


@torch.no_grad()
def accuracy(model: nn.Module) -> float:
    model.eval()
    return float((model(valid_x).argmax(dim=1) == valid_y).float().mean())


def train(config: dict[str, Any]) -> None:
    model = build_model(config["width"])
    optimizer = torch.optim.Adam(model.parameters(), lr=config["lr"])
    tune.track(model=model, optimizer=optimizer)  # Restored here if the trial is resuming.
    for _ in tune.steps(EPOCHS):  # Continues where the checkpoint left off.
        model.train()
        for batch in torch.randperm(len(train_y)).split(32):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(train_x[batch]), train_y[batch]).backward()
            optimizer.step()
        tune.report({"accuracy": accuracy(model)})


results = tune.Tuner(
    train,
    param_space={"lr": tune.loguniform(1e-4, 1e-1), "width": tune.choice([32, 64, 128])},
    tune_config=tune.TuneConfig(
        metric="accuracy",
        mode="max",
        num_samples=32,
        seed=0,
        scheduler=tune.schedulers.ASHAScheduler(max_t=EPOCHS),
    ),
    run_config=tune.RunConfig(
        name="digits-torch", storage_path=sys.argv[1] if len(sys.argv) > 1 else "runs", resume=True
    ),
).fit()

best = results.get_best_result()
assert best.checkpoint is not None
winner = build_model(best.config["width"])
winner.load_state_dict(best.checkpoint.to_dict()["model"])
print(f"Reloaded {best.checkpoint.path}")
print(f"Its accuracy is {accuracy(winner):.4f}")
