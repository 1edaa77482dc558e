"""Tunes a Keras network on handwritten digits. Trials pause, and the best go on.

Kill it at any moment and run it again: it continues. KERAS_BACKEND picks the backend.
"""

import os
import sys
from typing import Any

import keras
from sklearn.datasets import load_digits
from sklearn.model_selection import train_test_split

from waypost import tune
from waypost.tune.integration.keras import TuneReportCheckpointCallback

EPOCHS = 8

images, labels = load_digits(return_X_y=True)
train_x, valid_x, train_y, valid_y = train_test_split(images / 16, labels, random_state=0)


def train(config: dict[str, Any]) -> None:
    model = keras.Sequential(
        [
            keras.Input((64,)),
            keras.layers.Dense(64, activation="relu"),
            keras.layers.Dropout(0.1),
            keras.layers.Dense(10, activation="softmax"),
        ]
    )
    model.compile(keras.optimizers.Adam(config["lr"]), "sparse_categorical_crossentropy")
    model.fit(
        train_x,
        train_y,
        epochs=EPOCHS,
        validation_data=(valid_x, valid_y),
        verbose=0,
        callbacks=[TuneReportCheckpointCallback()],  # Reports, saves and resumes.
    )


results = tune.Tuner(
    train,
    param_space={"lr": tune.loguniform(1e-3, 3e-2)},
    tune_config=tune.TuneConfig(
        metric="val_loss",
        mode="min",
        num_samples=3,
        seed=0,
        scheduler=tune.schedulers.ASHAScheduler(max_t=EPOCHS, grace_period=2, promote=True),
    ),
    run_config=tune.RunConfig(
        name="with-keras", storage_path=sys.argv[1] if len(sys.argv) > 1 else "runs", resume=True
    ),
).fit()

best = results.get_best_result()
assert best.checkpoint is not None
with best.checkpoint.as_directory() as directory:
    winner = keras.models.load_model(os.path.join(directory, "model.keras"))
guesses = winner.predict(valid_x, verbose=0).argmax(axis=1)
print(f"Its accuracy is {(guesses == valid_y).mean():.4f}")
