"""HyperOptSearch and BayesOptSearch on the real libraries, and BOHB's pair."""

import math
import statistics
import sys

import pytest

from waypost import UsageError, WaypostError, tune
from waypost._policies.searchers.scales import Scale
from waypost.tune.schedulers.hb_bohb import HyperBandForBOHB
from waypost.tune.search import BasicVariantGenerator, SearchAlgorithm, create_searcher
from waypost.tune.suggest import ConcurrencyLimiter
from waypost.tune.suggest.bayesopt import BayesOptSearch
from waypost.tune.suggest.bohb import TuneBOHB
from waypost.tune.suggest.hyperopt import HyperOptSearch

pytestmark = [
    pytest.mark.usefixtures("pickled_by_value"),
    pytest.mark.slow,
    pytest.mark.xdist_group("library_searchers"),
]
LINE = {"x": tune.uniform(0, 1)}
GOAL = {"metric": "loss", "mode": "min"}


@pytest.fixture
def hp():
    from hyperopt import hp

    return hp


def drive(searcher, count, score=lambda config: (config["x"] - 0.3) ** 2):
    configs = []
    for _ in range(count):
        configs.append(searcher.suggest("trial"))
        searcher.on_trial_complete("trial", {"loss": score(configs[-1])})
    return configs


@pytest.mark.parametrize(("mode", "sign"), [("min", 1), ("max", -1)])
def test_each_closes_in_on_the_best(mode, sign):
    def distances(searcher, count):
        configs = drive(searcher, count, lambda config: sign * (config["x"] - 0.3) ** 2)
        return [abs(config["x"] - 0.3) for config in configs]

    tpe = HyperOptSearch(LINE, "loss", mode, None, 5, random_state_seed=0, gamma=0.5)
    assert statistics.median(distances(tpe, 60)[20:]) < 0.15  # Random draws give 0.25.
    utility = {"kind": "ucb" if mode == "min" else "ei", "kappa": 1, "xi": 0}
    gp = BayesOptSearch({"x": (0, 1)}, "loss", mode, None, utility, 0, random_search_steps=5)
    assert min(distances(gp, 8)[5:]) < 0.01


@pytest.mark.parametrize(
    "domain",
    [
        tune.randint(-1, 3),
        tune.qrandint(1, 10, 5),
        tune.lograndint(1, 5),
        tune.qlograndint(2, 8, 2),
        tune.quniform(0.1, 0.4, 0.1),
        tune.qloguniform(0.1, 0.5, 0.1),
    ],
    ids=repr,
)
def test_a_scale_gives_the_values_that_its_domain_does(domain):
    scale = Scale(domain)
    values = {scale.value_at(step / 100) for step in range(101)}
    assert sorted(map(repr, values)) == sorted(set(map(repr, domain.sample(None, 500, 0))))
    assert all(scale.value_at(scale.position_of(value)) == value for value in values)


def test_hyperopt_searches_our_distributions(fit):
    space = {
        "net": tune.choice([{"depth": tune.randint(1, 3)}, {"rate": tune.loguniform(1e-6, 1e-5)}]),
        "sizes": tune.choice([[1, 2], [3]]),
        "kind": tune.choice([int, float]),
        "noise": tune.randn(100, 1),
        "twice": tune.sample_from(lambda config: 2 * config["noise"]),
    }
    point = {"net": {"depth": 2}, "sizes": [3], "kind": float}
    searcher = HyperOptSearch(points_to_evaluate=[point], n_initial_points=4)
    results = fit(
        lambda c: {"loss": c["noise"]}, space, search_alg=searcher, num_samples=12, **GOAL
    )
    configs = [each.config for each in results]
    assert (results.num_terminated, configs[0] | point) == (12, configs[0])
    for config in configs:
        net = config["net"]
        assert net in ({"depth": 1}, {"depth": 2}) or 1e-6 <= net["rate"] <= 1e-5
        assert config["sizes"] in ([1, 2], [3]) and config["kind"] in (int, float)
        assert 180 < config["twice"] == 2 * config["noise"] < 220


