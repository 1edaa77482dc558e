"""Makes tables of learning curves by training small models, once for each point of a grid.

A table is made when it is first needed, which takes one to three minutes, and is kept in build/.
"""

import functools
import itertools
import json
import math
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from sklearn import datasets, ensemble, metrics
from torch import nn

from harness import SCRATCH

EPOCHS = 24
Config = dict[str, Any]
Data = tuple[Any, Any]  # Inputs and labels. The first two thirds are for training.


@dataclass(frozen=True)
class Table:
    grid: dict[str, list[Any]]
    train: Callable[[Config], list[float]]


def shuffled(inputs: Any, labels: Any, rows: int) -> Data:
    order = np.random.default_rng(0).permutation(len(labels))[:rows]
    return inputs[order], labels[order]


@functools.cache
def digits() -> Data:
    inputs, labels = datasets.load_digits(return_X_y=True)
    return shuffled(inputs / 16, labels, 720)


@functools.cache
def mislabelled_digits() -> Data:
    """A quarter of the training labels are wrong, so a model that trains well overfits."""
    inputs, labels = digits()
    random = np.random.default_rng(1)
    is_wrong = (random.random(len(labels)) < 0.25) & (np.arange(len(labels)) < 480)
    return inputs, np.where(is_wrong, random.integers(10, size=len(labels)), labels)


@functools.cache
def clusters() -> Data:
    made: Data = datasets.make_classification(
        720, 20, n_informative=8, n_classes=4, n_clusters_per_class=3, random_state=0
    )
    return made


@functools.cache
def tumours() -> Data:
    features, labels = datasets.load_breast_cancer(return_X_y=True)
    return shuffled(features, labels, 569)


@functools.cache
def sequences(rule: str) -> Data:
    """The label is the token that the first one points at, or else the most frequent token."""
    tokens = np.random.default_rng(0).integers(5, size=(576, 6))
    if rule == "pointer":
        return tokens, tokens[np.arange(len(tokens)), 1 + tokens[:, 0]]
    return tokens, np.array([np.bincount(row).argmax() for row in tokens])


def mlp(config: Config, features: int, classes: int) -> nn.Module:
    width, dropout = config["width"], config["dropout"]
    return nn.Sequential(
        nn.Linear(features, width),
        nn.ReLU(),
        nn.Dropout(dropout),
        nn.Linear(width, width),
        nn.ReLU(),
        nn.Linear(width, classes),
    )


def cnn(config: Config, features: int, classes: int) -> nn.Module:
    channels = config["width"] // 8
    return nn.Sequential(
        nn.Unflatten(1, (1, 8, 8)),
        nn.Conv2d(1, channels, 3),
        nn.BatchNorm2d(channels),
        nn.ReLU(),
        nn.Flatten(),
        nn.Dropout(config["dropout"]),
        nn.Linear(channels * 36, classes),
    )


class Transformer(nn.Module):
    def __init__(self, config: Config, features: int, classes: int) -> None:
        super().__init__()
        width = config["width"]
        self.tokens = nn.Embedding(classes, width)
        self.places = nn.Parameter(torch.randn(features, width))
        self.layer = nn.TransformerEncoderLayer(
            width, config["heads"], 2 * width, 0, batch_first=True
        )
        self.head = nn.Linear(width, classes)

    def forward(self, tokens: torch.Tensor) -> Any:
        return self.head(self.layer(self.tokens(tokens.long()) + self.places)[:, 0])


