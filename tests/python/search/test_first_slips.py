"""The slips of a first search each draw a message, whose advice ends it."""

import copy
import os
import pickle
import sys

import pytest

import waypost
from support.cli_helpers import waypost_says
from support.helpers import of
from waypost import WaypostError, tune
from waypost.tune.schedulers import ASHAScheduler, MedianStoppingRule, PopulationBasedTraining

pytestmark = pytest.mark.usefixtures("pickled_by_value")

BY_LOSS = {"metric": "loss", "mode": "min", "verbose": 0, "max_concurrent_trials": 1}
RISING = tune.grid_search([1, 2, 3])


def train(config):
    for _ in range(config.get("epochs", 1)):
        tune.report({"loss": config["x"], "neg_loss": -config["x"]})


@pytest.mark.parametrize(
    ("metric", "mode", "is_named"),
    [("loss", "max", True), ("loss", "min", False), ("neg_loss", "max", False)],
)
def test_a_mode_against_the_metric_s_name_is_named(fit, capsys, metric, mode, is_named):
    fit(train, {"x": 1}, metric=metric, mode=mode, verbose=0)
    said = capsys.readouterr().err
    assert "set the mode to 'min'" in said if is_named else not said


@pytest.mark.parametrize(
    ("scheduler", "epochs", "advice"),
    [
        (ASHAScheduler(), 1, "Report after each epoch"),
        (ASHAScheduler(grace_period=5), 4, "Lower grace_period"),
        (ASHAScheduler(grace_period=4, max_t=4), 4, "Lower grace_period"),
        (MedianStoppingRule(grace_period=1e6), 4, "change time_attr"),
    ],
)
def test_a_scheduler_that_can_stop_nothing_is_named(fit, capsys, scheduler, epochs, advice):
    fit(train, {"x": RISING, "epochs": epochs}, scheduler=scheduler, **BY_LOSS)
    assert capsys.readouterr().err.count(advice) == 1


@pytest.mark.parametrize(
    ("space", "lengths"),
    [
        ({"x": RISING, "epochs": 4}, [4, 1, 1]),
        ({"x": 1, "epochs": tune.grid_search([1, 1, 4])}, [1, 1, 4]),
    ],
)
def test_trials_that_are_short_for_a_reason_are_not(fit, capsys, space, lengths):
    results = fit(train, space, scheduler=ASHAScheduler(), **BY_LOSS)
    assert [each.metrics["training_iteration"] for each in results] == lengths
    assert not capsys.readouterr().err


@pytest.mark.parametrize("done", [True, 1, 32])
def test_an_amount_that_is_called_done_is_named(fit, capsys, done):
    fit(lambda _: tune.report({"done": done}), verbose=0)
    assert ("give it another name" in capsys.readouterr().err) == (done == 32)


@pytest.mark.parametrize("loads", [False, True])
def test_a_checkpoint_that_is_never_loaded_is_named(fit, capsys, first_time, loads):
    def saves(_):
        saved = tune.get_checkpoint() if loads else None
        for step in range(saved.to_dict()["step"] if saved else 0, 2):
            tune.report({"loss": 0}, checkpoint=of(step=step + 1))
            if first_time():
                raise RuntimeError("once")

    (result,) = fit(saves, failure_config=tune.FailureConfig(max_failures=1), **BY_LOSS)
    assert result.metrics["training_iteration"] == (2 if loads else 3)
    assert ("load from tune.get_checkpoint()" in capsys.readouterr().err) != loads


def test_each_wrong_way_to_report_shows_the_right_one(fit):
    (result,) = fit(lambda _: tune.report({}, loss=1), name="keywords", **BY_LOSS)
    assert "Put every metric in the dict" in str(result.error)
    (result,) = fit(lambda _: 1.5, name="bare", **BY_LOSS)
    assert "as in {'loss': number}" in str(result.error)
    results = fit(lambda c: {"loss": c["x"]}, {"x": RISING}, mode="min", verbose=0)
    with pytest.raises(WaypostError, match="Pass metric="):
        results.get_best_result()
    assert results.get_best_result(metric="loss").config == {"x": 1}


def said_of(caplog, space, **options):
    caplog.clear()
    config = pickle.loads(pickle.dumps(copy.copy(tune.TuneConfig(**options))))
    assert type(config.num_samples) is int
    tune.Tuner(train, param_space=space, tune_config=config)
    return caplog.text


