import json
import subprocess
import sys
from pathlib import Path

import pytest

HERE = Path(__file__).parents[1] / "differential"
ISOLATED = Path(__file__).parents[3] / "scripts" / "isolated"
RECORDED = json.loads((HERE / "ray.json").read_text())


def answers(package, tmp_path, *scripts, wrapper=()):
    command = [*wrapper, sys.executable, HERE / "play.py", package, tmp_path / "answers", *scripts]
    run = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    assert run.returncode == 0, run.stdout[-5000:]
    return json.loads((tmp_path / "answers").read_text())


def case(name):
    return pytest.param(name, marks=() if name == "result_keys" else pytest.mark.slow)


@pytest.mark.parametrize("name", [case(path.stem) for path in sorted(HERE.glob("scripts/*.py"))])
def test_waypost_answers_as_ray_did(name, tmp_path):
    assert answers("waypost", tmp_path, name)[name] == RECORDED[name]


@pytest.mark.slow
def test_waypost_answers_as_ray_2_3_did(tmp_path):
    recorded = json.loads((HERE / "older_ray.json").read_text())
    assert answers("waypost", tmp_path, "older_forms") == recorded


@pytest.mark.live_ray
@pytest.mark.slow(seconds=300)
@pytest.mark.timeout(1200)
def test_real_ray_gives_the_recorded_answers(tmp_path):
    if subprocess.run([ISOLATED, "true"]).returncode != 0:
        pytest.skip("Ray calls outside addresses, and no network namespace can be made here.")
    assert answers("ray", tmp_path, wrapper=[ISOLATED]) == RECORDED
