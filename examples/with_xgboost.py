"""Tunes XGBoost on handwritten digits. Trials pause, and the best go on.

Kill it at any moment and run it again: it continues.
"""

import sys
from typing import Any

import xgboost
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from waypost import tune
from waypost.tune.integration.xgboost import TuneReportCheckpointCallback

ROUNDS = 20

images, labels = load_digits(return_X_y=True)
train_x, valid_x, train_y, valid_y = train_test_split(images / 16, labels, random_state=0)


def train(config: dict[str, Any]) -> None:
    xgboost.train(
        {"objective": "multi:softmax", "num_class": 10, **config},
        xgboost.DMatrix(train_x, train_y),
        num_boost_round=ROUNDS,
        evals=[(xgboost.DMatrix(valid_x, valid_y), "eval")],
        verbose_eval=False,
        callbacks=[TuneReportCheckpointCallback({"loss": "eval-mlogloss"}, frequency=5)],
    )


results = tune.Tuner(
    train,
    param_space={"eta": tune.loguniform(0.05, 0.8), "max_depth": tune.randint(2, 6)},
    tune_config=tune.TuneConfig(
        metric="loss",
        mode="min",
        num_samples=8,
        seed=0,
        scheduler=tune.schedulers.ASHAScheduler(max_t=ROUNDS, grace_period=5, promote=True),
    ),
    run_config=tune.RunConfig(
        name="with-xgboost", storage_path=sys.argv[1] if len(sys.argv) > 1 else "runs", resume=True
    ),
).fit()

best = results.get_best_result()
assert best.checkpoint is not None
guesses = TuneReportCheckpointCallback.get_model(best.checkpoint).predict(xgboost.DMatrix(valid_x))
print(f"Its accuracy is {(guesses == valid_y).mean():.4f}")
