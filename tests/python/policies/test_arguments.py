"""Each argument of the schedulers, stoppers and results has its effect, or draws a message."""

import dataclasses
import math
from pathlib import Path

import pytest

from support.helpers import of
from waypost import tune
from waypost.tune import schedulers, stopper

pytestmark = pytest.mark.usefixtures("pickled_by_value")

POPULATION = {"time_attr": "training_iteration", "perturbation_interval": 2, "synch": True}
SHARED = {"time_attr": "half", "metric": "other", "mode": "min"}
FOR_POPULATIONS = {
    **SHARED,
    "perturbation_interval": 3,
    "quantile_fraction": 0,
    "custom_explore_fn": lambda config: {"x": 0.5},
    "log_config": False,
    "synch": False,
}
# Each scheduler, and another value for each of its arguments.
CHANGES = {
    "asha": (
        schedulers.ASHAScheduler(max_t=4, reduction_factor=2),
        {
            **SHARED,
            "max_t": 3,
            "grace_period": 2,
            "reduction_factor": 20,
            "brackets": 30,
            "stop_last_trials": False,
            "promote": 1,
        },
    ),
    "hyperband": (
        schedulers.HyperBandScheduler(max_t=2, reduction_factor=2),
        {**SHARED, "max_t": 3, "reduction_factor": 20, "stop_last_trials": False},
    ),
    "median": (
        schedulers.MedianStoppingRule("training_iteration", None, None, 1, 2, 99),
        {
            **SHARED,
            "grace_period": 2,
            "min_samples_required": 4,
            "min_time_slice": 0,
            "hard_stop": False,
        },
    ),
    "pbt": (
        schedulers.PopulationBasedTraining(
            hyperparam_mutations={"x": tune.uniform(0.9, 1)}, resample_probability=0, **POPULATION
        ),
        {
            **FOR_POPULATIONS,
            "burn_in_period": 3,
            "hyperparam_mutations": {"x": [0.25]},
            "resample_probability": 1,
            "perturbation_factors": (2, 0.5),
            "keep_in_range": True,
        },
    ),
    "pb2": (
        schedulers.PB2(hyperparam_bounds={"x": [0, 1]}, **POPULATION),
        {**FOR_POPULATIONS, "hyperparam_bounds": {"x": [2, 3]}},
    ),
}


def train(config):
    tune.track(state={})
    for step in tune.steps(5):
        tune.report({"score": config["x"], "other": -config["x"], "half": (step + 1) / 2})


@pytest.mark.slow(seconds=2)
@pytest.mark.parametrize("kind", CHANGES)
def test_each_argument_of_a_scheduler_changes_the_search(fit, kind):
    def outcome(name, scheduler):
        results = fit(
            train,
            {"x": tune.grid_search([0.5, 0.9, 0.1, 0.8, 0.3, 0.6])},
            name=name,
            metric="score",
            mode="max",
            scheduler=scheduler,
            seed=0,
            max_concurrent_trials=1,
            reuse_actors=True,
        )
        assert not results.errors
        rows = [result._history() for result in results]
        keys = ("training_iteration", "iterations_since_restore", "score")
        logs = list(Path(results.experiment_path).glob("pbt_policy_*"))
        return [[[row[key] for key in keys] for row in each] for each in rows], bool(logs)

    scheduler, changes = CHANGES[kind]
    assert {field.name for field in dataclasses.fields(scheduler)} <= {*changes, "require_attrs"}
    usual = outcome("usual", scheduler)
    assert usual == outcome("again", scheduler)
    for name, value in changes.items():
        assert outcome(name, dataclasses.replace(scheduler, **{name: value})) != usual, name


@pytest.mark.parametrize("kind", ["pbt", "pb2"])
@pytest.mark.parametrize("required", [True, False])
def test_require_attrs_fails_a_trial_that_lacks_the_time(fit, kind, required):
    scheduler = dataclasses.replace(CHANGES[kind][0], time_attr="epoch", require_attrs=required)
    assert fit(train, metric="score", mode="max", scheduler=scheduler).num_errors == required


