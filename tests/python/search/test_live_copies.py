"""Copies and readers of an experiment that changes under them."""

import shutil
import threading
from pathlib import Path

import pytest
from safetensors.numpy import load_file

import waypost
from support.background import in_background
from support.cli_helpers import waypost_says
from support.helpers import history, of, stored, wait_for
from waypost import tune
from waypost._ui.cli import export

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("pickled_by_value")]

STEPS = 8


def gated(gates):
    """A trainable that takes step n only once the file n exists in `gates`."""

    def train(config):
        import time

        import numpy as np

        state = {"count": np.zeros(1)}
        tune.track(state=state)
        for step in tune.steps(STEPS):
            while not (gates / str(step)).exists():
                time.sleep(0.005)
            state["count"] += 1
            tune.report({"count": state["count"][0], "pair": [step, float("nan")]})

    return train


class LiveSearch:
    def __init__(self, fit, tmp_path):
        self.gates = tmp_path / "gates"
        self.gates.mkdir()
        self.path = tmp_path / "run"
        self._fit = fit

    def run(self, **options):
        return self._fit(gated(self.gates), metric="count", mode="max", resume=True, **options)

    def go_to(self, steps):
        for step in range(steps):
            (self.gates / str(step)).touch()

        def has_settled():
            files = list(self.path.glob("trials/*/result.json"))
            if not files or files[0].read_text().count("\n") < steps:
                return False
            kept = [each.path for each in waypost.open_experiment(self.path).gc(dry_run=True)]
            newest = [f"checkpoint_{steps - 1:06}"]
            return stored(files[0].parent) == newest == [Path(each).name for each in kept]

        wait_for(has_settled)

    def copy(self, target):
        return shutil.copytree(self.path, target, ignore=shutil.ignore_patterns(".*", "*.waypost"))


@pytest.fixture
def live(fit, tmp_path):
    return LiveSearch(fit, tmp_path)


def test_a_copy_taken_in_either_order_resumes_from_its_newest_checkpoint(live, tmp_path, capsys):
    with in_background(live.run):
        moments = {}
        for steps in (2, 6):
            live.go_to(steps)
            moments[steps] = live.copy(tmp_path / f"at_{steps}")
        live.go_to(STEPS - 1)
        (live.gates / str(STEPS - 1)).touch()
    moments["end"] = live.path
    for journal, trials in ((2, 6), (6, 2), ("end", 2)):
        name = f"copy_{journal}_{trials}"
        shutil.copytree(moments[journal], tmp_path / name, ignore=shutil.ignore_patterns("trials"))
        shutil.copytree(moments[trials] / "trials", tmp_path / name / "trials")
        capsys.readouterr()
        (result,) = live.run(name=name)
        assert history(result, "count") == list(range(1, STEPS + 1))
        assert [pair[0] for pair in history(result, "pair")] == list(range(STEPS))
        assert result.metrics["iterations_since_restore"] == STEPS - trials
        assert result.checkpoint.to_dict()["state"]["count"] == STEPS
        assert "the journal did not list are adopted: 1" in capsys.readouterr().err


def test_export_chooses_again_when_retention_replaces_its_choice(live, tmp_path, monkeypatch):
    copy = export._copy

    def copy_late(*arguments, **options):
        live.go_to(3)
        copy(*arguments, **options)

    monkeypatch.setattr(export, "_copy", copy_late)
    with in_background(live.run):
        live.go_to(2)
        held = waypost.open_experiment(live.path).results()[0].checkpoint
        waypost_says("export", live.path, "-o", tmp_path / "best.safetensors", "--key", "state")
        with pytest.raises(waypost.WaypostError, match="read the results again"):
            held.to_dict()
        again = waypost.open_experiment(live.path).results()[0].checkpoint
        assert again.to_dict()["state"]["count"] == 3
        for step in range(STEPS):
            (live.gates / str(step)).touch()
    assert load_file(tmp_path / "best.safetensors")["count"] == 3


def saves_twice(config):
    for step in range(2):
        tune.report({"step": step}, checkpoint=tune.Checkpoint.from_dict({"step": step}))


def test_a_checkpoint_deleted_by_hand_costs_no_training_and_may_be_put_back(fit, tmp_path, capsys):
    (first,) = fit(saves_twice, resume=True)
    experiment = waypost.open_experiment(tmp_path / "run")
    newest = Path(experiment.pin(first).path)
    newest.rename(tmp_path / "aside")
    (second,) = fit(saves_twice, resume=True)
    assert "are missing: 1" in capsys.readouterr().err
    assert second.metrics["pid"] == first.metrics["pid"]
    assert second.checkpoint.to_dict() == {"step": 0}
    (tmp_path / "aside").rename(newest)
    assert fit(saves_twice, resume=True)[0].checkpoint.to_dict() == {"step": 1}
    assert "pinned" in experiment.gc(dry_run=True)[-1].reason


def test_a_users_own_copies_of_checkpoints_are_neither_adopted_nor_deleted(fit, tmp_path, capsys):
    (result,) = fit(saves_twice, resume=True)
    trial = Path(result.path)
    for name in ("checkpoint_000000_1", "checkpoint_000007"):
        shutil.copytree(trial / "checkpoint_000000", trial / name)
    shutil.copytree(trial, trial.with_name("backup"))
    for _ in range(2):
        results = fit(saves_twice, resume=True, checkpoint_config=tune.CheckpointConfig(1))
    assert len(results) == 1 and "adopted" not in capsys.readouterr().err
    assert stored(trial) == ["checkpoint_000000_1", "checkpoint_000001", "checkpoint_000007"]


def test_a_copy_of_a_manager_keeps_the_checkpoint_whose_replacement_it_lacks(tmp_path):
    keep = waypost.CheckpointConfig(num_to_keep=1)
    with waypost.CheckpointManager(tmp_path / "live", keep) as manager:
        manager.save(of(step=0))
        manager.wait()
        shutil.copytree(tmp_path / "live/checkpoint_000000", tmp_path / "copy/checkpoint_000000")
        manager.save(of(step=1))
    shutil.copytree(tmp_path / "live/journal", tmp_path / "copy/journal")
    with waypost.CheckpointManager(tmp_path / "copy", keep) as manager:
        assert manager.latest().to_dict() == {"step": 0}
        manager.save(of(step=2))
    assert stored(tmp_path / "copy") == ["checkpoint_000002"]


def test_a_search_waits_for_the_commands_of_other_processes(fit, tmp_path):
    (result,) = fit(saves_twice, resume=True)
    experiment, has_ended = waypost.open_experiment(tmp_path / "run"), threading.Event()

    def keep_pinning():
        for _ in range(100):
            if not has_ended.wait(0.005):
                experiment.pin(result)

    with in_background(keep_pinning) as pinning:
        try:
            for _ in range(5):
                assert fit(saves_twice, resume=True).num_terminated == 1
        finally:
            has_ended.set()
    pinning.result()
