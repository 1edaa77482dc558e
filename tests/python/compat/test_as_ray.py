import importlib.metadata
import json
import os
import subprocess
import sys
import textwrap
import zipfile
from pathlib import Path

import pytest

import waypost
from waypost import _ray_alias

AS_RAY = [sys.executable, "-m", "waypost", "as-ray"]


@pytest.fixture
def run(tmp_path):
    def start(source, *arguments, command=AS_RAY, code=0):
        (tmp_path / "script.py").write_text(textwrap.dedent(source))
        done = subprocess.run(
            [*command, "script.py", *arguments], cwd=tmp_path, capture_output=True, text=True
        )
        assert done.returncode == code, done.stdout + done.stderr
        return done

    return start


SEARCH = """
import multiprocessing, os, subprocess, sys
import ray
from ray import tune
from ray.tune.schedulers import ASHAScheduler

ASK = "import ray; print(ray.tune.Tuner.__module__)"

def owner():
    import ray.tune
    return ray.tune.Tuner.__module__

def everywhere():
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        spawned = pool.apply(owner)
    program = subprocess.check_output([sys.executable, "-c", ASK], text=True).strip()
    return {each.partition(".")[0] for each in (owner(), spawned, program)}

def train(config):
    ray.train.report({"x": config["x"], "owners": " ".join(everywhere())})

if __name__ == "__main__":
    assert everywhere() == {"waypost"}
    ray.init(num_cpus=1)
    (result,) = tune.Tuner(
        train,
        param_space={"x": tune.grid_search([3])},
        tune_config=tune.TuneConfig(scheduler=ASHAScheduler(metric="x", mode="max", max_t=2)),
        run_config=tune.RunConfig(storage_path=os.getcwd(), verbose=0),
    ).fit()
    print(result.metrics["x"], result.metrics["owners"])
"""


@pytest.mark.slow(seconds=3)
def test_the_alias_reaches_trials_and_the_children_of_both(run):
    done = run(SEARCH)
    assert (done.stdout, done.stderr) == ("3 waypost\n", "")


@pytest.mark.slow
def test_a_trial_needs_neither_the_drivers_path_nor_its_environment(run):
    """So it is on a node that has Waypost in another place."""
    source = """
        import os, sys, waypost
        waypost.as_ray()
        from ray import tune
        del sys.path[0], os.environ["PYTHONPATH"]
        analysis = tune.run(
            lambda config: tune.report({"owner": tune.Tuner.__module__}),
            storage_path=os.getcwd(),
            verbose=0,
        )
        print(analysis.trials[0].last_result["owner"])
    """
    assert run(source, command=[sys.executable]).stdout.startswith("waypost.")


CHECKS = """
import importlib.metadata, importlib.util, pickle, sys
assert importlib.util.find_spec("ray") and "ray" not in sys.modules
assert importlib.util.find_spec("ray.tune.search.optuna")
assert importlib.util.find_spec("ray.data") is None
assert importlib.util.find_spec("ray.tune.stopper.nothing") is None
import ray, ray.cloudpickle, waypost
assert importlib.metadata.version("ray") == ray.__version__ != waypost.__version__
assert "Waypost" in importlib.metadata.metadata("ray")["Summary"]
assert not hasattr(ray, "remote") and "Tuner" in dir(ray.tune)
assert pickle.loads(ray.cloudpickle.dumps(ray.tune.search)) is sys.modules["ray.tune.search"]
from ray.tune import *
from ray.tune.schedulers.pb2 import PB2
assert Tuner is waypost.tune.Tuner and PB2 is waypost.tune.schedulers.pb2.PB2
waypost.as_ray()
assert isinstance(ray.put(1), ray.ObjectRef)

from ray.util.annotations import DeveloperAPI, PublicAPI
assert PublicAPI(PB2) is DeveloperAPI(PB2) is PublicAPI(stability="beta")(PB2) is PB2

from waypost._ray_alias.advice import _INSTEAD
apart = ("ray.train.torch", "ray.train.lightning", "ray.tune.examples")
for name in [each for each in _INSTEAD if not each.startswith(apart)]:
    parent, _, member = name.rpartition(".")
    assert not hasattr(importlib.import_module(parent), member), f"{name} needs no advice."

for code, kind, words in [
    ("ray.remote", AttributeError, "no ray.remote. For tasks and actors, use concurrent.futures"),
    ("from ray import remote", ImportError, "concurrent.futures"),
    ("from ray.util.queue import Queue", ModuleNotFoundError, "multiprocessing"),
    ("import ray.data", ModuleNotFoundError, "tune.with_parameters"),
    ("from ray.rllib.algorithms import ppo", ModuleNotFoundError, "with Ray itself"),
    ("import ray._private", ModuleNotFoundError, "with Ray itself"),
    ("from ray.tune.search.ax import AxSearch", ImportError, "GPSearch"),
    ("from ray.tune import Tunr", ImportError, "Did you mean 'Tuner'"),
    ("from ray.tune.stopper import Xyz", ImportError, "no ray.tune.stopper.Xyz. docs/from-ray"),
    ("ray.init('127.0.0.1:1')", waypost.UsageError, "A Ray cluster needs Ray itself"),
    ("Checkpoint.from_dict({'a': 1}).to_object_ref()", waypost.UsageError, "needs Ray itself"),
]:
    try:
        exec(code)
    except kind as error:
        assert words in str(error), error
    else:
        raise AssertionError(code)
"""
WITH_AN_EXAMPLE = """
import os
from ray.tune.examples.tune_basic_example import easy_objective
config = {"steps": 1, "width": 1, "height": 10}
(trial,) = ray.tune.run(easy_objective, config=config, storage_path=os.getcwd(), verbose=0).trials
assert trial.last_result["mean_loss"] == 11
"""


