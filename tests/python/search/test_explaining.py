"""Importances, advice, and how each trial ended."""

import copy
import csv
import math
import random
import time

import pytest

from support.cli_helpers import as_json, complaint, printed, waypost_says
from waypost import UsageError, WaypostError, tune
from waypost.tune.schedulers import ASHAScheduler, TrialScheduler
from waypost.tune.search import BasicVariantGenerator, GPSearch, TPESearch
from waypost.tune.search.optuna import OptunaSearch

UNIT = tune.uniform(0, 1)
CUBE = {"a": UNIT, "b": UNIT, "c": UNIT}


@pytest.fixture
def search(fit, pickled_by_value):
    def run(loss, space=CUBE, samples=100, epochs=None, **options):
        def train(config):
            for epoch in range(1, 1 + (epochs or 1)):
                value = loss(config, epoch) if epochs else loss(config)
                tune.report(value if isinstance(value, dict) else {"loss": value})

        usual = {"metric": "loss", "mode": "min", "seed": 0, "max_concurrent_trials": 1}
        return fit(train, space, num_samples=samples, reuse_actors=True, **usual | options)

    return run


def noise(config, *more):
    return random.Random(repr((config, more))).gauss(0, 1)


def advice(results, kind):
    found = as_json("explain", results.experiment_path)["advice"]
    return {each["parameter"]: each["message"] for each in found if each["kind"] == kind}


def slope(config):
    return 2 * config["a"] + config["b"]


def bowl(config):
    return (config["a"] - 0.8) ** 2 + (config["b"] - 0.3) ** 2 + (config["c"] - 0.5) ** 2


def ishigami(config):
    a, b, c = (math.pi * (2 * config[name] - 1) for name in "abc")
    return math.sin(a) + 7 * math.sin(b) ** 2 + 0.1 * c**4 * math.sin(a)


def optimizers(config):
    chosen = config["optimizer"]
    return 3 * chosen["lr"] + (2 * (chosen["momentum"] - 0.5) if "momentum" in chosen else 0)


SLOPE_SHARES = {"a": 0.8, "b": 0.2, "c": 0}
# Each is a loss, a space and the total effects that follow from them, scaled to sum to 1.
KNOWN = {
    "a slope": (slope, CUBE, SLOPE_SHARES),
    "Ishigami's function": (ishigami, CUBE, {"a": 0.448, "b": 0.356, "c": 0.196}),
    "a pure interaction": (
        lambda c: (c["a"] - 0.5) * (c["b"] - 0.5),
        CUBE,
        {"a": 0.5, "b": 0.5, "c": 0},
    ),
    "a log scale": (
        lambda c: slope({**c, "a": math.log10(c["a"]) / 6}),
        CUBE | {"a": tune.loguniform(1e-6, 1)},
        SLOPE_SHARES,
    ),
    "categories": (
        lambda c: slope({**c, "a": (c["a"] in "wy") / math.sqrt(3)}),
        CUBE | {"a": tune.choice(list("wxyz")), "c": tune.choice(list("abcdefghijkl"))},
        SLOPE_SHARES,
    ),
    "a sample_from": (slope, CUBE | {"a": tune.sample_from(lambda: random.random())}, SLOPE_SHARES),
    "a conditional parameter": (
        optimizers,
        {"c": UNIT, "optimizer": tune.choice([{"lr": UNIT}, {"lr": UNIT, "momentum": UNIT}])},
        {"optimizer/lr": 0.75, "optimizer/momentum": 0.167, "optimizer": 0.083, "c": 0},
    ),
}


@pytest.mark.parametrize("name", KNOWN)
def test_importances_recover_the_known_answer(search, caplog, name):
    loss, space, expected = KNOWN[name]
    found = search(loss, space, 250).importances()
    assert found == pytest.approx(expected, abs=0.06)
    assert sum(found.values()) == pytest.approx(1)
    assert list(found.values()) == sorted(found.values(), reverse=True)
    assert found.explained > 0.85 and max(found.errors.values()) < 0.05 and not caplog.text


def test_a_grid_is_like_any_other_parameter(search):
    space = {name: tune.grid_search([0.5, 0, 1, 0.25, 0.75]) for name in "ab"}
    space["c"] = tune.choice([str(number) for number in range(40)])
    found = search(slope, space, 5).importances()
    assert found == pytest.approx(SLOPE_SHARES, abs=0.02)
    assert copy.deepcopy(found).errors == found.errors


@pytest.mark.parametrize("seed", range(3))
def test_a_searcher_that_finds_the_best_at_once_does_not_change_the_answer(search, seed):
    results = search(slope, samples=40, search_alg=GPSearch(), seed=seed)
    analysis = tune.ExperimentAnalysis(results.experiment_path)
    assert analysis.importances(metric="loss", mode="min") == pytest.approx(SLOPE_SHARES, abs=0.08)