def test_hyperopt_searches_its_own_distributions_beside_ours(hp):
    space = {
        "a": hp.choice("a", [{"y": hp.uniform("y", 2, 3)}, "none"]),
        "b": [hp.uniformint("b", 1, 3), tune.lograndint(64, 512)],
        "c": hp.pchoice("c", [(0.5, [1]), (0.5, [2, 3])]),
    }
    point = {"a": {"y": 2.5}, "b": [2, 100], "c": (2, 3)}
    searcher = HyperOptSearch(None, **GOAL, points_to_evaluate=[point], n_initial_points=6)
    assert searcher.set_search_properties(None, None, space)
    searcher._join("experiment", 0)
    configs = drive(searcher, 12, lambda config: config["b"][0])
    assert configs[0] == point
    assert {each["a"] == "none" or 2 <= each["a"]["y"] <= 3 for each in configs} == {True}
    assert {each["b"][0] for each in configs} == {1, 2, 3}
    assert {each["c"] for each in configs} == {(1,), (2, 3)}


@pytest.mark.parametrize("name", ["hyperopt", "bayesopt"])
def test_a_resumed_search_draws_what_an_unbroken_one_does(name, fit, hp, capsys):
    def search(experiment, count):
        space = {"x": tune.loguniform(0.01, 1), "n": tune.randint(0, 3)}
        if name == "hyperopt":
            space["computed"] = 1 + hp.randint("computed", 5)
        searcher = create_searcher(name, space=space, n_initial_points=3, random_search_steps=3)
        options = {"name": experiment, "resume": True, "max_concurrent_trials": 1, "seed": 1}
        results = fit(train, search_alg=searcher, num_samples=count, **options, **GOAL)
        return [each.config for each in results]

    def train(config):
        return {"loss": config["x"] if config["n"] else math.nan}

    search("broken", 4)
    assert search("broken", 6) == search("whole", 6)
    assert "replayed" not in capsys.readouterr().err


def test_hyperopt_learns_what_ran_when_it_draws_otherwise_on_a_resume(fit, hp, tmp_path):
    def search(seed, count):
        searcher = HyperOptSearch({"x": hp.uniform("x", 0, 1)}, **GOAL, random_state_seed=seed)
        results = fit(
            lambda c: {"loss": c["x"]}, search_alg=searcher, num_samples=count, resume=True
        )
        assert [(each.values["x"], each.loss) for each in searcher._attempts] == [
            (each.config["x"], each.config["x"]) for each in results
        ]

    search(1, 2)
    search(2, 3)
    restored = HyperOptSearch()
    restored.restore_from_dir(tmp_path / "run")
    assert len(restored._attempts) == 3
    assert 0 <= restored.suggest("next")["x"] <= 1
    assert len(tune.Tuner.restore(tmp_path / "run", lambda c: {"loss": c["x"]}).fit()) == 3


def test_bayesopt_goes_on_past_failures_and_repeats():
    searcher = BayesOptSearch({"a/n": tune.randint(0, 5)}, **GOAL, random_search_steps=1)
    drawn = [searcher.suggest(trial)["a"]["n"] for trial in "ab"]
    searcher.on_trial_complete("a", error=True)
    searcher.on_trial_complete("b", {"loss": 1})
    drawn += [searcher.suggest(trial)["a"]["n"] for trial in "cde"]
    assert sorted(drawn) == [0, 1, 2, 3, 4]
    for skips in (True, False):
        coarse = BayesOptSearch(LINE, **GOAL, skip_duplicate=skips, repeat_float_precision=1)
        places = {round(config["x"], 1) for config in drive(coarse, 10)}
        assert (len(places) == 10) == skips


