"""Distributions inside objects are drawn, or refused before any trial."""

import argparse
import collections
import dataclasses
import enum
import functools
import re
import threading
import types
from collections.abc import MutableMapping
from typing import Any, NamedTuple

import numpy as np
import pytest

import waypost
from support.cli_helpers import as_json
from waypost import UsageError, tune
from waypost.tune.schedulers import PopulationBasedTraining
from waypost.tune.search import BasicVariantGenerator, Repeater, SobolSearch, TPESearch
from waypost.tune.search.optuna import OptunaSearch

pytestmark = pytest.mark.usefixtures("pickled_by_value")

BEST = {"metric": "loss", "mode": "min"}


@dataclasses.dataclass(frozen=True)
class Adam:
    lr: Any
    size: Any = 3

    @property
    def double(self):
        return 2 * self.size


@dataclasses.dataclass(frozen=True)
class Sgd(Adam):
    pass


@dataclasses.dataclass(slots=True)
class Slotted:
    lr: Any
    size: int


class Pair(NamedTuple):
    lr: Any
    size: int


class Plain:
    def __init__(self, lr, size):
        self.lr, self.size, self._lock = lr, size, None


class Dotted(dict):
    def __getattr__(self, name):
        if name not in self:
            raise AttributeError(name)
        return self[name]


class Wrapping(MutableMapping):
    def __init__(self, **values):
        self._values = values

    def __getitem__(self, key):
        return self._values[key]

    def __setitem__(self, key, value):
        self._values[key] = value

    def __delitem__(self, key):
        del self._values[key]

    def __iter__(self):
        return iter(self._values)

    def __len__(self):
        return len(self._values)


def with_attrs(**values):
    import attrs

    return attrs.make_class("Frozen", list(values), frozen=True, slots=True)(**values)


def with_pydantic(**values):
    pydantic = pytest.importorskip("pydantic")
    fields = dict.fromkeys(values, (Any, ...))
    return pydantic.create_model("Model", __config__={"frozen": True}, **fields)(**values)


def with_omegaconf(**values):
    from omegaconf import OmegaConf

    return OmegaConf.create(values, flags={"allow_objects": True, "readonly": True})


def read(settings, name):
    return settings[name] if hasattr(settings, "keys") else getattr(settings, name)


def nothing(config):
    pass


def loss_of(config):
    return {"loss": config["opt"].lr}


@pytest.mark.parametrize(
    "make",
    [
        *(Adam, Slotted, Pair, Plain, Dotted, Wrapping),
        *(argparse.Namespace, types.SimpleNamespace, collections.UserDict),
        *(with_attrs, with_pydantic, with_omegaconf),
        lambda **values: types.MappingProxyType(values),
        lambda **values: type("WithClassAttributes", (), values)(),
    ],
)
def test_each_kind_of_object_is_copied_with_drawn_values(make):
    original = make(lr=tune.grid_search([0.1, 0.2]), size=tune.randint(7, 8))
    searcher = SobolSearch({"outer": [argparse.Namespace(inner=original)]})
    drawn = [searcher.suggest(trial)["outer"][0].inner for trial in "ab"]
    assert [type(each) for each in drawn] == [type(original)] * 2
    assert [(read(each, "lr"), read(each, "size")) for each in drawn] == [(0.1, 7), (0.2, 7)]
    assert repr(read(original, "size")) == "randint(7, 8)"


@pytest.mark.slow
def test_trials_results_status_and_a_resume_see_the_fields(fit, tmp_path):
    def space(upper=1):
        model = argparse.Namespace(
            width=tune.grid_search([8, 16]),
            heads=tune.sample_from(lambda config: config["model"].width * config["opt"].double),
        )
        return {"opt": tune.choice([Adam(tune.uniform(0, upper)), Sgd(0.5)]), "model": model}

    def train(config):
        return {**loss_of(config), "seen": repr(config)}

    fit(train, space(), seed=0, num_samples=2, **BEST)
    results = fit(train, space(), seed=0, num_samples=3, resume=True, **BEST)
    assert [each.metrics["seen"] for each in results] == [repr(each.config) for each in results]
    assert {type(each.config["opt"]) for each in results} == {Adam, Sgd}
    assert [each.config["model"].heads for each in results] == [48, 96] * 3
    assert results.get_dataframe()["config/model/width"].tolist() == [8, 16] * 3
    assert as_json("status", tmp_path / "run")["trials"][1]["parameters"]["model/width"] == 16
    with pytest.raises(UsageError, match="space/opt: was"):
        fit(train, space(2), seed=0, resume=True, **BEST)
    with pytest.raises(UsageError, match="Pass the same param_space"):
        tune.Tuner.restore(tmp_path / "run", train).fit()
    restored = tune.Tuner.restore(tmp_path / "run", train, param_space=space()).fit()
    assert restored[5].config == results[5].config