def train_network(
    build: Callable[[Config, int, int], nn.Module], data: Callable[[], Data], config: Config
) -> list[float]:
    """The validation loss after each epoch, under a linear warm-up and a cosine decay."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    inputs, labels = torch.tensor(data()[0], dtype=torch.float32), torch.tensor(data()[1])
    cut = 2 * len(labels) // 3
    model = build(config, inputs.shape[1], int(labels.max()) + 1)
    rate, decay = config["rate"], config["decay"]
    optimizer: torch.optim.Optimizer = (
        torch.optim.SGD(model.parameters(), 20 * rate, 0.9, weight_decay=decay / 50, fused=True)
        if config.get("optimizer") == "sgd"
        else torch.optim.AdamW(model.parameters(), rate, weight_decay=decay, fused=True)
    )
    batches = cut // 96
    warm_up, steps = config["warm_up"] * batches, EPOCHS * batches
    schedule = torch.optim.lr_scheduler.LambdaLR(
        optimizer,
        lambda step: (
            min((step + 1) / (warm_up + 1), 1) * (1 + math.cos(math.pi * step / steps)) / 2
        ),
    )
    curve = []
    for _ in range(EPOCHS):
        model.train()
        for batch in torch.randperm(cut).chunk(batches):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(inputs[batch]), labels[batch]).backward()
            optimizer.step()
            schedule.step()
        with torch.no_grad():
            curve.append(
                float(nn.functional.cross_entropy(model.eval()(inputs[cut:]), labels[cut:]))
            )
    return curve


def train_boosting(data: Callable[[], Data], config: Config) -> list[float]:
    """The validation loss of a binary classifier after every third tree."""
    inputs, labels = data()[0], data()[1] % 2
    cut = 2 * len(labels) // 3
    model = ensemble.GradientBoostingClassifier(n_estimators=3 * EPOCHS, random_state=0, **config)
    stages = model.fit(inputs[:cut], labels[:cut]).staged_predict_proba(inputs[cut:])
    return [metrics.log_loss(labels[cut:], each) for each in itertools.islice(stages, 2, None, 3)]


_RATES = [1e-4, 4e-4, 1.6e-3, 6.4e-3, 2.5e-2, 1e-1, 4e-1]
_NETWORK: dict[str, list[Any]] = {
    "rate": _RATES,
    "decay": [0.001, 0.05, 1.0],
    "width": [16, 48, 128],
    "dropout": [0.0, 0.4],
    "warm_up": [0, 8],
    "optimizer": ["adamw", "sgd"],
}
_TRANSFORMER: dict[str, list[Any]] = {
    "rate": _RATES,
    "decay": [0.001, 0.05, 1.0],
    "width": [8, 16, 32],
    "heads": [1, 4],
    "warm_up": [0, 8],
}
_BOOSTING: dict[str, list[Any]] = {
    "learning_rate": [0.01, 0.03, 0.1, 0.3, 1.0],
    "max_depth": [1, 2, 4, 8],
    "min_samples_leaf": [1, 8, 48],
    "subsample": [0.3, 0.6, 1.0],
    "max_features": [0.1, 0.4],
}


def _network(grid: dict[str, list[Any]], build: Any, data: Callable[[], Data]) -> Table:
    return Table(grid, functools.partial(train_network, build, data))


TABLES = {
    "mlp_mislabelled": _network(_NETWORK, mlp, mislabelled_digits),
    "mlp_clusters": _network(_NETWORK, mlp, clusters),
    "cnn_digits": _network(_NETWORK, cnn, digits),
    "cnn_mislabelled": _network(_NETWORK, cnn, mislabelled_digits),
    "transformer_majority": _network(_TRANSFORMER, Transformer, lambda: sequences("majority")),
    "transformer_pointer": _network(_TRANSFORMER, Transformer, lambda: sequences("pointer")),
    "boosting_tumours": Table(_BOOSTING, functools.partial(train_boosting, tumours)),
    "boosting_clusters": Table(_BOOSTING, functools.partial(train_boosting, clusters)),
}


def make_missing_tables() -> None:
    for name, table in TABLES.items():
        path = SCRATCH / "curve-tables" / f"{name}.json"
        if path.exists():
            continue
        points = itertools.product(*table.grid.values())
        curves = [table.train(dict(zip(table.grid, point, strict=True))) for point in points]
        path.parent.mkdir(parents=True, exist_ok=True)
        path.with_suffix(".new").write_text(json.dumps({"grid": table.grid, "curves": curves}))
        os.replace(path.with_suffix(".new"), path)
