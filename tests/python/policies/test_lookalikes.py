"""A constant that looks like a range draws a warning with our spelling."""

import argparse
import re
import types

import numpy as np
import pytest

from waypost import tune
from waypost._space.parameters import first_parameter
from waypost.tune.search import Searcher, TPESearch
from waypost.tune.search.optuna import OptunaSearch


def nothing(config):
    pass


@pytest.fixture
def warnings_for(caplog):
    def plan(space, **options):
        caplog.clear()
        tune.Tuner(nothing, param_space=space, tune_config=tune.TuneConfig(**options))
        return caplog.messages

    return plan


def foreign(module, kind, **attributes):
    """An object with the attributes of a class from a library that the tests do not install."""
    return type(kind, (types.SimpleNamespace,), {"__module__": module})(**attributes)


def hyperopt(name, *arguments):
    def node(name, *arguments):
        return foreign("hyperopt.pyll.base", "Apply", name=name, pos_args=arguments)

    literals = [types.SimpleNamespace(obj=each) for each in arguments]
    return node("float", node("hyperopt_param", "label", node(name, *literals)))


def optuna():
    import optuna

    return optuna.distributions


def scipy():
    import scipy.stats

    return scipy.stats


def ray(name, *arguments):
    """Ray's domains need no cluster, but importing them takes seconds."""
    sampler = foreign("ray.tune.search.sample", "_LogUniform" if "log" in name else "_Uniform")
    kind = "Integer" if "int" in name else "Float"
    lower, upper = arguments
    return foreign("ray.tune.search.sample", kind, lower=lower, upper=upper, sampler=sampler)


ARGS = argparse.Namespace(lr=tune.grid_search([1, 2]), epochs=3)
WRITTEN = [
    ({"min": 0.1, "max": 0.4}, "uniform(0.1, 0.4)"),
    ({"min": 1, "max": 4}, "randint(1, 5)"),
    ({"distribution": "uniform", "min": 1, "max": 4}, "uniform(1.0, 4.0)"),
    ({"distribution": "log_uniform_values", "min": "1e-5", "max": 1}, "loguniform(1e-05, 1.0)"),
    ({"distribution": "log_uniform", "min": -4.605, "max": 0}, "loguniform(0.01, 1.0)"),
    ({"distribution": "q_uniform", "min": 8, "max": 64, "q": 8}, "qrandint(8, 64, 8)"),
    ({"distribution": "normal", "mu": 0, "sigma": 2}, "randn(0, 2)"),
    ({"values": ["a", "b"]}, "choice(['a', 'b'])"),
    ({"_type": "quniform", "_value": [0, 1, 0.5]}, "quniform(0, 1, 0.5)"),
    ({"_type": "choice", "_value": [1, 2]}, "choice([1, 2])"),
    ({"type": "range", "bounds": [0.1, 1.0], "log_scale": True}, "loguniform(0.1, 1.0)"),
    ({"type": "log", "minval": -3, "maxval": -1, "base": 10}, "loguniform(0.001, 0.1)"),
    ({"low": 0.1, "high": 0.5, "log": True}, "loguniform(0.1, 0.5)"),
    ({"loguniform": [0.1, 1]}, "loguniform(0.1, 1)"),
    ("choice(1, 2)", "choice([1, 2])"),
    ("interval(0, 1)", "uniform(0.0, 1.0)"),
    ("tag(log, interval(1e-3, 1))", "loguniform(0.001, 1.0)"),
    ("range(2, 8, 2)", "choice([2, 4, 6])"),
    ("tune.uniform(0, 1)", "uniform(0, 1)"),
    ("0.1,0.01", "choice([0.1, 0.01])"),
    ([0.1, 0.01], "choice([0.1, 0.01])"),
    (np.array([0.5, 0.25]), "choice([0.5, 0.25])"),
    ((1e-4, 0.1, "log-uniform"), "loguniform(0.0001, 0.1)"),
    (range(1, 5), "randint(1, 5)"),
]
BUILT = [
    (lambda: optuna().FloatDistribution(0.1, 1, log=True), "loguniform(0.1, 1.0)"),
    (lambda: optuna().IntDistribution(1, 4), "randint(1, 5)"),
    (lambda: optuna().CategoricalDistribution(["a", None]), "choice(['a', None])"),
    (lambda: scipy().uniform(1, 2), "uniform(1.0, 3.0)"),
    (lambda: scipy().loguniform(0.1, 2), "loguniform(0.1, 2.0)"),
    (lambda: scipy().randint(1, 4), "randint(1, 4)"),
    (lambda: hyperopt("uniform", 0, 1), "uniform(0, 1)"),
    (lambda: hyperopt("loguniform", -4.605, 0), "loguniform(0.01, 1.0)"),
    (lambda: ray("loguniform", 0.1, 1), "loguniform(0.1, 1.0)"),
    (lambda: ray("randint", 1, 4), "randint(1, 4)"),
    (
        lambda: foreign("skopt.space.space", "Real", low=0.1, high=1, prior="log-uniform"),
        "loguniform(0.1, 1.0)",
    ),
    (
        lambda: foreign(
            "ConfigSpace.hyperparameters", "UniformInteger", lower=1, upper=4, log=False
        ),
        "randint(1, 5)",
    ),
]