@pytest.mark.slow
@pytest.mark.parametrize(
    "make", [BasicVariantGenerator, TPESearch, OptunaSearch, lambda **k: Repeater(TPESearch(**k))]
)
def test_searchers_take_objects_as_points_and_replay_them(make, fit, capfd):
    for samples in (2, 3):
        options = [Adam(tune.uniform(0, 1)), Sgd(tune.uniform(0, 1)), Sgd(tune.uniform(2, 3), 9)]
        searcher = make(points_to_evaluate=[{"opt": Sgd(2.5, 9)}])
        results = fit(
            loss_of,
            {"opt": tune.choice(options)},
            **{"search_alg": searcher, "num_samples": samples, "resume": True, **BEST},
        )
    assert results[0].config["opt"] == Sgd(2.5, 9)
    assert len({each.metrics["loss"] for each in results}) == 3
    assert "recorded" not in capfd.readouterr().err


def test_tpe_learns_the_class_and_its_fields():
    options = [Adam(tune.uniform(0, 1)), Sgd(tune.uniform(0, 1))]
    searcher = TPESearch({"opt": tune.choice(options)}, **BEST, seed=0)
    for i in range(40):
        searcher.add_evaluated_point({"opt": (Sgd, Adam)[i % 2](i / 40)}, i % 2 + i / 40)
    drawn = searcher.suggest("t")["opt"]
    assert type(drawn) is Sgd and drawn.lr < 0.3


@pytest.mark.slow
@pytest.mark.parametrize("lr", [tune.uniform(0.1, 0.2), 0.1], ids=["drawn", "constant"])
def test_pbt_changes_a_field(lr, fit):
    def train(config):
        tune.track(state={})
        for _ in tune.steps(3):
            tune.report({"loss": config["rank"], "lr": config["opt"].lr, "n": config["opt"].size})

    def explore(config):
        config["opt"].size += 1
        return config

    scheduler = PopulationBasedTraining(
        "training_iteration",
        perturbation_interval=2,
        hyperparam_mutations={"opt": {"lr": [5.0]}},
        custom_explore_fn=explore,
        synch=True,
    )
    space = {"opt": Adam(lr), "rank": tune.grid_search([0, 1])}
    clone = fit(train, space, scheduler=scheduler, **BEST)[1]
    assert (clone.config["opt"], clone.metrics["lr"], clone.metrics["n"]) == (Adam(5.0, 4), 5.0, 4)


def test_what_post_init_derives_follows_the_drawn_value_and_nothing_is_applied_twice():
    @dataclasses.dataclass
    class Settings:
        lr: Any
        steps: int
        peak: Any = dataclasses.field(init=False)

        def __post_init__(self):
            self.steps *= 10
            self.peak, self.name = self.lr, f"lr={self.lr}"

    drawn = SobolSearch({"s": Settings(tune.uniform(0, 1), 2)}).suggest("t")["s"]
    assert (drawn.peak, drawn.name, drawn.steps) == (drawn.lr, f"lr={drawn.lr}", 20)


def test_an_interpolation_follows_the_drawn_value_or_is_refused():
    cfg = with_omegaconf(opt={"lr": tune.uniform(0, 1)}, log={"name": "at-${opt.lr}"})
    for space in (cfg, {"log": cfg.log}):
        with pytest.raises(UsageError, match=r"'log/name' is .* \{\"cfg\": cfg\}"):
            tune.Tuner(nothing, param_space=space)
    drawn = SobolSearch({"cfg": cfg}).suggest("t")["cfg"]
    assert drawn.log.name == f"at-{drawn.opt.lr}" and 0 <= drawn.opt.lr < 1
    whole = with_omegaconf(a={"grid_search": [1, 2]}, b={"c": {"grid_search": [3]}}, d=4, e="${d}")
    drawn = SobolSearch(whole).suggest("t")
    assert (drawn["a"], drawn["b"].c, drawn["e"]) == (1, 3, 4)


def test_what_sample_from_returns_is_drawn_throughout(fit):
    space = {
        "depth": 30,
        "widths": tune.sample_from(lambda spec: [tune.choice([1, 2])] * spec.config.depth),
        "opt": tune.sample_from(lambda: Adam(tune.uniform(0, 1))),
    }
    (result,) = fit(loss_of, space, seed=0)
    assert set(result.config["widths"]) == {1, 2}
    assert result.metrics["loss"] == result.config["opt"].lr
    assert tune.choice([{"a": tune.randint(4, 5)}]).sample() == {"a": 4}
    with pytest.raises(UsageError, match=r"Use tune\.choice"):
        fit(nothing, {"x": tune.sample_from(lambda: [tune.grid_search([1, 2])])})


class Uncopyable:
    def __init__(self, lr):
        self.lr = lr

    def __deepcopy__(self, memo):
        raise TypeError("it holds a connection")


