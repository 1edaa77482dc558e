"""What scripts and libraries take from Ray beside its searches."""

import importlib
import math
import os
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import waypost
from waypost import UsageError, tune
from waypost.tune.schedulers import ResourceChangingScheduler
from waypost.tune.search import sample
from waypost.tune.search.variant_generator import parse_spec_vars
from waypost.tune.utils import flatten_dict, unflatten_dict
from waypost.tune.utils.mock_trainable import MyTrainableClass

pytestmark = pytest.mark.usefixtures("pickled_by_value")


def test_get_gives_the_value_as_it_was_put():
    class Data:
        def __init__(self):
            self.rows, self.array = [1], np.asfortranarray(np.eye(2))

    ref = waypost.put(data := Data())
    data.rows.append(2)
    data.array[:] = 0
    waypost.get(ref).rows.append(3)
    first, second = waypost.get([ref, ref], timeout=0)
    assert (type(first), first.rows, first.array.tolist()) == (Data, [1], [[1, 0], [0, 1]])
    assert np.shares_memory(first.array, second.array)
    assert not first.array.flags.writeable
    with pytest.raises(UsageError, match="what put returned"):
        waypost.get(data)
    with pytest.raises(UsageError, match="can be pickled"):
        waypost.put(threading.Lock())


def test_trials_map_what_was_put_and_a_resume_notices_a_change(fit, capsys):
    def search(value):
        captured, in_space = (waypost.put(np.full(2**17, each)) for each in (value, 2))

        def train(config):
            arrays = waypost.get([captured, config["data"]])
            maps = [line.split() for line in Path("/proc/self/maps").read_text().splitlines()]
            spans = [[int(n, 16) for n in row[0].split("-")] for row in maps if "memfd" in str(row)]
            mapped = [any(a <= each.ctypes.data < b for a, b in spans) for each in arrays]
            return {"last": [int(each[-1]) for each in arrays], "mapped": mapped}

        last = fit(train, {"data": in_space}, resume=True, reuse_actors=True)[0].metrics
        return last["last"], last["mapped"], "captured" in capsys.readouterr().err

    assert search(1) == search(1) == ([1, 2], [True, True], False)
    assert search(5)[2]


