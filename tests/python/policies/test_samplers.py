import copy
import math
import pickle
import statistics

import numpy as np
import pytest

from waypost import UsageError, tune
from waypost._policies.searchers.native import SobolSearch, TPESearch

LINE = {"x": tune.uniform(0, 1)}
both = pytest.mark.parametrize("kind", [TPESearch, SobolSearch])


class Tree:
    pass


class Forest:
    pass


def search(searcher, trials, loss=lambda config: config["x"]):
    configs = []
    for _ in range(trials):
        configs.append(searcher.suggest("trial"))
        searcher.on_trial_complete("trial", {"loss": loss(configs[-1])})
    return configs


def mean_x(searcher):
    return statistics.mean(copy.deepcopy(searcher).suggest(str(i))["x"] for i in range(5))


def test_tpe_finds_the_best_of_a_mixed_conditional_space():
    space = {
        "optimizer": {"lr": tune.loguniform(1e-6, 1), "shift": tune.randn(0, 2)},
        "layers": (tune.randint(1, 9), [tune.choice([16, 32, 64, 128])]),
        "model": tune.choice([Tree, {"kind": Forest, "trees": tune.qlograndint(10, 1000, 10)}]),
    }

    def loss(config):
        depth, (width,) = config["layers"]
        trees = 10 if config["model"] is Tree else config["model"]["trees"]
        gaps = [math.log10(config["optimizer"]["lr"]) + 3, config["optimizer"]["shift"] - 1]
        gaps += [(depth - 6) / 2, math.log2(width / 64), math.log10(trees / 200)]
        return sum(gap**2 for gap in gaps)

    def best(kind, seed):
        return min(search(kind(space, "loss", "min", seed=seed), 150, loss), key=loss)

    found = [best(TPESearch, seed) for seed in range(9)]
    by_sobol = [best(SobolSearch, seed) for seed in range(9)]
    assert statistics.median(map(loss, found)) < statistics.median(map(loss, by_sobol)) / 10
    assert min(found, key=loss)["model"]["kind"] is Forest
    assert min(found, key=loss)["layers"] == (6, [64])


@pytest.mark.parametrize("result", [lambda x: {"val/acc": x}, lambda x: {"val": {"acc": x}}])
@pytest.mark.parametrize(("mode", "end"), [("min", 0), ("max", 1)])
def test_tpe_follows_the_metric_and_mode_that_it_is_offered(result, mode, end):
    searcher = TPESearch(seed=0)
    assert searcher.set_search_properties("val/acc", mode, LINE)
    for trial in map(str, range(30)):
        searcher.on_trial_complete(trial, result(np.float32(searcher.suggest(trial)["x"])))
    assert mean_x(searcher) == pytest.approx(end, abs=0.2)


def test_its_own_settings_win_over_those_offered():
    searcher = TPESearch(LINE, mode="min", seed=3, n_startup_trials=np.int64(4))
    assert not searcher.set_search_properties("loss", "max", {"x": tune.uniform(0, 2)})
    assert searcher.set_search_properties("other", "max", {"x": tune.uniform(0, 1)})
    described = {"kind": "tpe", "seed": 3, "metric": "loss", "mode": "min", "n_startup_trials": 4}
    assert searcher._describe() == described


@both
def test_its_seed_or_else_the_experiments_fixes_the_configs(kind):
    def configs(seed, experiment_seed=None):
        searcher = kind(LINE, "loss", "min", seed=seed)
        searcher._experiment_seed = experiment_seed
        return search(searcher, 15)

    assert configs(0) == configs(0, 5) == configs(None, 0) != configs(1)
    assert configs(None) != configs(None)


@both
@pytest.mark.parametrize("trials", [0, 1, 25])
def test_a_pickled_or_restored_searcher_goes_on_alike(kind, trials, tmp_path):
    space = {**LINE, "model": tune.choice([Tree, Forest, (1, b"x")])}
    searcher = kind(space, "loss", "min", [{"x": 0.5}, {"model": Forest}], seed=1)
    search(searcher, trials, lambda config: math.inf if config["x"] > 0.8 else config["x"])
    running = [searcher.suggest("running")] if trials else []
    searcher.save(tmp_path / "state")
    restored = kind()
    restored.restore(tmp_path / "state")
    futures = []
    for each in (pickle.loads(pickle.dumps(searcher)), restored, searcher):
        futures.append(search(each, 10))
        for _ in running:
            each.on_trial_complete("running", {"loss": -1})
        futures[-1] += search(each, 10)
    assert futures[0] == futures[1] == futures[2]


