"""Every release opens what 0.2 stored. If one of these fails, mend the code and not the data."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import waypost
from releases.v0_2 import contents, searches
from support.cli_helpers import printed
from waypost import CheckpointManager

DATA = Path(contents.__file__).with_name("data")
KILLED = DATA.with_name("killed")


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


@pytest.mark.parametrize("name", searches.OPTIONS)
def test_a_killed_search_is_read_whole_and_runs_to_its_end(name, tmp_path):
    stored = json.loads((KILLED / "expected.json").read_text())[name]
    experiment = waypost.open_experiment(path := shutil.copytree(KILLED / name, tmp_path / name))
    assert searches.summary(experiment) == stored
    assert any(each["status"] != "TERMINATED" for each in stored)

    results = searches.tuner(path).fit()
    assert results.num_terminated == len(results) >= len(stored)
    assert experiment.verify() == []
    after = searches.summary(experiment)
    for before, now in zip(stored, after, strict=False):
        if before["status"] == "TERMINATED":
            assert now["history"] == before["history"]
    if name == "program":
        assert [each["history"] for each in after] == [[[1], [2]]] * searches.TRIALS
        return
    # The count is tracked state, so a trial that lost its checkpoint's would skip or repeat one.
    for result in results:
        steps = result.metrics_dataframe["steps"].tolist()
        assert steps == list(range(1, len(steps) + 1))
    if name == "front":
        assert sum(len(each["history"]) for each in after) == searches.BUDGET
        assert max(each.metrics["size"] for each in results.pareto_front()) <= 0.85


def test_the_killed_searches_hold_what_they_are_there_for():
    assert list(KILLED.glob("bucket/journal/*_*.jsonl"))
    assert any('"seed_of"' in each.read_text() for each in KILLED.glob("clones/journal/*.jsonl"))
    for name, tag in (("ranks", "$per_rank"), ("front", "$pickled")):
        assert any(tag in each.read_text() for each in KILLED.glob(f"{name}/**/*manifest.json"))
