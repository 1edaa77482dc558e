"""Libraries that import Ray themselves, under `waypost as-ray`."""

import json
import math
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from support.helpers import history, wait_for
from waypost import tune

pytestmark = pytest.mark.timeout(400)


@pytest.fixture(autouse=True)
def offline_on_the_cpu(monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")


def as_ray(script):
    return [sys.executable, "-m", "waypost", "as-ray", Path(__file__).with_name(script)]


def results_in(directory):
    return tune.Tuner.restore(directory / "run", lambda config: None).get_results()


def test_the_search_of_transformers_resumes_after_a_kill(tmp_path):
    command = as_ray("searched_by_transformers.py")

    def is_saved():
        assert first.poll() is None
        saved = list(tmp_path.glob("run/trials/*/checkpoint_*"))
        return (tmp_path / "waiting").exists() and len(saved) == 3 + 2

    with subprocess.Popen(command, cwd=tmp_path) as first:
        wait_for(is_saved, 300)
        first.kill()
    second = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True)
    assert second.returncode == 0, second.stdout + second.stderr

    assert (tmp_path / "steps").read_text().split() == [*"012345", *"01234", *"45"]
    unbroken, resumed = results_in(tmp_path)
    losses = history(unbroken, "objective")
    assert len(set(losses)) == 3 and history(resumed, "objective") == losses
    assert json.loads((tmp_path / "best.json").read_text()) == [losses[-1], {"learning_rate": 0.05}]


def test_the_search_of_neuralforecast_resumes_after_a_kill(tmp_path):
    command = as_ray("searched_by_neuralforecast.py")
    assert subprocess.run(command, cwd=tmp_path).returncode == -signal.SIGKILL
    subprocess.run(command, cwd=tmp_path, check=True)

    results = results_in(tmp_path)
    assert [history(each, "training_iteration") for each in results] == [[1, 2, 3]] * 3
    starts = [Path(each.path, "stderr").read_text().count("Seed set") for each in results]
    assert starts == [1, 2, 1]
    forecast = json.loads((tmp_path / "forecast.json").read_text())
    assert len(forecast) == 4 and all(map(math.isfinite, forecast))
