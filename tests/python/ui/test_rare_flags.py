"""The effect of each flag that no other test has a use for."""

import json
import shutil

import pytest

import waypost
from support.cli_helpers import as_json, printed, waypost_says
from surface import ROOT


@pytest.fixture
def run(tmp_path):
    return shutil.copytree(ROOT / "tests/python/releases/v0_1/data/half_done", tmp_path / "run")


@pytest.fixture
def sweep(tmp_path):
    (path := tmp_path / "sweep.json").write_text(
        json.dumps({"command": ["echo", "loss=1"], "storage_path": str(tmp_path)})
    )
    return path


def test_the_programs_own_flags(monkeypatch):
    assert printed("--version") == f"waypost {waypost.__version__}\n"
    monkeypatch.setattr("shellingham.detect_shell", lambda: ("bash", ""))
    assert "_COMPLETE=complete_bash" in printed("--show-completion")


def test_status_limits_its_rows_and_names_a_flag_that_has_no_effect(run):
    assert len(as_json("status", run, "--limit", 1)["trials"]) == 1
    assert "--limit has no effect" in waypost_says("status", run, "--limit", 1, "--all").stderr
    assert "without --watch" in waypost_says("status", run, "--interval", 9).stderr
    assert waypost_says("status", run, "--interval", 9, "--watch", "--all").stderr == ""


def test_export_takes_the_format_over_the_name(run, tmp_path):
    printed("export", run, "--output", tmp_path / "table", "--format", "csv")
    assert "trial_id" in (tmp_path / "table").read_text()


def test_gc_keeps_less_this_once(run):
    def deleted(*flags):
        return sum(each["deleted"] for each in as_json("gc", run, "--dry-run", *flags))

    assert deleted() < min(deleted("--experiment-num-to-keep", 0), deleted("--max-bytes", "1B"))


def test_a_failed_trials_last_line_and_its_new_start(run):
    experiment = waypost.open_experiment(run)
    failed = experiment.trials[1]
    assert printed("logs", run, failed.trial_id, "--stream", "error", "--tail", 1).count("\n") == 1
    printed("retry", run, "--from-scratch")
    assert failed.iteration > experiment.trials[1].iteration == 0


def test_run_under_another_name_quietly_and_with_more_samples(sweep, tmp_path):
    elsewhere = ["--name", "other", "--storage-path", tmp_path / "runs", "--quiet"]
    assert "Results are in" not in printed("run", sweep, *elsewhere)
    printed("extend", tmp_path / "runs/other", "--num-samples", 2)
    printed("run", sweep, *elsewhere)
    assert len(waypost.open_experiment(tmp_path / "runs/other").trials) == 2
    assert "is empty" in waypost_says("run", sweep, "--check", "--storage-path", "").stderr


@pytest.mark.slow
def test_check_compares_that_many_steps(sweep):
    source = ROOT / "tests/python/releases/v0_1/contents.py"
    sweep.write_text(json.dumps({"trainable": f"{source}:train", "space": {"rate": 0.5}}))
    assert "over 2 iterations" in printed("check", sweep, "--steps", 2)