@both
def test_preset_points_come_first_with_the_rest_drawn(kind):
    space = {"a": {"b": tune.uniform(0, 1), "c": tune.randint(5, 6)}, "m": tune.choice([{"p": 1}])}
    points = [{"a": {"b": 7}, "m": {"q": 2}}, {"a/b": 0.25}]
    first, second, third = search(kind(space, "loss", "min", points, seed=0), 3, lambda _: 0)
    assert first == {"a": {"b": 7, "c": 5}, "m": {"q": 2}}
    assert second == {"a": {"b": 0.25, "c": 5}, "m": {"p": 1}}
    assert third["a"]["b"] == SobolSearch(space, seed=0).suggest("first")["a"]["b"]


@both
def test_sample_from_values_are_left_for_the_engine(kind):
    computed = tune.sample_from(lambda: 1)
    space = {"a": computed, "b": {"c": computed, "d": Tree}, "e": [computed, 2]}
    assert kind(space, "loss", "min").suggest("t") == {"b": {"d": Tree}, "e": [computed, 2]}


def test_evaluated_points_teach_tpe_about_objects():
    searcher = TPESearch({**LINE, "net": {"m": tune.choice([Tree, Forest])}}, "loss", "min", seed=0)
    for i in range(40):
        searcher.add_evaluated_point({"x": i / 40, "net/m": (Tree, Forest)[i % 2]}, -(i % 2))
    assert searcher.suggest("t")["net"]["m"] is Forest


@pytest.mark.parametrize("ending", [{"error": True}, {"pruned": True, "intermediate_values": [-9]}])
def test_failed_and_pruned_points_rank_below_finished_ones(ending):
    searcher = TPESearch(LINE, "loss", "min", seed=0)
    for x in np.linspace(0, 1, 40):
        searcher.add_evaluated_point({"x": x}, x, **(ending if x < 0.7 else {}))
    assert mean_x(searcher) > 0.6


def test_a_result_without_the_metric_counts_as_a_failure_with_a_warning(caplog):
    searcher = TPESearch(LINE, "loss", "max", seed=0)
    for trial in map(str, range(40)):
        x = searcher.suggest(trial)["x"]
        searcher.on_trial_complete(trial, {"loss" if x < 0.5 else "other": x})
    assert mean_x(searcher) < 0.6
    assert "no 'loss'" in caplog.text


@pytest.mark.slow
def test_sobol_points_are_as_even_as_scipys():
    from scipy.stats import qmc

    searcher = SobolSearch({f"x{i}": tune.uniform(0, 1) for i in range(6)}, seed=0)
    points = [list(searcher.suggest(str(i)).values()) for i in range(256)]
    scipys = qmc.discrepancy(qmc.Sobol(6, seed=0).random(256))
    assert qmc.discrepancy(points) < 1.3 * scipys
    assert qmc.discrepancy(np.random.default_rng(0).random((256, 6))) > 4 * scipys


def test_sobol_runs_each_point_at_every_point_of_the_grid():
    configs = search(SobolSearch({**LINE, "g": tune.grid_search(["a", "b", "c"])}), 24)
    assert [config["g"] for config in configs] == ["a", "b", "c"] * 8
    xs = [config["x"] for config in configs]
    assert xs[0::3] == xs[1::3] == xs[2::3]
    assert sorted(int(8 * x) for x in xs[0::3]) == list(range(8))


def complete(result, trial="t"):
    searcher = TPESearch(LINE, "loss", "min")
    searcher.suggest("t")
    searcher.on_trial_complete(trial, result)


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda: TPESearch({"a": tune.grid_search([1])}), "'a' cannot be a grid_search. Use ch"),
        (lambda: TPESearch([1]), "space must be a dict"),
        (lambda: TPESearch(metric=["a", 1]), "metric must be a metric's name"),
        (lambda: TPESearch(mode="best"), "mode must be one of"),
        (lambda: TPESearch(n_startup_trials=-1), "n_startup_trials must be a whole number"),
        (lambda: SobolSearch(seed=0.5), "seed must be a whole number"),
        (lambda: SobolSearch(points_to_evaluate={"x": 1}), "must be a list of dicts"),
        (lambda: SobolSearch(points_to_evaluate=[1]), "must be a dict"),
        (lambda: SobolSearch().suggest("t"), "has no space"),
        (lambda: TPESearch(LINE, "loss").suggest("t"), "needs a metric and a mode"),
        (lambda: complete({"loss": "low"}), "'loss' must be a number"),
        (lambda: complete({"loss": 1}, "other"), "no running trial 'other'"),
    ],
)
def test_bad_input_is_refused_with_its_cause(act, message):
    with pytest.raises(UsageError, match=message):
        act()