@pytest.mark.parametrize(
    ("value", "ours"), [*WRITTEN, *(pytest.param(*each, marks=pytest.mark.slow) for each in BUILT)]
)
def test_the_warning_has_our_spelling_which_is_then_searched(value, ours, warnings_for):
    (message,) = warnings_for({"opt": {"lr": value() if callable(value) else value}})
    assert message.startswith("'opt/lr' in the space") and f"write tune.{ours}." in message
    followed = eval(re.search(r"write (.*)\. WAYPOST", message)[1])
    assert first_parameter(followed) is followed and warnings_for({"lr": followed}) == []


@pytest.mark.parametrize(
    ("space", "options", "words"),
    [
        ({"x": tune.uniform}, {}, "was not called"),
        ({"x": type("Settings", (), {"lr": tune.uniform(0, 1)})}, {}, "Give an instance"),
        ({"x": {"grid_search": [1, 2], "seed": 0}}, {}, "no grid"),
        ({"a": argparse.Namespace(x={"min": 0, "max": 2})}, {}, "'a/x'"),
        ({"a": tune.choice([{"x": {"values": [1]}}] * 2)}, {}, "'a/x'"),
        ({**vars(ARGS), "args": ARGS}, {}, "Remove those keys"),
        ({"c": [1, 10], "layers": [8, 4]}, {}, "'c'"),
        ({"c": [1, 10], "epochs": 3}, {"num_samples": 5}, "'c'"),
        ({"depth": range(1, 9), "x": tune.uniform(0, 1)}, {}, "'depth'"),
        ({}, {"search_alg": OptunaSearch({"x": {"min": 0, "max": 2}})}, "'x'"),
    ],
)
def test_other_slips_are_named(space, options, words, warnings_for):
    (message,) = warnings_for(space, **options)
    assert words in message


def test_ordinary_constants_draw_no_warning(warnings_for):
    constants = {
        "layers": [64, 32],
        "betas": (0.9, 0.999),
        "devices": range(4),
        "gpus": "0,1",
        "input_shape": [3, 32],
        "init": "uniform",
        "note": "a choice(1, 2) of sorts",
        "stats": {"min": 0, "max": 1, "mean": 0.5},
        "noise": {"distribution": "normal"},
        "table": {"values": [1, 2], "index": [0, 1]},
        "lr": [0.1, 0.1],
        "make": np.random.uniform,
        "kind": type("Model", (), {"space": {"lr": tune.uniform(0, 1)}}),
    }
    assert warnings_for(constants, num_samples=3) == []
    beside_ranges = {
        "kernel": [3, 5],
        "clip": {"min": -1, "max": 1},
        "cycle": {"min": tune.uniform(0, 1), "max": 2},
        "batch_size": tune.choice([[16, 32], [8, 4]]),
    }
    assert warnings_for(constants | beside_ranges, num_samples=3) == []
    assert warnings_for({"kernel": [3, 5], "lr": 0.1}) == []


def test_a_searcher_that_reads_the_form_gets_no_warning_and_any_can_be_silenced(
    warnings_for, monkeypatch
):
    assert warnings_for({"x": optuna().IntDistribution(1, 4)}, search_alg=OptunaSearch()) == []
    hidden = argparse.Namespace(x=optuna().IntDistribution(1, 4))
    assert len(warnings_for({"a": hidden}, search_alg=OptunaSearch())) == 1
    assert warnings_for({"args": ARGS}) == []
    space = {"x": {"min": 0, "max": 2}, "y": {"values": [1]}, "z": tune.uniform(0, 1)}
    assert warnings_for(space, search_alg=Searcher()) == []
    monkeypatch.setenv("WAYPOST_SILENCE", "space:x")
    assert [each[:3] for each in warnings_for(space, search_alg=TPESearch())] == ["'y'"]