@pytest.mark.slow
def test_a_searcher_that_crowds_its_trials_does_not_change_the_answer(search):
    def loss(config):
        return 2 * (config["a"] - 0.5) ** 2 + (config["b"] - 0.5) ** 2

    found = search(loss, samples=300, search_alg=TPESearch()).importances()
    assert found == pytest.approx(SLOPE_SHARES, abs=0.08)


@pytest.mark.slow
def test_parameters_that_only_a_searcher_knows_of_count(search):
    def space(trial):
        return {name: trial.suggest_float(name, 0, 1) for name in "abc"} | {"fixed": 1}

    found = search(slope, {}, 40, search_alg=OptunaSearch(space)).importances()
    assert list(found) == ["a", "b", "c"]


@pytest.mark.slow
@pytest.mark.parametrize("early", [0, 2, 6])
def test_trials_that_were_stopped_early_count_by_where_they_were_heading(search, early):
    def loss(config, epoch):
        return slope(config) + (5 + early * config["c"]) * (1 / epoch - 1 / 16)

    results = search(loss, samples=200, epochs=16, scheduler=ASHAScheduler(max_t=16))
    assert results.importances() == pytest.approx(SLOPE_SHARES, abs=0.1)


def test_a_few_trials_that_blow_up_do_not_hide_the_rest(search):
    def loss(config):
        return slope(config) if config["c"] < 0.97 else math.nan if config["a"] > 0.5 else 1e30

    results = search(loss, CUBE | {"d": UNIT}, 300)
    found = results.importances()
    assert found["c"] > found["d"] and found["a"] > found["d"] and found["a"] > 0.05
    assert {*advice(results, "no_effect")} <= {"d"}


def test_pure_noise_is_not_trusted_and_draws_no_advice_on_parameters(search, caplog, capsys):
    results = search(noise)
    assert "What mattered" not in capsys.readouterr().out
    assert results.importances().explained < 0.1 and "deserve little trust" in caplog.text
    assert "deserve little trust" in printed("explain", results.experiment_path)
    assert not advice(results, "edge") and not advice(results, "no_effect")


def test_without_a_basis_there_are_no_importances(search):
    with pytest.raises(WaypostError, match="need 4 trials"):
        search(slope, samples=3).importances()
    results = search(lambda _: 0.1, samples=12, name="flat")
    with pytest.raises(WaypostError, match="All trials have the same 'loss'"):
        results.importances()
    with pytest.raises(WaypostError, match="Did you mean 'loss'"):
        results.importances("los")
    assert "Did you mean 'loss'" in complaint("explain", results.experiment_path, "--metric", "los")
    assert "the same 'loss'" in complaint("explain", results.experiment_path, code=3)


def test_each_objective_is_explained(search):
    goal = {"metric": ["loss", "size"], "mode": ["min", "min"]}
    limits = {"time": (None, 0.9)}
    results = search(
        lambda c: {"loss": c["a"], "size": c["b"], "time": c["c"]},
        CUBE | {"d": UNIT},
        **goal,
        constraints=limits,
    )
    with pytest.raises(UsageError, match="Pass one as metric="):
        results.importances()
    assert results.importances("size")["b"] > 0.98
    assert results.importances(metric="time", mode="max")["c"] > 0.98
    found = as_json("explain", results.experiment_path)["importances"]
    assert [(each["metric"], next(iter(each["shares"]))) for each in found] == [
        ("loss", "a"),
        ("size", "b"),
    ]
    assert list(advice(results, "no_effect")) == ["d"]
    assert "to time" in printed(
        "explain", results.experiment_path, "--metric", "time", "--mode", "min"
    )


def test_advice_names_edges_and_idle_parameters_in_the_summary_too(search, capsys):
    space = {"a": tune.loguniform(1e-4, 1e-2), "b": tune.choice([16, 64, 32]), "c": UNIT}
    results = search(lambda c: -math.log10(c["a"]) + math.log2(c["b"]), space, 60)
    edges = advice(results, "edge")
    assert (
        "upper edge of its range, 0.01" in edges["a"]
        and "lower edge of its range, 16" in edges["b"]
    )
    assert list(edges) == ["a", "b"] and list(advice(results, "no_effect")) == ["c"]
    summary = capsys.readouterr().out
    assert "What mattered to loss: b" in summary and edges["a"] in summary


@pytest.mark.parametrize("searcher", [None, GPSearch, TPESearch])
def test_a_smooth_optimum_within_the_ranges_draws_no_false_advice(search, searcher):
    results = search(bowl, search_alg=searcher and searcher())
    assert not any(advice(results, kind) for kind in ("edge", "no_effect", "noise"))


def test_a_parameter_that_matters_only_among_the_good_trials_is_not_called_idle(search):
    results = search(lambda c: 100 * (c["a"] > 0.6) + c["b"])
    assert results.importances()["b"] < 0.02 and "b" not in advice(results, "no_effect")


