"""What release 0.1 pickled still loads, although its private modules have other names here."""

import enum
import functools
import importlib
import importlib.util
import json
import pickle
import re
import shutil
import subprocess
import sys
from collections import deque
from pathlib import Path
from types import SimpleNamespace

import pytest

import waypost
from releases.v0_1.pickles import samples
from waypost import Checkpoint, tune
from waypost.tune.search import sample

DATA = Path(samples.__file__).with_name("data")


def load(name):
    return pickle.loads((DATA / f"{name}.pkl").read_bytes())


def assert_alike(loaded, built):
    """`loaded` has the class of `built`, and every attribute that this release gives it."""
    assert type(loaded) is type(built)
    if isinstance(built, dict):
        assert loaded.keys() >= built.keys()
        for key in built:
            assert_alike(loaded[key], built[key])
    elif isinstance(built, list | tuple | deque):
        for pair in zip(loaded, built, strict=True):
            assert_alike(*pair)
    elif isinstance(built, BaseException):
        assert loaded.args == built.args
    elif isinstance(built, functools.partial):
        assert (loaded.func, loaded.keywords) == (built.func, built.keywords)
    elif isinstance(built, waypost._core.Sampler):
        assert repr(loaded.history()) == repr(built.history())
    elif isinstance(built, enum.Enum | type) or not hasattr(built, "__dict__"):
        assert loaded == built
    else:
        for name, value in vars(built).items():
            assert_alike(getattr(loaded, name), value)


def as_public_shapes(shape):
    """`get_sampler` gives private subclasses, which must add nothing to the stored classes."""
    if isinstance(shape, list):
        return list(map(as_public_shapes, shape))
    if isinstance(shape, sample.Quantized):
        return sample.Quantized(as_public_shapes(shape.sampler), shape.q)
    assert all(name.startswith("__") for name in vars(type(shape)))
    assert type(shape).__base__ in (sample.Uniform, sample.LogUniform, sample.Normal)
    return type(shape).__base__(**vars(shape))


@pytest.fixture
def data(tmp_path):
    return shutil.copytree(DATA, tmp_path / "data")


def test_every_module_can_still_be_imported():
    modules = json.loads((DATA / "modules.json").read_text())
    assert [name for name in modules if importlib.util.find_spec(name) is None] == []


def test_every_public_class_and_function_loads_as_itself():
    loaded = load("names")
    assert ("waypost.tune", "Tuner") in loaded
    for (module, name), value in loaded.items():
        assert value is getattr(importlib.import_module(module), name)


def test_objects_load_as_this_release_builds_them(tmp_path):
    objects = samples.objects(tmp_path)
    for name in ("samplers", "log_sampler"):
        objects[name] = as_public_shapes(objects[name])
    for name, built in objects.items():
        assert_alike(load(name), built)


def test_a_plain_pickle_load_needs_no_import_first():
    program = "import pickle, sys; print(pickle.load(sys.stdin.buffer))"
    float_of_0_1 = b"cwaypost._domains\nFloat\n."
    output = subprocess.check_output([sys.executable, "-c", program], input=float_of_0_1)
    assert output.decode().strip() == repr(tune.search.sample.Float)


def test_a_name_that_no_release_had_is_an_error():
    with pytest.raises(AttributeError, match="Nothing"):
        pickle.loads(b"cwaypost._domains\nNothing\n.")
    with pytest.raises(ModuleNotFoundError):
        pickle.loads(b"cwaypost._nothing\nFloat\n.")


@pytest.mark.parametrize("name", samples.searchers())
def test_a_searcher_goes_on_from_its_saved_state(name):
    restored, unbroken = samples.searchers()[name], samples.used(samples.searchers()[name])
    restored.restore(DATA / f"saved_{name}.pkl")
    assert restored.suggest("d") == unbroken.suggest("d")


def test_an_elastic_loader_goes_on_with_its_next_epoch():
    loaded, built = load("loader"), samples.loader()
    assert loaded.epoch == 1
    assert [batch.tolist() for batch in loaded] == [batch.tolist() for batch in built]


def test_a_checkpoint_gives_back_its_pickled_leaves(data):
    for checkpoint in (Checkpoint(data / "checkpoint"), load("checkpoint")):
        assert_alike(checkpoint.to_dict()["space"], samples.domains())
        assert_alike(checkpoint.get_preprocessor(), samples.every_stopper())


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="It holds Python 3.11's bytecode.")
def test_a_scripts_function_and_class_find_what_they_use(fit):
    describe, trainable = load("script")
    used = describe(SimpleNamespace(_metrics=1, _search=2))
    assert used == (Checkpoint, tune.report, tune.get_context, tune.uniform, 1, 2)
    (result,) = fit(trainable, stop={"training_iteration": 2})
    assert result.metrics["value"] == 12


def test_results_load_and_read_their_experiment(data):
    pickled = (data / "results.pkl").read_bytes().replace(b"/mnt/data", bytes(data))
    loaded = SimpleNamespace(**pickle.loads(pickled))
    first = loaded.grid[0]
    assert loaded.result.config == loaded.trial.config == first.config
    assert loaded.result.checkpoint.to_dict() == {"state": {"steps": 2}}
    assert len(loaded.result.metrics_dataframe) == 2
    assert loaded.trial.metric_analysis["loss"]["last"] == first.metrics["loss"]
    assert loaded.analysis.best_config == first.config
    assert loaded.handle.trials[0].trial_id == loaded.gc_decision.trial_id == loaded.trial.trial_id
    assert repr(loaded.trial_info.config) == "{'object': range(0, 3)}"
    assert [each.status for each in loaded.controller.get_trials()] == ["ERROR"]
    assert loaded.manager.latest().to_dict() == {"step": 1}
    assert loaded.save_result.checkpoint.to_dict() == {"step": 1}
    for error in (loaded.error, waypost.open_experiment(data / "failed").results()[0].error):
        assert isinstance(error, waypost.TrialError) and isinstance(error, FileNotFoundError)


@pytest.mark.parametrize("name", samples.SEARCHES)
def test_a_restored_tuner_runs_the_stored_code(name, data, capsys):
    waypost.open_experiment(data / name).extend(num_samples=4)
    grid = tune.Tuner.restore(data / name, samples.train).fit()
    assert grid.num_terminated == 4
    assert [each.metrics["training_iteration"] for each in grid] == [2] * 4  # By the stopper.
    assert all(re.fullmatch(r"named_\w+", Path(each.path).name) for each in grid)
    # The callback counts on from its state in callbacks.tar. Trials complete in any order.
    assert sorted(Path(each.path, "count").read_text() for each in grid) == ["1", "2", "3", "4"]
    assert "== Status ==" in capsys.readouterr().out
