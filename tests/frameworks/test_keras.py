"""Keras picks its backend once per process, so the process of the tests never imports it."""

import importlib
import json
import os

import numpy as np
import pytest
from interrupted import (
    EXAMPLES,
    PausesAt,
    cloned,
    error_without,
    history,
    paused_and_moved,
    python,
    run,
    search,
)

from waypost import tune

# A template imports this module, and its workers then need not each import Keras.
if "TEST_PRELOADS_KERAS" in os.environ:
    importlib.import_module("keras")

EPOCHS = 4
X = np.random.default_rng(0).normal(size=(48, 4)).astype("float32")
Y = X.sum(axis=1, keepdims=True)

pytestmark = pytest.mark.timeout(600)  # Each attempt compiles, and many import Keras.
in_the_shared_search = pytest.mark.xdist_group("keras")
on_each_backend = pytest.mark.parametrize("backend", ["torch", "jax"], indirect=True)


@pytest.fixture(autouse=True)
def backend(request, monkeypatch, tmp_path):
    monkeypatch.setenv("KERAS_BACKEND", getattr(request, "param", "jax"))
    monkeypatch.setenv("KERAS_HOME", str(tmp_path / "keras"))


def build(lr=0.01, dropout=0.3):
    import keras

    layers = [keras.layers.Dense(8), keras.layers.Dropout(dropout), keras.layers.Dense(1)]
    model = keras.Sequential([keras.Input((4,)), *layers])
    model.compile(keras.optimizers.Adam(lr), "mse")
    return model


def callback(**options):
    from waypost.tune.integration.keras import TuneReportCheckpointCallback

    return TuneReportCheckpointCallback(**options)


def fit(model, *callbacks, epochs=EPOCHS, **options):
    return model.fit(X, Y, 16, epochs, verbose=0, callbacks=list(callbacks), **options)


def summary(model):
    return {
        "weights": json.dumps([weight.tolist() for weight in model.get_weights()]),
        "lr": float(model.optimizer.learning_rate.numpy()),
        "batches": int(model.optimizer.iterations.numpy()),
    }


def train(config):
    model = build(config.get("lr", 0.01))
    fit(model, callback(**config.get("options", {})), validation_data=(X, Y))
    return summary(model)


def saves_each_batch(config):
    return train(
        {"options": {"checkpoint_on": ["train_batch_end", "train_end"], "metrics": "loss"}}
    )