@pytest.mark.parametrize("source", ["curves", "repeats", "scatter"])
def test_advice_says_when_the_best_are_within_noise(search, source):
    if source == "curves":
        results = search(lambda c, epoch: bowl(c) + 0.05 * noise(c, epoch), samples=30, epochs=12)
    elif source == "repeats":
        space = {"a": tune.grid_search([0, 0.01, 1])}
        results = search(lambda c: c["a"] + random.gauss(0, 0.05), space, 6)
    else:
        results = search(lambda c: bowl(c) + 0.05 * noise(c))
    deviation = advice(results, "noise")[None].partition("by about ")[2].split()[0]
    assert 0.025 < float(deviation) < 0.1


@pytest.mark.parametrize(
    ("order", "count", "is_said"), [(1, 99, True), (-1, 99, False), (1, 20, False)]
)
def test_advice_says_when_the_search_was_still_improving(search, order, count, is_said):
    searcher = BasicVariantGenerator([{"a": a} for a in range(20)[::order]])
    results = search(lambda c: -c["a"], {"a": tune.randint(0, count)}, 20, search_alg=searcher)
    said = advice(results, "improving").get(None, "")
    assert ("its last fifth took loss from -15 to -19" in said) == is_said == bool(said)


def test_a_small_effect_that_decides_among_the_best_is_not_called_none(search):
    space = {"a": UNIT, "act": tune.choice(["relu", "tanh"]), "c": UNIT}
    for seed in range(4):
        results = search(
            lambda c: (6 * c["a"] - 3) ** 2 + 0.1 * (c["act"] == "tanh"),
            space,
            40,
            seed=seed,
            name=str(seed),
        )
        assert list(advice(results, "no_effect")) == ["c"]


def test_advice_names_the_values_with_which_trials_fail(search):
    def loss(config):
        return 1 / 0 if config["batch"] == 256 else slope(config)

    results = search(loss, CUBE | {"batch": tune.choice([32, 64, 128, 256])}, 50)
    failed = results.num_errors
    assert (
        f"{failed} of the {failed} trials with batch=256 failed"
        in advice(results, "failures")["batch"]
    )
    assert list(advice(results, "no_effect")) == ["c"]
    results = search(lambda c: math.nan if c["c"] > 0.7 else slope(c), name="nan")
    assert "with c >= 0.7" in advice(results, "failures")["c"]
    results = search(lambda c: math.nan if noise(c) > 1 else slope(c), name="at random")
    assert not advice(results, "failures")


class EndsAll(tune.Stopper):
    calls = 0

    def __call__(self, trial_id, result):
        self.calls += 1
        return False

    def stop_all(self):
        return self.calls > 2


def test_a_trial_that_the_end_of_the_search_stops_is_not_put_down_to_a_scheduler(search):
    def loss(config, epoch):
        time.sleep(0.001)
        return 1

    (result,) = search(loss, samples=1, epochs=10**6, stop=EndsAll())
    assert result.stop_reason in ("search_ended", "stop_condition")


class StopsFour(TrialScheduler):
    def on_trial_result(self, tune_controller, trial, result):
        return self.STOP if trial.config["a"] == 4 else self.CONTINUE


def test_each_way_to_end_has_its_reason(search, capsys):
    def loss(config, epoch):
        if config["a"] == 3:
            raise ValueError("As asked.")
        return {"loss": config["a"], "done": config["a"] == -1}

    space = {"a": tune.grid_search([1, 2, 3, 0, -1])}
    options = {"scheduler": ASHAScheduler(max_t=4), "stop": lambda _, result: result["loss"] == 0}
    results = search(loss, space, 1, epochs=9, **options)
    expected = ["completed", "scheduler", "error", "stop_condition", "completed"]
    assert [each.stop_reason for each in results] == expected
    assert "4 finished (1 stopped early)" in capsys.readouterr().out
    path = results.experiment_path
    assert [each["stop_reason"] for each in as_json("status", path)["trials"]] == expected
    rows = csv.DictReader(printed("export", path, "-o", "-").splitlines())
    assert [each["stop_reason"] for each in rows] == expected
    (line,) = printed("status", path, "--only", "stopped").splitlines()[5:]
    assert line.split()[1] == "stopped" and line.endswith("by the scheduler")

    space = {"a": tune.grid_search([1, 4])}
    results = search(loss, space, 1, epochs=2, scheduler=StopsFour(), name="own")
    assert [each.stop_reason for each in results] == ["completed", "scheduler"]


def test_status_says_which_columns_it_hides_and_shows_those_asked_for(search):
    space = {f"p{n}": UNIT for n in range(7)}
    metrics = {f"m{n}": n for n in range(4)}
    path = search(lambda _: metrics | {"loss": 1, "a,b": 2}, space, 2).experiment_path
    assert "3 columns hidden: m3, a,b, p6; --columns" in printed("status", path)

    def header(*columns):
        lines = printed("status", path, *(f"--columns={each}" for each in columns)).splitlines()
        assert "hidden" not in lines[-1]
        return lines[4].split()[4:]

    assert header("config/p6, m3", "a,b") == ["p6", "m3", "a,b"]
    assert len(header("all")) == 13
    assert "Did you mean 'loss'" in complaint("status", path, "--columns", "lose")
    assert "no effect" in waypost_says("status", path, "--columns", "loss", "--json").stderr