@pytest.mark.parametrize(
    ("wrap", "where"),
    [
        (lambda lr: {lr}, "'x' has uniform.* in a set"),
        (lambda lr: functools.partial(Adam, lr=lr), "in a partial"),
        (lambda lr: Adam(tune.randint(0, 2), frozenset([lr])), "'x/size' has .* a frozenset"),
        (lambda lr: np.array([lr]), "in a ndarray"),
        (lambda lr: enum.Enum("Level", {"LOW": lr}).LOW, "in a Level"),
        (Uncopyable, "it holds a connection"),
    ],
)
def test_what_cannot_be_drawn_draws_a_warning(wrap, where, caplog):
    tune.Tuner(nothing, param_space={"x": wrap(tune.uniform(0, 1))})
    (message,) = caplog.messages
    assert re.search(f"{where}.* key of its own", message)


def test_a_distribution_as_a_key_is_refused():
    with pytest.raises(UsageError, match="in a dict's key"):
        tune.Tuner(nothing, param_space={"x": {tune.uniform(0, 1): 1}})


def test_odd_values_in_a_space_stop_no_search(fit):
    class Attributes(dict):
        __getattr__ = dict.__getitem__

    @dataclasses.dataclass(eq=False)
    class Node:
        links: list

    root = Node([])
    root.links += [Node([root]) for _ in range(10)]
    space = {
        "attributes": Attributes(lr=tune.uniform(0, 1)),
        "cycle": root,
        "ambiguous": {"min": 1, "max": 2, "log": np.array([True, False])},
        "make": functools.partial(lambda noise: noise.sample(), tune.uniform(5, 6)),
    }
    (result,) = fit(lambda config: {"sum": config["attributes"]["lr"] + config["make"]()}, space)
    assert 5 <= result.metrics["sum"] <= 7


def test_a_bound_distribution_draws_a_warning_and_the_advice_works(fit, caplog):
    def train(config, noise):
        return {"loss": config["make"]().lr, "noise": noise().sample()}

    noise = tune.uniform(5, 6)
    for bound in (noise, Adam([noise]), tune.grid_search([1])):
        for bind in (tune.with_parameters, functools.partial):
            tune.Tuner(bind(train, noise=bound))
            assert "'noise' has" in caplog.text and "Move it there" in caplog.text
            caplog.clear()
    space = {
        "lr": tune.uniform(0, 1),
        "make": tune.sample_from(lambda config: lambda lr=config["lr"]: Adam(lr)),
    }
    (result,) = fit(tune.with_parameters(train, noise=lambda: noise), space)
    assert result.metrics["loss"] == result.config["lr"] and result.metrics["noise"] >= 5
    assert not caplog.text


def test_objects_that_only_refer_to_the_space_or_have_no_distribution_stay_as_they_are(caplog):
    space = {"lr": tune.grid_search([1, 2])}
    owner = Plain(space, threading.Lock())
    constants = {"owner": owner, "opt": Adam(0.1), "pair": Pair(1, 2), "dotted": Dotted(a=1)}
    constants["args"] = argparse.Namespace(**space)
    space |= constants
    drawn = SobolSearch(space).suggest("t")
    assert all(drawn[key] is value for key, value in constants.items())
    tune.Tuner(tune.with_parameters(lambda config, owner: None, owner=owner), param_space=space)
    assert [each.split()[0] for each in caplog.messages] == ["'args'"]


@pytest.mark.slow
def test_a_search_that_was_stored_with_plain_containers_resumes_with_them(fit):
    """Release 0.1 stored a subclass that held a distribution as the plain container."""
    lr = tune.uniform(0, 1)
    fit(nothing, {"a": {"lr": lr, "_b": 1}, "p": (lr, 2), "opt": Adam(0.1)})
    space = {"a": Dotted(lr=lr, _b=1), "p": Pair(lr, 2), "opt": Adam(0.1)}
    config = fit(nothing, space, num_samples=2, resume=True)[1].config
    assert list(map(type, config.values())) == [dict, tuple, Adam]


@pytest.mark.slow
def test_check_resume_takes_an_object_and_warns_once(caplog):
    def train(config):
        tune.track(state={})
        for _ in tune.steps(2):
            tune.report(loss_of(config))

    space = {"opt": Adam(tune.grid_search([1, 2])), "lr": [0.1, 0.2]}
    assert tune.check_resume(train, space, steps=2).ok
    assert caplog.text.count("'lr' in the space") == 1


@pytest.mark.slow
def test_a_command_and_a_reader_without_the_code_see_a_field(fit, tmp_path):
    command, space = tune.command(["echo", "loss={opt/lr}"]), {"opt": Adam(tune.uniform(0, 1))}
    fit(command, space)
    experiment = waypost.open_experiment(tmp_path / "run")
    assert experiment.trials[0].config["opt"]["lr"] == experiment.results()[0].metrics["loss"]