def by_hand(config):
    import keras

    model = build()
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as directory:
            model = keras.models.load_model(os.path.join(directory, "model.keras"))
        model.optimizer.learning_rate = 0.5
    fit(model, callback(), epochs=EPOCHS - summary(model)["batches"] // 3)
    return summary(model)


def twice(config):
    model = build()
    for _ in range(2):
        fit(model, callback(), epochs=2)
    return summary(model)


def folds(config):
    for step in tune.steps(2):
        fit(build(), callback(), epochs=step + 1)


def validates_seldom(config):
    model = build()
    for metrics, every in [({"score": "val_loss"}, 2), (None, [3]), ("loss", 2)]:
        fit(model, callback(metrics=metrics), validation_data=(X, Y), validation_freq=every)


def errs(config):
    errors = {}
    for name, options in {
        "metric": {"metrics": ["los"]},
        "event": {"checkpoint_on": "end"},
    }.items():
        try:
            fit(build(), callback(**options))
        except ValueError as error:
            errors[name] = f"{type(error).__name__}: {error}"
    return errors


# The iterations at which each trainable is paused.
PAUSES = {
    "saves_each_batch": (6, 4 * EPOCHS + 1),
    "by_hand": (2,),
    "twice": (1, 3),
    "folds": (),
    "validates_seldom": (),
    "errs": (),
}


class PausesAsListed(tune.schedulers.FIFOScheduler):
    def on_trial_result(self, tune_controller, trial, result):
        is_listed = result["training_iteration"] in PAUSES[trial.config["name"]]
        return self.PAUSE if is_listed else self.CONTINUE


def train_by_name(config):
    return globals()[config["name"]](config)


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    """The result of each trainable in PAUSES. They share a search, and so one import of Keras."""
    directory = tmp_path_factory.mktemp("shared")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("KERAS_BACKEND", "jax")
        patch.setenv("KERAS_HOME", str(directory / "keras"))
        patch.setenv("TEST_PRELOADS_KERAS", "1")
        space = {"name": tune.grid_search(list(PAUSES))}
        found = search(train_by_name, directory, space, PausesAsListed())
    return dict(zip(PAUSES, found, strict=True))


def succeeded(result):
    assert result.error is None, result.error
    return result


@pytest.mark.slow(seconds=10)
@on_each_backend
def test_paused_and_moved_it_ends_with_the_same_weights(tmp_path):
    unbroken = run(train, tmp_path / "unbroken")
    resumed = paused_and_moved(train, tmp_path, {}, at=2)
    assert history(resumed, "val_loss")[:-1] == history(unbroken, "val_loss")[:-1]
    assert resumed.metrics["weights"] == unbroken.metrics["weights"]
    assert resumed.metrics["batches"] == 3 * EPOCHS


@pytest.mark.slow(seconds=21)
@in_the_shared_search
def test_it_resumes_inside_an_epoch_and_after_the_last(results, tmp_path, monkeypatch):
    # Both draw the same numbers, as the first trial of a search whose template imported Keras.
    monkeypatch.setenv("TEST_PRELOADS_KERAS", "1")
    unbroken, resumed = run(saves_each_batch, tmp_path), succeeded(results["saves_each_batch"])
    assert history(resumed, "loss")[:-1] == history(unbroken, "loss")[:-1]
    assert resumed.metrics["weights"] == unbroken.metrics["weights"]


@pytest.mark.slow(seconds=7)
@on_each_backend
def test_a_clone_has_its_own_draws_and_its_own_rate_as_far_decayed_as_the_donors(tmp_path):
    def decays(config):
        import keras

        model = build(config["lr"])
        halves = keras.callbacks.LearningRateScheduler(lambda _, rate: rate / 2)
        keras.utils.set_random_seed(0)
        fit(model, halves, callback(metrics={"rate": "learning_rate"}))
        _, dropouts = model.layers[1].seed_generator.state.numpy().tolist()
        is_donors = np.random.rand() == np.random.RandomState(0).rand()
        return {**summary(model), "dropouts": dropouts, "is_donors": bool(is_donors)}

    _, clone = cloned(decays, tmp_path, {"lr": 0.5}, {"lr": 0.125}, at=2)
    assert history(clone, "rate")[:-1] == [0.125 / 8, 0.125 / 16]
    assert clone.metrics["batches"] == 3 * EPOCHS
    assert clone.metrics["dropouts"] < 3 * EPOCHS and not clone.metrics["is_donors"]


@in_the_shared_search
def test_a_script_that_resumes_by_hand_is_left_to_it(results):
    metrics = succeeded(results["by_hand"]).metrics
    assert (metrics["training_iteration"], metrics["batches"], metrics["lr"]) == (5, 12, 0.5)


@in_the_shared_search
def test_a_second_fit_starts_at_its_own_first_epoch(results):
    metrics = succeeded(results["twice"]).metrics
    assert (metrics["training_iteration"], metrics["batches"]) == (5, 12)


@pytest.mark.slow(seconds=8)
@pytest.mark.parametrize("backend", ["torch"], indirect=True)
def test_a_model_that_its_first_batch_builds_resumes(tmp_path, monkeypatch):
    def lazy(config):
        import keras

        model = keras.Sequential([keras.layers.Dense(8), keras.layers.Dense(1)])
        model.compile(keras.optimizers.Adam(), "mse")
        model._symbolic_build = lambda **_: None  # As on the TensorFlow backend.
        fit(model, callback())
        return summary(model)

    monkeypatch.setenv("TEST_PRELOADS_KERAS", "1")
    unbroken = run(lazy, tmp_path / "unbroken")
    resumed = run(lazy, tmp_path, scheduler=PausesAt(2))
    assert resumed.metrics["weights"] == unbroken.metrics["weights"]


@in_the_shared_search
def test_inside_a_steps_loop_it_may_save_only_at_the_end(results):
    result = results["folds"]
    assert "Use range in place of tune.steps" in str(result.error)
    assert result.metrics["training_iteration"] == 1


@in_the_shared_search
def test_only_validated_epochs_are_reported_unless_no_validation_is_asked_for(results):
    reported = succeeded(results["validates_seldom"]).metrics_dataframe
    assert reported[["score", "val_loss", "loss"]].count().tolist() == [2, 1, 1 + EPOCHS]
    assert len(reported) == 3 + EPOCHS


@in_the_shared_search
def test_mistakes_are_named(results):
    errors = succeeded(results["errs"]).metrics
    assert errors["metric"].startswith("UsageError: Keras has no metric 'los' at epoch_end.")
    assert "It has: loss" in errors["metric"]
    assert errors["event"].startswith("UsageError: checkpoint_on must be one of 'epoch_begin'")


def test_outside_a_trial_it_does_nothing(tmp_path):
    source = "import test_keras; print(test_keras.train({})['batches'])"
    path = os.pathsep.join([os.path.dirname(__file__), os.environ.get("PYTHONPATH", "")])
    (tmp_path / "empty").mkdir()
    output = python("-c", source, cwd=tmp_path / "empty", PYTHONPATH=path)
    assert output.endswith("12\n") and "outside a trial" not in output
    assert not list((tmp_path / "empty").iterdir())


def test_without_keras_the_extra_is_named(tmp_path):
    assert "pip install 'waypost[keras]'" in error_without("keras", tmp_path)


@pytest.mark.slow(seconds=19)
def test_the_example(tmp_path):
    assert "Its accuracy is 0.9" in python(EXAMPLES / "with_keras.py", tmp_path, cwd=tmp_path)
