"""A scheduler says so when it cuts trials short, does nothing, or leaves a declared range."""

import pickle

import pytest

from support.helpers import of
from waypost import tune
from waypost.tune import schedulers

pytestmark = pytest.mark.usefixtures("pickled_by_value")

SEARCH = {"metric": "score", "mode": "max", "seed": 0, "max_concurrent_trials": 1, "verbose": 0}


def loops(config):
    loop = range if config.get("plain") else tune.steps
    for step in loop(config["steps"]):
        if step % config.get("every", 1) == 0:
            tune.report({"score": 1, "epoch": step + 1})


@pytest.mark.parametrize(
    ("scheduler", "config", "stop", "said"),
    [
        (schedulers.ASHAScheduler(), {"steps": 300}, {"training_iteration": 200}, "max_t=200"),
        (schedulers.ASHAScheduler(), {"steps": 300}, None, "max_t=300"),
        ("hyperband", {"steps": 200, "every": 2}, None, "after 81, its default max_t"),
        ("asha", {"steps": 300, "plain": True}, None, "after 100, its default max_t"),
        (schedulers.ASHAScheduler("epoch"), {"steps": 300}, None, "'epoch' reached 100"),
    ],
)
def test_a_default_max_t_that_cuts_trials_is_named(fit, capsys, scheduler, config, stop, said):
    fit(loops, config, scheduler=scheduler, stop=stop, num_samples=2, **SEARCH)
    warnings = capsys.readouterr().err
    assert said in warnings and warnings.count("WAYPOST_SILENCE=limit:max_t") == 1


def test_the_default_max_t_is_named_long_before_it_is_reached(fit, capsys):
    fit(loops, {"steps": 300}, scheduler="asha", stop=lambda _, row: row["epoch"] == 3, **SEARCH)
    assert "tune.steps(300) will make 300 reports" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("options", "config", "stop", "reports"),
    [
        ({"max_t": 300}, {"steps": 300}, None, 300),
        ({"max_t": 100}, {"steps": 300}, None, 100),
        ({"stop_last_trials": False}, {"steps": 120}, None, 120),
        ({}, {"steps": 100}, None, 100),
        ({}, {"steps": 1000, "every": 10}, None, 100),
        ({}, {"steps": None}, None, 100),
        ({}, {"steps": 300, "plain": True}, {"training_iteration": 100}, 100),
    ],
)
def test_a_max_t_that_was_chosen_or_cuts_nothing_is_not(
    fit, capsys, options, config, stop, reports
):
    (result,) = fit(
        loops, config, scheduler=schedulers.ASHAScheduler(**options), stop=stop, **SEARCH
    )
    assert result.metrics["training_iteration"] == reports and not capsys.readouterr().err


def test_a_default_max_t_is_a_plain_number_that_a_copy_still_knows_as_the_default():
    scheduler = pickle.loads(pickle.dumps(schedulers.ElasticScheduler(schedulers.ASHAScheduler())))
    assert scheduler._default_max_t() == 100 and type(scheduler._base.max_t) is int
    scheduler._base.max_t = 300
    assert scheduler._default_max_t() is None


def pbt(interval=1, **options):
    options.setdefault("hyperparam_mutations", {"momentum": tune.uniform(0.9, 0.99)})
    return schedulers.PopulationBasedTraining(
        "training_iteration", perturbation_interval=interval, resample_probability=0, **options
    )


def climbs(config):
    tune.track(state={})
    for _ in tune.steps(3):
        tune.report({"score": config["momentum"]})


def pb2(interval):
    return schedulers.PB2(
        "training_iteration", perturbation_interval=interval, hyperparam_bounds={"momentum": [0, 1]}
    )


@pytest.mark.parametrize("make", [pbt, pb2])
def test_a_population_that_saves_nothing_is_named_after_the_first_interval(fit, capsys, make):
    def train(config):
        for step in range(1, 5):
            saves = step == config["saves_at"]
            tune.report({"score": 0}, checkpoint=of(step=step) if saves else None)
        raise RuntimeError("so the trial never gets to its end")

    fit(train, {"saves_at": None}, scheduler=make(2), num_samples=2, **SEARCH)
    assert capsys.readouterr().err.count("has saved nothing in its first") == 1
    stop = {"training_iteration": 3}
    fit(train, {"saves_at": 3}, name="saves", scheduler=make(2), num_samples=2, stop=stop, **SEARCH)
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("scheduler", "trials", "said"),
    [
        (pbt(), 1, "Raise num_samples"),
        (pbt(4), 2, "Lower perturbation_interval"),
        (pbt(burn_in_period=4), 2, "first ranks trials at 4"),
    ],
)
def test_a_population_that_cannot_clone_says_why(fit, capsys, scheduler, trials, said):
    fit(climbs, scheduler=scheduler, num_samples=trials, **SEARCH)
    assert capsys.readouterr().err.count(said) == 1


def clip(config):
    return {"momentum": min(max(config["momentum"], 0.9), 0.99)}


@pytest.mark.parametrize(
    ("options", "stays"),
    [
        ({}, False),
        ({"keep_in_range": True}, True),
        ({"custom_explore_fn": clip}, True),
        ({"keep_in_range": True, "hyperparam_mutations": {"momentum": lambda: 0.95}}, True),
    ],
    ids=["default", "kept", "clipped", "function"],
)
def test_a_mutation_stays_in_its_range_or_is_named(fit, capsys, options, stays):
    results = fit(climbs, scheduler=pbt(synch=True, **options), num_samples=2, **SEARCH)
    assert all(0.9 <= result.config["momentum"] <= 0.99 for result in results) == stays
    said = capsys.readouterr().err
    assert not said if stays else said.count("keep_in_range=True") == 1
