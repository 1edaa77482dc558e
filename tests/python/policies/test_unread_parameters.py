"""A parameter that no code reads is named before any training."""

import dataclasses
import functools
import re

import pytest

from waypost import tune

RATE = tune.uniform(0, 1)
SPACE = {"lr": RATE, "decay": RATE, "epochs": 3}


@pytest.fixture
def said(caplog):
    def check(trainable, space=SPACE, **options):
        caplog.clear()
        tune.Tuner(trainable, param_space=space, tune_config=tune.TuneConfig(**options))
        return caplog.text

    return check


def rate_of(scale, settings):
    return rate_of(0, settings) if scale else settings["lr"]


class Model:
    def __init__(self, settings):
        self.rate = settings["lr"]


class Keeper:
    def __init__(self, settings):
        self.settings = settings


def hard_codes(config, data=None):
    print(config)
    return config["lr"] + 0.01


def uses_helpers(config):
    return rate_of(1, config) + rate_of(0, settings=config) + Model(config).rate


class Steps(tune.Trainable):
    def setup(self, config):
        self.epochs = config["epochs"]

    def step(self):
        return {"loss": self.config.get("lr") / self.epochs}


class FullSteps(Steps):
    @property
    def decay(self):
        return self.config["decay"]


@pytest.mark.parametrize(
    "trainable",
    [
        hard_codes,
        uses_helpers,
        Steps,
        tune.with_resources(tune.with_parameters(hard_codes, data=1), {"cpu": 1}),
        lambda config: config["lr"],
    ],
)
def test_an_unread_parameter_is_named(said, trainable):
    assert re.findall(r"never reads '(\w+)'", said(trainable)) == ["decay"]
    assert not said(trainable, {"lr": RATE, "epochs": 3})


def test_a_misspelt_key_is_named_with_the_one_that_is_read(said):
    def train(config):
        return config.get("dropout", 0) + config.get("epochs", 1) + config["model"]["depth"]

    warnings = said(train, {"dropuot": RATE, "epoch": 9, "model": {"depth": 1, "width": RATE}})
    assert re.findall(r"never reads '(.+?)'", warnings) == ["dropuot", "epoch", "model/width"]
    assert "Did you mean 'dropout'?" in warnings and "Did you mean 'epochs'?" in warnings
    assert not said(train, {"dropout": RATE, "epochs": 9, "model": {"depth": RATE}})


def test_a_mutation_of_an_unread_key_is_named(said):
    scheduler = tune.schedulers.PopulationBasedTraining(hyperparam_mutations={"rate": RATE})
    assert "never reads 'rate'" in said(hard_codes, {"lr": RATE}, scheduler=scheduler)


def test_a_function_in_the_space_that_reads_nothing_hides_nothing(said):
    assert "never reads 'decay'" in said(hard_codes, SPACE | {"lr": tune.sample_from(lambda _: 1)})


def logged(function):
    @functools.wraps(function)
    def wrapper(*arguments):
        return function(*arguments), arguments[0]["decay"]

    return wrapper


def shadows(config):
    rate_of = dict
    return rate_of(config)


def reads_later(config):
    return [lambda: config["lr"] + config.pop("decay")]


@pytest.mark.parametrize(
    "trainable",
    [
        lambda config: dict(**config),
        lambda config: [config[key] for key in ("lr", "decay")],
        lambda config: list(config.items()),
        lambda config: Keeper(config),
        lambda config: rate_of(*[], config),
        lambda config: locals(),
        lambda _: print(),
        lambda config: None,
        logged(hard_codes),
        shadows,
        reads_later,
        FullSteps,
        eval("lambda config: 0"),
        tune.with_resources(hard_codes, lambda config: {"cpu": config["decay"]}),
    ],
)
def test_code_that_may_read_it_draws_nothing(said, trainable):
    assert not said(trainable)


@dataclasses.dataclass
class Settings:
    width: int

    def build(self):
        return self.width


@pytest.mark.parametrize(
    "space",
    [
        {"power": RATE, "lr": tune.sample_from(lambda config: 10 ** config["power"])},
        {"power": RATE, "lr": tune.sample_from(lambda spec: 10**spec.config.power)},
        {"lr": Settings(RATE)},
        {"lr": RATE, "note": "unused", "repeat": tune.grid_search([1, 2])},
        {"lr": RATE, "seed": tune.randint(0, 99), "copy": tune.grid_search([0, 1, 2])},
    ],
)
def test_parameters_with_another_use_draw_nothing(said, space):
    assert not said(lambda config: config["lr"].build(), space)