def test_a_search_of_one_draw_is_named_unless_that_was_asked_for(caplog):
    space, goal = {"x": tune.uniform(0, 1)}, {"metric": "loss", "mode": "min"}
    assert "Set num_samples" in said_of(caplog, space, **goal)
    assert not said_of(caplog, space, num_samples=1, **goal)
    assert not said_of(caplog, space)
    assert not said_of(caplog, {**space, "epochs": RISING}, **goal)
    given = tune.search.BasicVariantGenerator(points_to_evaluate=[{"x": 0.5}])
    assert not said_of(caplog, space, search_alg=given, **goal)


def test_a_coin_with_one_side_is_named(caplog):
    assert "write tune.randint(0, 2)" in said_of(caplog, {"x": tune.randint(0, 1)})
    assert not said_of(caplog, {"x": tune.randint(0, 2)})


@pytest.mark.parametrize(("start", "is_named"), [(1, True), (1.0, False), (32, False)])
def test_a_fraction_that_pbt_would_truncate_is_named(caplog, start, is_named):
    scheduler = PopulationBasedTraining(hyperparam_mutations={"x": tune.uniform(0, 64)})
    said = said_of(caplog, {"x": start}, scheduler=scheduler)
    assert "Write 1.0" in said if is_named else not said


@pytest.mark.parametrize("kind", ["bool", "json.loads"])
def test_a_flag_that_argparse_always_reads_as_true_is_named(fit, caplog, tmp_path, kind):
    (tmp_path / "fit.py").write_text(
        "import argparse, json\n"
        "parser = argparse.ArgumentParser()\n"
        f"parser.add_argument('--flip', default=False, type={kind})\n"
        "print(f'loss={parser.parse_args().flip:d}')\n"
    )
    command = tune.command([sys.executable, "-S", "fit.py", "--flip", "{flip}"], cwd=tmp_path)
    results = fit(command, {"flip": tune.grid_search([False, True])}, **BY_LOSS)
    assert results[0].metrics["loss"] == (kind == "bool")
    assert ("Use type=json.loads" in caplog.text) == (kind == "bool")


@pytest.mark.parametrize(
    ("slip", "advice", "fixed"),
    [
        ("{x: {choice: [adam sgd]}}", "Put commas", "{x: {choice: [adam, sgd]}}"),
        ("{x: {choice: [1, 2 3]}}", "or quote", "{x: {choice: [1, '2 3', New York]}}"),
        ("{x: uniform(0, 1)}", "write `{uniform: [...]}`", "{x: {uniform: [0, 1]}}"),
        ("\n  x:\n  uniform: [0, 1]", "Indent uniform", "\n  x:\n    uniform: [0, 1]"),
    ],
)
def test_a_space_that_yaml_misreads_is_named(caplog, tmp_path, slip, advice, fixed):
    def said(space):
        (path := tmp_path / "sweep.yaml").write_text(f'command: [echo, "{{x}}"]\nspace: {space}')
        caplog.clear()
        waypost_says("run", path, "--check")
        return caplog.text

    assert advice in said(slip) and not said(fixed)


def test_a_gpu_that_the_code_wants_and_does_not_ask_for_is_named(caplog):
    def picks_device(_):
        return {"device": "cuda" if os.environ["CUDA_VISIBLE_DEVICES"] else "cpu"}

    def said(trainable, gpus):
        caplog.clear()
        waypost.init(num_gpus=gpus)
        tune.Tuner(trainable)
        return caplog.text

    assert "{'cpu': 1, 'gpu': 1}" in said(picks_device, 1)
    assert not said(picks_device, None) and not said(train, 1)
    for resources in ({"cpu": 1, "gpu": 1}, {"cpu": 1}):
        assert not said(tune.with_resources(picks_device, resources), 1)


@pytest.mark.parametrize(("each", "max_t", "reports"), [(5, 6, 6), (5, 30, 30), (1, 6, 6)])
def test_a_max_t_in_epochs_for_reports_of_batches_is_named(fit, capsys, each, max_t, reports):
    def loops(_):
        for _ in tune.steps(6):
            for _ in range(each):
                tune.report({"loss": 0})

    (result,) = fit(loops, scheduler=ASHAScheduler(max_t=max_t), **BY_LOSS)
    assert result.metrics["training_iteration"] == reports
    assert ("Report once a step" in capsys.readouterr().err) == (reports < 6 * each)