def test_bayesopt_starts_from_an_analysis_and_from_points(tmp_path):
    space = {"x": tune.grid_search([0, 0.2, 0.4, 0.6, 1])}
    analysis = tune.run(lambda c: {"loss": (c["x"] - 0.3) ** 2}, config=space, local_dir=tmp_path)
    searcher = BayesOptSearch(
        LINE, **GOAL, points_to_evaluate=[{"x": 0.8}], random_search_steps=0, analysis=analysis
    )
    searcher.add_evaluated_point({"x": 0.1}, None, pruned=True, intermediate_values=[1, 0.04])
    assert [each["x"] for each in drive(searcher, 2)] == [0.8, pytest.approx(0.3, abs=0.02)]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda hp: BayesOptSearch({"x": tune.choice([1, 2])}), "GPSearch"),
        (lambda hp: BayesOptSearch({"x": tune.randn()}), "with bounds"),
        (lambda hp: BayesOptSearch({"x": 1}), "nothing to search"),
        (lambda hp: BayesOptSearch(utility_kwargs={"kapa": 1}), "'kappa'"),
        (lambda hp: BayesOptSearch(LINE, points_to_evaluate=[{"x": "a"}]), "finite number"),
        (lambda hp: BayesOptSearch(LINE).suggest("a"), "a mode"),
        (lambda hp: HyperOptSearch().suggest("a"), "no space"),
        (lambda hp: HyperOptSearch({"x": tune.grid_search([1])}), "tune.choice"),
        (lambda hp: HyperOptSearch({**LINE, "y": hp.uniform("x", 0, 1)}), "label 'x'"),
        (lambda hp: HyperOptSearch({"x": hp.choice("x", "ab")}, None, None, [{"x": 0}]), "choices"),
        (
            lambda hp: HyperOptSearch({"x": 2 * hp.randint("x", 2)}, None, None, [{"x": 0}]),
            "out of",
        ),
        (lambda hp: HyperOptSearch().set_search_properties(["a", "b"], None, LINE), "one objec"),
        (lambda hp: TuneBOHB(type("Space", (dict,), {"__module__": "ConfigSpace"})()), "a dict"),
    ],
)
def test_what_cannot_be_searched_is_refused(make, words, hp):
    with pytest.raises(UsageError, match=words):
        make(hp)


def test_a_missing_library_names_its_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "hyperopt", None)
    with pytest.raises(WaypostError, match=r"waypost\[hyperopt\]"):
        HyperOptSearch()


def test_an_argument_without_an_effect_draws_a_warning(caplog):
    BayesOptSearch(verbose=0, patience=5)
    TuneBOHB(bohb_config={"min_points_in_model": 3})
    assert not caplog.text
    BayesOptSearch(verbose=1, patience=50)
    TuneBOHB(bohb_config={"top_n_percent": 15})
    assert all(word in caplog.text for word in ("verbose", "patience", "top_n_percent"))


def test_the_bohb_pair_is_hyperband_with_tpe(fit, tmp_path):
    def train(config):
        tune.track(state={})
        for step in tune.steps():
            tune.report({"loss": config["x"] / (step + 1)})

    def search(name, searcher, kind):
        scheduler = kind(
            time_attr="training_iteration",
            **GOAL,
            max_t=4,
            reduction_factor=2,
            stop_last_trials=True,
        )
        results = fit(train, name=name, search_alg=searcher, scheduler=scheduler, num_samples=9)
        return [(each.config["x"], each.metrics["training_iteration"]) for each in results]

    points = [{"x": 0.5}]
    bohb = TuneBOHB(LINE, {"min_points_in_model": 2}, "loss", "min", points, 1, max_concurrent=1)
    tpe = tune.search.TPESearch(LINE, "loss", "min", points, seed=1, n_startup_trials=2)
    ran = search("bohb", bohb, HyperBandForBOHB)
    assert ran == search("tpe", ConcurrencyLimiter(tpe, 1), tune.schedulers.HyperBandScheduler)
    assert len(ran) == 9 and len({iterations for _, iterations in ran}) > 1
    assert isinstance(tune.create_scheduler("hb_bohb"), HyperBandForBOHB)
    assert all(isinstance(each, SearchAlgorithm) for each in (bohb, BasicVariantGenerator()))


@pytest.mark.parametrize(
    ("kind", "other"),
    [
        (HyperOptSearch, {"x": tune.choice([0, 1])}),
        (HyperOptSearch, {"y": tune.uniform(0, 1)}),
        (BayesOptSearch, {"y": tune.uniform(0, 1)}),
    ],
)
def test_a_used_searcher_takes_other_bounds_but_no_other_parameters(kind, other):
    searcher = kind(**GOAL)
    searcher.set_search_properties(None, None, LINE)
    drive(searcher, 2)
    with pytest.raises(UsageError, match="Make a new one"):
        searcher.set_search_properties(None, None, other)
    assert 0 < drive(searcher, 1)[0]["x"] < 1
    searcher.set_search_properties(None, None, {"x": tune.uniform(2, 3)})
    assert drive(searcher, 1)[0]["x"] >= 2


def test_hyperopt_refuses_fewer_choices_than_it_has_learnt():
    searcher = HyperOptSearch(**GOAL)
    searcher.set_search_properties(None, None, {"x": tune.choice(range(9))})
    drive(searcher, 2)
    with pytest.raises(UsageError, match="other parameters or choices"):
        searcher.set_search_properties(None, None, {"x": tune.choice([0, 1])})