def test_init_declares_what_the_queries_and_the_trials_see(fit, tmp_path, monkeypatch):
    def train(config):
        import in_working_dir

        return {"seen": [waypost.get_gpu_ids(), os.environ["FOR_TRIALS"], in_working_dir.NUMBER]}

    monkeypatch.setattr(sys, "path", list(sys.path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    (tmp_path / "in_working_dir.py").write_text("NUMBER = 7")
    environment = {"env_vars": {"FOR_TRIALS": "yes"}, "working_dir": tmp_path}
    waypost.init(num_cpus=3, num_gpus=2, runtime_env=environment, _temp_dir="/none", _memory=1)
    amounts = waypost.cluster_resources()
    assert waypost.available_resources().keys() == amounts.keys() == {"CPU", "GPU", "memory"}
    assert (amounts["CPU"], amounts["GPU"], waypost.get_gpu_ids()) == (3, 2, [])
    assert fit(tune.with_resources(train, {"gpu": 2}))[0].metrics["seen"] == [[0, 1], "yes", 7]
    assert "FOR_TRIALS" not in os.environ
    waypost.init(num_gpus=0)
    assert "GPU" not in waypost.cluster_resources()
    for wrong in ({"env_vars": {"A": 1}}, {"working_dir": "s3://bucket/code.zip"}):
        with pytest.raises(UsageError, match=next(iter(wrong))):
            waypost.init(runtime_env=wrong)


def test_cloudpickle_takes_a_lambda():
    assert waypost.cloudpickle.loads(waypost.cloudpickle.dumps(lambda: 3))() == 3


def test_the_classes_of_domains_build_what_the_functions_do():
    pairs = [
        (sample.Float(0, 1).uniform(), tune.uniform(0, 1)),
        (sample.Float(1, 9).loguniform().quantized(0.5), tune.qloguniform(1, 9, 0.5)),
        (sample.Float(None, None).normal(1, 2).quantized(1), tune.qrandn(1, 2, 1)),
        (tune.sample.Integer(0, 9), tune.randint(0, 9)),
        (sample.Integer(1, 9).loguniform(), tune.lograndint(1, 9)),
        (sample.Categorical(["a", "b"]).uniform(), tune.choice(["a", "b"])),
    ]
    for built, usual in pairs:
        assert built.sample(size=9, random_state=0) == usual.sample(size=9, random_state=0)
    for wrong in (lambda: sample.Float(0, 1).normal(), lambda: sample.Float(None, None).uniform()):
        with pytest.raises(UsageError):
            wrong()


def test_the_class_of_a_sampler_tells_the_kind_of_domain():
    kinds = sample.Integer, sample.Categorical, sample.Float
    classes = [*(each.default_sampler_cls for each in kinds), sample.Float._LogUniform]
    domains = tune.randint(0, 3), tune.choice([1]), tune.uniform(0, 1), tune.loguniform(1, 2)
    matches = [[isinstance(each.sampler, kind) for kind in classes] for each in domains]
    assert matches == np.eye(4, dtype=bool).tolist()


def test_a_space_is_taken_apart():
    x = tune.uniform(0, 1)
    space = {"a": {"x": x, "n": 1}, "b": [2, tune.grid_search([3, 4])], "c": {"d": 5}}
    constants, domains, ((path, grid),) = parse_spec_vars(space)
    assert constants == [(("a", "n"), 1), (("b", 0), 2), (("c",), {"d": 5})]
    assert (domains, path, grid.categories) == ([(("a", "x"), x)], ("b", 1), [3, 4])


def test_dicts_are_flattened_and_nested_again():
    nested = {"a": {"b": [1, 2]}, "c/d": 3}
    assert unflatten_dict(flatten_dict(nested, delimiter="."), ".") == nested
    assert flatten_dict(nested, flatten_list=True) == {"a/b/0": 1, "a/b/1": 2, "c/d": 3}
    with pytest.raises(UsageError, match="c/d"):
        flatten_dict(nested, prevent_delimiter=True)


def test_what_the_examples_of_ray_use(fit):
    def grow(controller, trial, result, scheduler):
        return {"CPU": scheduler._base_trial_resources.head_cpus + 1}

    scheduler, stop = ResourceChangingScheduler(None, grow), {"training_iteration": 3}
    (result,) = fit(MyTrainableClass, {"height": 2, "width": 3}, scheduler=scheduler, stop=stop)
    assert result.metrics["episode_reward_mean"] == 2 * math.tanh(1)
    assert result.metrics["iterations_since_restore"] < 3


def test_a_space_with_paths_is_restored_without_being_given(fit, first_time, tmp_path):
    def train(config):
        assert not first_time()
        return {"name": config["data"][0].name}

    fit(train, {"data": [Path("/data/é b")]})
    (result,) = tune.Tuner.restore(tmp_path / "run", train, restart_errored=True).fit()
    assert result.metrics["name"] == "é b"


def test_trials_with_only_nan_or_no_report(fit):
    space = {"reports": tune.grid_search([False, True])}
    results = fit(lambda config: {"loss": math.nan} if config["reports"] else None, space)
    assert results[0].metrics["done"] is True
    assert results.get_best_result("loss", "min", filter_nan_and_inf=False) is results[1]


@pytest.mark.parametrize(
    ("older", "present"),
    [
        ("air.callbacks.mlflow", "air.integrations.mlflow"),
        ("air.callbacks.wandb", "air.integrations.wandb"),
        ("tune.sample", "tune.search.sample"),
        ("tune.suggest.variant_generator", "tune.search.variant_generator"),
        ("tune.trial", "tune.experiment"),
        ("tune.utils.util", "tune.utils"),
    ],
)
def test_an_older_path_leads_to_the_same_objects(older, present):
    older, present = (importlib.import_module(f"waypost.{each}") for each in (older, present))
    assert {getattr(older, name) is getattr(present, name) for name in older.__all__} == {True}
