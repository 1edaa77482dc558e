import pickle
import shutil
from pathlib import Path

import numpy as np
import psutil
import pytest

import waypost
from support.helpers import history, of
from waypost import tune
from waypost._util.errors import UsageError


@pytest.mark.slow
@pytest.mark.parametrize("library", ["numpy", "torch"])
def test_parameters_are_shared_and_a_change_stays_in_its_trial(library, fit):
    def train(config, data):
        total = float(data.sum())
        data[0] += 1
        maps = psutil.Process().memory_maps()
        mapped = sum(each.rss for each in maps if "waypost-trainable" in each.path)
        anonymous = sum(each.anonymous for each in maps if "waypost-trainable" in each.path)
        return {"total": total, "mapped": mapped, "copied": anonymous}

    data = __import__(library).ones(10**7, dtype=float)
    for result in fit(tune.with_parameters(train, data=data), num_samples=3):
        assert (result.metrics["total"], result.config) == (10**7, {})
        assert result.metrics["mapped"] >= data.nbytes > 10 * result.metrics["copied"]


def test_bundles_are_granted_together(fit):
    def train(config):
        return {"bundles": tune.get_context().get_trial_resources().bundles}

    factory = tune.PlacementGroupFactory([{"CPU": 1, "GPU": 0}, {"CPU": 1}])
    assert fit(tune.with_resources(train, factory))[0].metrics["bundles"] == [{"CPU": 1}] * 2
    with pytest.raises(UsageError, match="CPU"):
        fit(tune.with_resources(train, tune.PlacementGroupFactory([{"CPU": 1}] * 3)))
    with pytest.raises(ValueError, match="bundle"):
        tune.PlacementGroupFactory([])


def test_chosen_names_are_kept_apart_and_found_again(fit, tmp_path):
    def train(config):
        tune.report({"name": tune.get_context().get_trial_name()}, checkpoint=of(x=config["x"]))

    results = fit(
        train,
        {"x": tune.grid_search([1, 2])},
        trial_name_creator=lambda trial: f"x is {trial.config['x']}",
        trial_dirname_creator=lambda trial: "same",
    )
    assert [result.metrics["name"] for result in results] == ["x is 1", "x is 2"]
    for x, result in enumerate(results, 1):
        assert tune.Result.from_path(result.path).checkpoint.to_dict() == {"x": x}
    assert waypost.open_experiment(tmp_path / "run").verify() == []


@pytest.mark.slow
def test_run_starts_from_a_checkpoint_that_may_then_go(tmp_path, first_time):
    def train(config):
        state = {"weights": np.zeros(2)}
        tune.track(state=state)
        if tune.get_checkpoint() and first_time():
            raise ValueError
        for _ in tune.steps(2):
            state["weights"] += 1
            tune.report({"sum": state["weights"].sum()})

    tune.register_trainable("adds", train)
    first = tune.run("adds", name="first", storage_path=tmp_path)
    second = {"name": "second", "storage_path": tmp_path}
    with pytest.raises(tune.TuneError, match="Trials did not complete"):
        tune.run("adds", restore=first.get_last_checkpoint().path, **second)
    shutil.rmtree(first.experiment_path)
    results = tune.Tuner.restore(tmp_path / "second", train, resume_errored=True).fit()
    assert history(results[0], "sum") == [6, 8]


@pytest.mark.slow
@pytest.mark.parametrize(("resume", "status"), [(True, "ERROR"), ("AUTO+ERRORED", "TERMINATED")])
def test_run_resumes_as_its_text_says(resume, status, tmp_path, first_time):
    options = {"name": "run", "storage_path": tmp_path, "raise_on_failed_trial": False}
    for _ in range(2):
        analysis = tune.run(lambda config: 1 / (not first_time()), resume=resume, **options)
    assert [trial.status for trial in analysis.trials] == [status]


@pytest.mark.slow
def test_experiments_run_one_after_another(tmp_path):
    specs = {
        name: {"run": lambda config: config, "config": {"x": name}, "storage_path": tmp_path}
        for name in ("a", "b")
    }
    trials = tune.run_experiments(specs)
    assert [(Path(each.path).parts[-3], each.last_result["x"]) for each in trials] == [
        ("a", "a"),
        ("b", "b"),
    ]


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"num_sample": 2}, "num_samples"),
        ({"resume": "LATER"}, "resume must be"),
        ({"export_formats": ["model"]}, "Export from"),
        ({"restore": "nowhere"}, "nowhere"),
        ({"callbacks": [tune.Callback]}, "an instance"),
    ],
)
def test_run_refuses_what_it_cannot_do(options, cause, tmp_path):
    with pytest.raises(waypost.WaypostError, match=cause):
        tune.run(print, storage_path=tmp_path, **options)
    assert list(tmp_path.iterdir()) == []


def test_an_analysis_can_be_pickled(tmp_path):
    space = {"kind": tune.grid_search([int, float])}
    analysis = tune.run(
        lambda config: 1 + (config["kind"] is float),
        config=space,
        mode="max",
        storage_path=tmp_path,
    )
    assert analysis.best_trial.metric_analysis
    copy = pickle.loads(pickle.dumps(analysis))
    assert copy.get_best_config() == {"kind": float}
    assert [trial.metric_analysis["_metric"]["max"] for trial in copy.trials] == [1, 2]


@pytest.mark.slow
def test_seeding_numpy_repeats_the_configs_but_not_the_ids(fit):
    results = []
    for _ in range(3):
        np.random.seed(0)
        results += fit(lambda config: 1, {"x": tune.uniform(0, 1)})
    assert len({result.config["x"] for result in results}) == 1
    assert len({result.metrics["trial_id"] for result in results}) > 1


def test_empty_resources_are_the_default(fit):
    def train(config):
        return tune.get_context().get_trial_resources().required_resources

    assert fit(tune.with_resources(train, {}))[0].metrics["CPU"] == 1
