"""Against TensorFlow 2.15, in an environment of its own."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import tensorflow as tf

import waypost
from waypost import Checkpoint, CheckpointManager, UsageError, tune
from waypost.tune.integration.estimator import RunHook, run_estimator, save_model

EXAMPLES = Path(__file__).parents[2] / "examples"
sys.path.insert(0, str(EXAMPLES))
from with_estimator import batches, model  # noqa: E402

pytestmark = pytest.mark.timeout(240)


@pytest.fixture(autouse=True)
def two_cpus():
    waypost.init(num_cpus=2)
    yield
    waypost.shutdown()


class Notes(RunHook):
    loaded = ""

    def on_checkpoint_load(self, checkpoint_dir):
        self.loaded = Path(checkpoint_dir, "notes").read_text()

    def on_checkpoint_end(self, checkpoint_dir):
        Path(checkpoint_dir, "notes").write_text(f"{self.loaded}saved by {os.getenv('RANK', 0)}. ")


def train(config):
    def build(model_dir):
        assert model_dir.endswith(str(tune.get_context().get_world_rank()))
        assert bool(os.listdir(model_dir)) == bool(tune.get_checkpoint())
        return tf.estimator.Estimator(model, model_dir, params=config)

    shuffled = tf.estimator.TrainSpec(lambda: batches().repeat().shuffle(9, seed=0), 21, [Notes()])
    run_estimator(build, shuffled, tf.estimator.EvalSpec(batches), validation_period=7)


def fit(storage, trainable=train, **options):
    settings = {"name": "run", "resume": True, "storage_path": storage, "config": {"lr": 0.05}}
    return tune.run(trainable, **settings, **options).trials


def weights(checkpoint):
    return tf.train.load_variable(checkpoint.path, "weights")


def test_a_stopped_and_moved_trial_ends_as_an_unbroken_one_and_a_clone_has_its_own_rate(
    tmp_path, capsys
):
    (unbroken,) = fit(tmp_path / "unbroken")
    assert "the trainable imports TensorFlow" in capsys.readouterr().err
    fit(tmp_path / "here", stop={"training_iteration": 1})
    shutil.move(tmp_path / "here", moved := tmp_path / 'thé "other" place')
    experiment = waypost.open_experiment(moved / "run")
    first = weights(experiment.results()[0].checkpoint)
    experiment.clone(experiment.trials[0], config={"lr": 0.0})
    experiment.extend(trials=experiment.trials[:1], iterations=3)
    resumed, clone = fit(moved)
    assert np.array_equal(weights(resumed.checkpoint), weights(unbroken.checkpoint))
    assert not np.array_equal(weights(resumed.checkpoint), first)
    assert (resumed.last_result["global_step"], clone.last_result["global_step"]) == (21, 21)
    assert np.array_equal(weights(clone.checkpoint), first)
    assert Path(resumed.checkpoint.path, "notes").read_text() == "saved by 0. " * 2
    assert len(list(Path(resumed.checkpoint.path).glob("*.index"))) == 1


def test_ranks_have_private_directories_and_a_warm_start_counts_from_zero(tmp_path):
    (first,) = fit(tmp_path / "first", tune.with_workers(train, 2))
    assert Path(first.checkpoint.path, "notes").read_text() == "saved by 0. "
    (warm,) = fit(tmp_path / "warm", restore=first.checkpoint)
    assert (warm.last_result["training_iteration"], warm.last_result["global_step"]) == (3, 42)


def test_a_hook_may_stop_the_training_and_the_trial_may_report_after_it(tmp_path):
    def stops(config):
        hooks = [tf.estimator.StopAtStepHook(last_step=config["stop"])]
        run_estimator(
            lambda model_dir: tf.estimator.Estimator(model, model_dir, params={"lr": 0.05}),
            tf.estimator.TrainSpec(batches, 50, hooks),
            tf.estimator.EvalSpec(batches),
            length=6,
        )
        return {"after": True}

    config = {"stop": tune.grid_search([4, 99])}
    trials = tune.run(stops, config=config, storage_path=tmp_path).trials
    assert [trial.last_result["training_iteration"] for trial in trials] == [2, 2]
    steps = [tf.train.load_variable(trial.checkpoint.path, "global_step") for trial in trials]
    assert steps == [4, 6]


def test_latest_checkpoint_resolves_in_a_private_copy_after_the_original_is_gone(tmp_path):
    original = tmp_path / 'the "first" café\'s'
    saver = tf.train.CheckpointManager(tf.train.Checkpoint(v=(v := tf.Variable(1))), original, 2)
    for _ in range(3):
        v.assign_add(1)
        saver.save()
    # The older savers write absolute paths.
    prefixes = saver.checkpoints
    tf.compat.v1.train.update_checkpoint_state(str(original), prefixes[-1], prefixes)
    before = (original / "checkpoint").read_bytes()
    assert b"first" in before
    with CheckpointManager(tmp_path / "store") as manager:
        manager.save(Checkpoint.from_directory(original))
        stored = manager.latest()
    assert (original / "checkpoint").read_bytes() == before
    shutil.rmtree(original)

    def load(config):
        with tune.get_context().private_copy() as copy:
            assert tf.train.latest_checkpoint(copy) == f"{copy}/ckpt-3"
            tf.train.Checkpoint(v=(v := tf.Variable(0))).restore(tf.train.latest_checkpoint(copy))
            assert copy.split("/")[-1] in Path(copy, "checkpoint").read_text()
            return {"v": int(v)}

    assert fit(tmp_path / "naïve", load, restore=stored)[0].last_result["v"] == 4
    assert tf.train.latest_checkpoint(stored.path) == f"{stored.path}/ckpt-3"


def test_mistakes_are_named_and_a_model_goes_only_into_an_empty_place(tmp_path):
    def build(model_dir):
        return tf.estimator.Estimator(model, model_dir, params={"lr": 0.1})

    specs = tf.estimator.TrainSpec(batches, 100), tf.estimator.EvalSpec(batches)
    with pytest.raises(UsageError, match=r"ended at batch 16.*repeat"):
        run_estimator(build, *specs)
    with pytest.raises(UsageError, match="model_dir that it is given"):
        run_estimator(lambda model_dir: build(tmp_path / "own"), *specs)
    estimator = build(tmp_path / "own")
    with pytest.raises(UsageError, match="no model yet"):
        save_model(estimator, tmp_path / "copy")
    save_model(estimator.train(batches), tmp_path / "copy")
    assert tf.train.latest_checkpoint(tmp_path / "copy") == f"{tmp_path}/copy/model.ckpt-16"
    with pytest.raises(UsageError, match="not an empty directory"):
        save_model(estimator, tmp_path / "copy")


def test_the_example_runs(tmp_path):
    command = [sys.executable, EXAMPLES / "with_estimator.py", tmp_path]
    assert "Best: {'lr': 0.05}" in subprocess.check_output(command, text=True)
