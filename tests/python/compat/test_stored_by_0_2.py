"""Every release opens what 0.2 stored. If one of these fails, mend the code and not the data."""

import shutil
from pathlib import Path

import pytest
import torch

import waypost
from releases.v0_2 import contents
from support.cli_helpers import printed
from waypost import CheckpointManager

DATA = Path(contents.__file__).with_name("data")


@pytest.fixture
def data(tmp_path):
    return shutil.copytree(DATA, tmp_path / "data")


def test_a_stopped_run_is_read_with_its_steps_and_reports(data):
    run = CheckpointManager(data / "run")
    assert [each.step for each in run.checkpoints()] == [1, 5, 8, 16, 24, 28, 29]
    assert run.best().step == 5
    assert [row["step"] for row in run.history()] == list(range(30))
    plain = torch.nn.Linear(2, 1, bias=False)
    run.at(16).load_into({"model": plain})
    assert plain.weight[0, 0] == run.history()[16]["weight"]
    assert "SIGUSR1" in printed("status", data / "run")


def test_a_stopped_run_continues_as_the_same_run(data, tmp_path):
    assert contents.train(data / "run", 38) == contents.train(tmp_path / "unbroken", 38)
    resumed, unbroken = CheckpointManager(data / "run"), CheckpointManager(tmp_path / "unbroken")
    assert resumed.history() == unbroken.history()
    assert [each.step for each in resumed.checkpoints()] == [1, 5, 8, 16, 24, 32, 37, 38]


def test_a_search_keeps_its_rules(data):
    decisions = waypost.open_experiment(data / "search").gc(dry_run=True)
    assert [each.reason for each in decisions] == [
        *["its step is a multiple of keep_every"] * 2,
        "it is the trial's newest",
    ]
