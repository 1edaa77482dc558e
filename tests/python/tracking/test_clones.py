"""A clone is its donor with a new config, and an extended trial is told of a spent schedule."""

import collections
import random
import types

import numpy as np
import pytest

import waypost
from waypost import tune

pytestmark = pytest.mark.usefixtures("pickled_by_value")


@pytest.fixture
def clone(fit, tmp_path):
    """Runs a donor for its two steps, and then a clone for each change, up to step 4."""

    def run(train, config, *changes):
        (donor,) = fit(train, config, resume=True, verbose=0)
        for change in changes:
            waypost.open_experiment(tmp_path / "run").clone(donor, config=change, iterations=4)
        return list(fit(train, config, resume=True, verbose=0))

    return run


def draws_when_tracked(config):
    split = np.random.random()
    tune.track(state={})
    for _ in tune.steps(2):
        tune.report({"split": split, "draw": random.random()})


def draws_by_hand(config):
    split = np.random.random()
    for _ in tune.steps(2):
        saved = tune.Checkpoint.from_dict({"x": 0})
        tune.report({"split": split, "draw": random.random()}, checkpoint=saved)


@pytest.mark.parametrize("train", [draws_when_tracked, draws_by_hand])
def test_clones_build_what_the_donor_built_and_then_draw_their_own(clone, fit, tmp_path, train):
    first_clone = clone(train, {}, None, None)[1]
    waypost.open_experiment(tmp_path / "run").clone(first_clone, iterations=6)
    results = fit(train, {}, resume=True)
    assert len({each.metrics["split"] for each in results}) == 1
    draws = [draw for each in results for draw in each.metrics_dataframe["draw"]]
    assert len(set(draws)) == len(draws) == 8


def test_a_new_setting_takes_effect_or_is_named(clone, capsys):
    def train(config):
        ema = types.SimpleNamespace(decay=config["decay"], shadow=np.random.random(3))
        state = {"epsilon": config["epsilon"], "scale": np.array(config["decay"])}
        state["weights"] = np.full(3, config["decay"])
        tune.track(ema=ema, state=state)
        for _ in tune.steps(2):
            ema.shadow *= ema.decay
            state["epsilon"] /= 2
            tune.report({"used": [ema.decay, float(state["scale"])], "epsilon": state["epsilon"]})

    _, changed = clone(train, {"decay": 0.5, "epsilon": 16.0}, {"decay": 0.9, "epsilon": 1.0})
    assert (changed.metrics["used"], changed.metrics["epsilon"]) == ([0.9, 0.9], 1.0)
    said = capsys.readouterr().err
    assert "another 'state/epsilon'" in said and "another 'state/weights'" in said
    assert said.count("WAYPOST_SILENCE") == 2


def test_another_shape_is_refused_unless_the_array_grew_or_is_constant(clone, capsys):
    def train(config):
        replay, state = collections.deque(), {"w": np.zeros(config["width"]), "log": np.zeros(0)}
        state["mask"] = np.ones(config["classes"])
        tune.track(state=state, buffers={"replay": replay})
        for step in tune.steps(2):
            replay.append(step)
            state["w"] += 1
            state["log"] = np.append(state["log"], step)
            tune.report({"sizes": [len(replay), len(state["log"]), len(state["mask"])]})

    _, same, wider = clone(train, {"width": 2, "classes": 5}, {"classes": 6}, {"width": 3})
    assert same.metrics["sizes"] == [4, 4, 6]
    assert "'state/w' is float64[3] here, and was float64[2]" in str(wider.error)
    assert "WAYPOST_SILENCE" not in capsys.readouterr().err


@pytest.mark.slow(seconds=8)
def test_only_a_spent_schedule_is_named_when_a_trial_is_extended(fit, tmp_path, capsys):
    def train(config):
        import torch

        optimizer = torch.optim.SGD([torch.zeros(1, requires_grad=True)], 0.1)
        start, end = (1.0, 0.0) if config["name"] == "decay" else (0.1, 1.0)
        schedule = torch.optim.lr_scheduler.LinearLR(optimizer, start, end, 2)
        tune.track(optimizer=optimizer, **{config["name"]: schedule})
        for _ in tune.steps(2):
            optimizer.step()
            schedule.step()
            tune.report({})

    space = {"name": tune.grid_search(["warm_up", "decay"])}
    results = fit(train, space, resume=True, max_concurrent_trials=1)
    assert "is spent" not in capsys.readouterr().err
    waypost.open_experiment(tmp_path / "run").extend(list(results), iterations=3)
    fit(train, space, resume=True, max_concurrent_trials=1)
    assert "00001: It was extended, but its learning-rate" in capsys.readouterr().err


@pytest.mark.slow(seconds=4)
def test_a_clone_that_loads_its_donors_rate_by_hand_is_named(clone, capsys):
    def train(config):
        import torch

        weight = torch.zeros(1, requires_grad=True)
        optimizer = torch.optim.SGD([weight], lr=config["lr"], momentum=config["momentum"])
        if checkpoint := tune.get_checkpoint():
            optimizer.load_state_dict(checkpoint.to_dict())
            if config["sets_it"]:
                optimizer.param_groups[0]["momentum"] = config["momentum"]
        for _ in tune.steps(2):
            tune.report({}, checkpoint=tune.Checkpoint.from_dict(optimizer.state_dict()))

    usual = {"lr": 0.1, "momentum": 0.9, "sets_it": False}
    clone(train, usual, {"lr": 0.2}, {"momentum": 0.5, "sets_it": True})
    said = capsys.readouterr().err
    assert "has lr=0.2, but it trains with its donor's 0.1" in said and "momentum" not in said
