"""Tunes the learning rate of a TensorFlow 2.15 Estimator. Run it again, and it continues."""

import sys
from typing import Any

import numpy as np
import tensorflow as tf

from waypost import tune
from waypost.tune.integration.estimator import run_estimator


def batches() -> Any:
    x = np.random.default_rng(0).normal(size=(512, 4)).astype("float32")
    return tf.data.Dataset.from_tensor_slices((x, x.sum(axis=1, keepdims=True))).batch(32)


def model(features: Any, labels: Any, mode: str, params: dict[str, float]) -> Any:
    v1 = tf.compat.v1
    weights = v1.get_variable("weights", [4, 1], initializer=v1.zeros_initializer())
    loss = tf.reduce_mean(tf.square(features @ weights - labels))
    step = v1.train.AdamOptimizer(params["lr"]).minimize(loss, v1.train.get_global_step())
    return tf.estimator.EstimatorSpec(mode, loss=loss, train_op=step)


def train(config: dict[str, float]) -> None:
    run_estimator(
        lambda model_dir: tf.estimator.Estimator(model, model_dir, params=config),
        tf.estimator.TrainSpec(lambda: batches().repeat()),
        tf.estimator.EvalSpec(batches),
        length={"epochs": 4},
        validation_period={"epochs": 1},
        batch_size=32,
        records_per_epoch=512,
    )


if __name__ == "__main__":
    results = tune.Tuner(
        train,
        param_space={"lr": tune.grid_search([0.001, 0.05])},
        tune_config=tune.TuneConfig(metric="loss", mode="min"),
        run_config=tune.RunConfig(name="estimator", storage_path=sys.argv[1], resume=True),
    ).fit()
    best = results.get_best_result()
    print(
        "Best:", best.config, best.checkpoint and tf.train.latest_checkpoint(best.checkpoint.path)
    )
