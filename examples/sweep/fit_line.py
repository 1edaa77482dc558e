"""Fits y = 3x - 1 by gradient descent. sweep.yaml searches for its step size and momentum."""

from typing import Any

import numpy as np

from waypost import tune


def train(config: dict[str, Any]) -> None:
    x = np.linspace(-2, 2, 100)
    inputs, targets = np.stack([x, np.ones_like(x)], axis=1), 3 * x - 1
    model, optimizer = {"weights": np.zeros(2)}, {"velocity": np.zeros(2)}
    tune.track(model=model, optimizer=optimizer)
    for _ in tune.steps(27):
        gradient = 2 * inputs.T @ (inputs @ model["weights"] - targets) / len(x)
        optimizer["velocity"] = config["momentum"] * optimizer["velocity"] - config["lr"] * gradient
        model["weights"] = model["weights"] + optimizer["velocity"]
        tune.report({"loss": np.mean((inputs @ model["weights"] - targets) ** 2)})