@pytest.mark.slow
@pytest.mark.parametrize("has_ray", [True, False])
def test_checks_for_ray_pass_and_a_missing_name_says_what_to_use(run, tmp_path, has_ray):
    if has_ray:
        run(CHECKS + WITH_AN_EXAMPLE)
        return
    (packages := tmp_path / "packages").mkdir()
    for each in Path(pytest.__file__).parents[1].iterdir():
        if each.name.partition("-")[0] != "ray":
            (packages / each.name).symlink_to(each)
    without_ray = f"""
import importlib.util, site
site.addsitedir({str(packages)!r})
assert importlib.util.find_spec("ray") is None
import waypost
waypost.as_ray()
"""
    done = run(without_ray + CHECKS + WITH_AN_EXAMPLE, command=[sys.executable, "-S"], code=1)
    assert "no ray.tune.examples. Install Ray" in done.stderr


@pytest.mark.slow
def test_the_script_keeps_its_arguments_its_path_and_its_exit_code(run, tmp_path, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", "/mine")
    source = """
        import json, os, sys
        print(json.dumps([__name__, sys.argv[1:], sys.path[0], os.environ["PYTHONPATH"]]))
        sys.exit(7)
    """
    words = ["--help", "-x", "--", "a b", "--lr=1"]
    expected = ["__main__", words, str(tmp_path), f"{_ray_alias.DIRECTORY}:/mine"]
    assert json.loads(run(source, *words, code=7).stdout) == expected
    module = subprocess.run([*AS_RAY, "-m", "script", *words], cwd=tmp_path, capture_output=True)
    assert json.loads(module.stdout) == expected
    assert "no file typo.py" in run("", command=[*AS_RAY, "typo.py"], code=2).stderr


@pytest.mark.slow(seconds=2)
def test_a_wheel_holds_the_aliass_metadata(tmp_path):
    pytest.importorskip("scikit_build_core")
    build = (
        "import sys; from scikit_build_core.build import build_wheel; "
        "build_wheel(sys.argv[1], {'wheel.cmake': 'false'})"
    )
    subprocess.run(
        [sys.executable, "-c", build, tmp_path], cwd=Path(__file__).parents[3], check=True
    )
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        wheel.extractall(tmp_path)
    (found,) = importlib.metadata.distributions(path=[str(tmp_path / "waypost/_ray_alias/path")])
    assert found.name == "ray"


def test_it_is_too_late_once_ray_is_imported(monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", json)
    before = [*sys.path], os.environ.get("PYTHONPATH")
    with pytest.raises(waypost.UsageError, match="imported already"):
        waypost.as_ray()
    assert (sys.path, os.environ.get("PYTHONPATH")) == before
