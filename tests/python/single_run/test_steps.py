"""Checkpoints by step, and the retention rules that use steps and time."""

import pickle
import time
from datetime import timedelta

import numpy as np
import pytest

from support.helpers import of, stored
from waypost import Checkpoint, CheckpointConfig, CheckpointManager, UsageError, tune


def save_steps(path, steps, config=None):
    with CheckpointManager(path, config) as manager:
        for step in steps:
            manager.save(of(step=step), {"score": -abs(step - 3)}, step=step)
    return [each.step for each in manager.checkpoints()]


@pytest.mark.parametrize(
    ("rules", "kept"),
    [
        ({}, list(range(1, 12))),
        ({"keep_last": 3}, [9, 10, 11]),
        ({"keep_every": 5}, [5, 10, 11]),
        ({"keep_every": 4e0, "keep_last": 2}, [4, 8, 10, 11]),
        ({"keep_last": 2, "num_to_keep": 1, "checkpoint_score_attribute": "score"}, [3, 10, 11]),
        ({"keep_last": 2, "num_to_keep": 0}, [10, 11]),
        ({"keep_every_s": timedelta(days=10**6)}, [1, 11]),
    ],
)
def test_a_checkpoint_stays_if_any_rule_keeps_it(tmp_path, rules, kept):
    save_steps(tmp_path, range(1, 7), CheckpointConfig(**rules))
    assert save_steps(tmp_path, range(7, 12)) == kept


def test_one_checkpoint_stays_for_each_period(tmp_path):
    with CheckpointManager(tmp_path, CheckpointConfig(keep_every_s=0.01)) as manager:
        for step in range(4):
            manager.save(of(step=step), step=step)
            time.sleep(0.02)
    assert len(manager.checkpoints()) == 4


def test_a_step_names_its_newest_checkpoint(tmp_path):
    save_steps(tmp_path, [10, 20, 30])
    with CheckpointManager(tmp_path) as manager:
        manager.save(of(again=True), step=np.int64(20))
        assert manager.at(20).to_dict() == {"again": True}
        assert manager.save(of(x=1), storage="memory", step=7).step == manager.latest().step == 7
        assert manager.save(of(x=1)).step is None
    ten = manager.at(10)
    assert Checkpoint(ten.path).step == pickle.loads(pickle.dumps(ten)).step == 10
    assert of(x=1).step is None
    with pytest.raises(FileNotFoundError, match="The nearest are 10, 20, 30"):
        manager.at(25)


@pytest.mark.parametrize(
    "rule", [{"keep_last": 0}, {"keep_every": 0}, {"keep_every": 1.5}, {"keep_every_s": "1h"}]
)
def test_a_rule_that_means_nothing_is_refused(rule):
    with pytest.raises(UsageError, match=next(iter(rule))):
        CheckpointConfig(**rule)


def test_the_journal_does_not_grow_with_deleted_checkpoints(tmp_path):
    save_steps(tmp_path, [0], CheckpointConfig(keep_last=2))
    with CheckpointManager(tmp_path) as manager:
        manager.pin(manager.at(0))
    for step in range(1, 40):
        kept = save_steps(tmp_path, [step])
    assert kept == [0, 38, 39]
    assert stored(tmp_path)[-1] == "checkpoint_000039"
    assert len(list((tmp_path / "journal").iterdir())) < 30


def test_a_trial_saves_and_keeps_by_the_same_rules(fit):
    def train(config):
        weights = np.zeros(1)
        tune.track(weights=weights)
        for _ in tune.steps(11):
            weights += 1
            tune.report({"score": 1})

    config = CheckpointConfig(checkpoint_frequency=3, keep_every=4, keep_last=2)
    (result,) = fit(train, checkpoint_config=config)
    kept = [checkpoint for checkpoint, _ in result.best_checkpoints]
    assert [each.step for each in kept] == [4, 8, 9, 11]
    assert [each.to_dict()["weights"][0] for each in kept] == [4, 8, 9, 11]
