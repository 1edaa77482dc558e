"""Tunes a small NumPy network on scikit-learn's handwritten digits, with AutoSearch.

Kill it at any moment and run it again: it continues.
"""

import sys
from typing import Any

import numpy as np
from numpy.typing import NDArray
from sklearn.datasets import load_digits

from waypost import tune

EPOCHS = 60
Array = NDArray[Any]

images, labels = load_digits(return_X_y=True)
shuffled = np.random.default_rng(0).permutation(len(labels))
train_x, valid_x = np.split(images[shuffled] / 16, [1400])
train_y, valid_y = np.split(labels[shuffled], [1400])


def forward(weights: dict[str, Array], x: Array) -> tuple[Array, Array]:
    hidden = np.maximum(x @ weights["hidden"], 0)
    return hidden, hidden @ weights["output"]


def accuracy(weights: dict[str, Array]) -> float:
    return float(np.mean(forward(weights, valid_x)[1].argmax(axis=1) == valid_y))


def gradients(weights: dict[str, Array], x: Array, y: Array) -> dict[str, Array]:
    hidden, logits = forward(weights, x)
    error = np.exp(logits - logits.max(axis=1, keepdims=True))
    error /= error.sum(axis=1, keepdims=True)
    error[np.arange(len(y)), y] -= 1
    error /= len(y)
    return {
        "hidden": x.T @ (error @ weights["output"].T * (hidden > 0)),
        "output": hidden.T @ error,
    }


def train(config: dict[str, Any]) -> None:
    weights = {
        "hidden": np.random.normal(0, 0.15, (64, config["width"])),
        "output": np.random.normal(0, 0.1, (config["width"], 10)),
    }
    velocity = {name: np.zeros_like(value) for name, value in weights.items()}
    tune.track(weights=weights, velocity=velocity)  # Restored here if the trial is resuming.
    for _ in tune.steps(EPOCHS):  # Continues where the checkpoint left off.
        for batch in np.array_split(np.random.permutation(len(train_y)), 100):
            for name, gradient in gradients(weights, train_x[batch], train_y[batch]).items():
                velocity[name] = config["momentum"] * velocity[name] + gradient
                weights[name] -= config["lr"] * velocity[name]
        tune.report({"accuracy": accuracy(weights)})


results = tune.Tuner(
    train,
    param_space={
        "lr": tune.loguniform(1e-3, 0.3),
        "momentum": tune.uniform(0.5, 0.95),
        "width": tune.choice([32, 128, 512]),
    },
    tune_config=tune.TuneConfig(
        metric="accuracy",
        mode="max",
        search_alg=tune.search.AutoSearch(max_t=EPOCHS),
        iteration_budget=12 * EPOCHS,
        seed=0,
    ),
    run_config=tune.RunConfig(
        name="digits", storage_path=sys.argv[1] if len(sys.argv) > 1 else "runs", resume=True
    ),
).fit()

best = results.get_best_result()
assert best.checkpoint is not None
print(f"Reloaded {best.checkpoint.path}")
print(f"Its accuracy is {accuracy(best.checkpoint.to_dict()['weights']):.4f}")