def test_a_flag_that_is_text_draws_a_warning(caplog):
    schedulers.ASHAScheduler(promote="no")
    assert caplog.text.count("promote='no' is read as True") == 1


VALUES = [5, 4, 3, 3, 3, 3, 3, 3, 3]


@pytest.mark.parametrize(
    ("rule", "stops_at"),
    [
        (stopper.MaximumIterationStopper(2), 2),
        (stopper.TrialPlateauStopper("x"), 6),
        (stopper.TrialPlateauStopper("x", std=0.5), 5),
        (stopper.TrialPlateauStopper("x", num_results=2), 4),
        (stopper.TrialPlateauStopper("x", grace_period=8), 8),
        (stopper.TrialPlateauStopper("x", metric_threshold=2, mode="min"), None),
        (stopper.TrialPlateauStopper("x", metric_threshold=2, mode="max"), 6),
        (stopper.ExperimentPlateauStopper("x", top=2), 4),
        (stopper.ExperimentPlateauStopper("x", top=3), 5),
        (stopper.ExperimentPlateauStopper("x", top=2, std=1), 2),
        (stopper.ExperimentPlateauStopper("x", top=2, mode="max"), None),
        (stopper.ExperimentPlateauStopper("x", top=2, patience=3), 6),
    ],
)
def test_each_argument_of_a_stopper_moves_the_stop(rule, stops_at):
    stops = (count for count, x in enumerate(VALUES, 1) if rule("trial", {"x": x}))
    assert next(stops, None) == stops_at


def test_an_infinite_value_is_not_among_a_plateaus_best():
    rule = stopper.ExperimentPlateauStopper("x", top=2)
    assert [rule("trial", {"x": x}) for x in (-math.inf, 1, 1)] == [False, False, True]


@pytest.mark.parametrize("options", [{"mode": "min"}, {"std": 0}])
def test_a_plateau_stopper_names_an_argument_that_does_nothing(caplog, options):
    stopper.TrialPlateauStopper("x", **options)
    assert f"ignored:{next(iter(options))}" in caplog.text


def test_each_argument_of_the_results_has_its_effect_or_a_message(fit, caplog):
    def curves(config):
        for x in config["curve"]:
            tune.report({"x": x}, checkpoint=of(x=x))

    grid = fit(curves, {"curve": tune.grid_search([[9, 1], [3, 5, 2]])}, metric="x", mode="max")
    analysis = tune.ExperimentAnalysis(grid.experiment_path)
    first, second = analysis.trials
    assert grid.get_best_result(scope="all") is grid.get_best_result(mode="min") is grid[0]
    assert analysis.get_best_trial() is second and analysis.get_best_trial(scope="avg") is first
    assert analysis.get_best_config("training_iteration", "min") == first.config
    assert analysis.get_best_config(scope="all") == first.config
    assert list(grid.get_dataframe("x", "max")["x"]) == [9, 5]
    assert list(analysis.dataframe(mode="min")["x"]) == [1, 2]
    assert analysis.get_all_configs(prefix=True)[first.trial_id] == {"config": first.config}
    assert analysis.get_best_checkpoint(second).to_dict() == {"x": 5}
    assert analysis.get_best_checkpoint(second, "training_iteration", "min").to_dict() == {"x": 3}
    assert analysis.get_last_checkpoint().to_dict() == {"x": 2}
    assert analysis.get_last_checkpoint(first) == analysis.get_last_checkpoint(None, "x", "min")
    assert grid[0].get_best_checkpoint("x", "min").to_dict() == {"x": 1}
    other = tune.ExperimentAnalysis(
        grid.experiment_path, trials=analysis.trials, default_mode="min"
    )
    assert other.best_config == first.config
    assert not caplog.messages

    grid.get_dataframe("x")
    grid.get_dataframe("absent", "max")
    analysis.get_best_checkpoint(first, "absent")
    tune.ExperimentAnalysis(grid.experiment_path, trials=[first])
    topics = [message.split("WAYPOST_SILENCE=")[1].split()[0] for message in caplog.messages]
    assert topics == ["ignored:metric", *["unreported:absent"] * 2, "ignored:trials"]
