"""Tunes LightGBM on handwritten digits. Trials pause, and the best go on.

Kill it at any moment and run it again: it continues.
"""

import sys
from typing import Any

import lightgbm
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from waypost import tune
from waypost.tune.integration.lightgbm import TuneReportCheckpointCallback

ROUNDS = 20

images, labels = load_digits(return_X_y=True)
train_x, valid_x, train_y, valid_y = train_test_split(images / 16, labels, random_state=0)


def train(config: dict[str, Any]) -> None:
    callback = TuneReportCheckpointCallback({"loss": "eval-multi_logloss"}, frequency=5)
    lightgbm.train(
        {"objective": "multiclass", "num_class": 10, "verbose": -1, **config},
        lightgbm.Dataset(train_x, train_y),
        valid_sets=[lightgbm.Dataset(valid_x, valid_y)],
        valid_names=["eval"],
        callbacks=[callback],
        **callback.remaining(ROUNDS),  # The saved model, and the rounds that are left.
    )


results = tune.Tuner(
    train,
    param_space={"learning_rate": tune.loguniform(0.03, 0.4), "num_leaves": tune.randint(4, 16)},
    tune_config=tune.TuneConfig(
        metric="loss",
        mode="min",
        num_samples=8,
        seed=0,
        scheduler=tune.schedulers.ASHAScheduler(max_t=ROUNDS, grace_period=5, promote=True),
    ),
    run_config=tune.RunConfig(
        name="with-lightgbm", storage_path=sys.argv[1] if len(sys.argv) > 1 else "runs", resume=True
    ),
).fit()

best = results.get_best_result()
assert best.checkpoint is not None
guesses = TuneReportCheckpointCallback.get_model(best.checkpoint).predict(valid_x).argmax(axis=1)
print(f"Its accuracy is {(guesses == valid_y).mean():.4f}")
