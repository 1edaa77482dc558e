"""Searchers learn from trials that ran elsewhere, and Optuna's storage survives a resume."""

import pytest

import waypost
from waypost import UsageError, tune
from waypost.tune.search import ConcurrencyLimiter, Repeater, SobolSearch, TPESearch
from waypost.tune.search.optuna import OptunaSearch

pytestmark = pytest.mark.usefixtures("pickled_by_value")

LINE = {"x": tune.uniform(0, 1)}
OPTIONS = {"metric": "loss", "mode": "min", "seed": 0, "max_concurrent_trials": 1}


def train(config):
    return {"loss": abs(config["x"] - 0.7)}


def taught(searcher, sign=1):
    for i in range(40):
        searcher.add_evaluated_point({"x": i / 40}, sign * abs(i / 40 - 0.7))
    searcher.add_evaluated_point({"x": 0.1}, -sign, error=True)
    searcher.add_evaluated_point({"x": 0.2}, 0, pruned=True, intermediate_values=[-sign])
    return searcher


@pytest.fixture
def xs(fit):
    def search(searcher, samples, space=LINE, **options):
        options = {**OPTIONS, "reuse_actors": True, "resume": True, **options}
        results = fit(train, space, search_alg=searcher, num_samples=samples, **options)
        return [each.config["x"] for each in results]

    return search


def near_the_best(values):
    return sorted(abs(x - 0.7) for x in values)[len(values) // 2] < 0.08


@pytest.mark.slow
@pytest.mark.parametrize(
    "make",
    [
        TPESearch,
        lambda: ConcurrencyLimiter(TPESearch(LINE, "loss", "min"), 1),
        lambda: Repeater(TPESearch(), set_index=False),
        OptunaSearch,
    ],
    ids=["tpe", "limited", "repeated", "optuna"],
)
def test_evaluated_points_steer_a_search_and_its_resume(make, xs):
    unbroken = xs(taught(make()), 5, name="unbroken")
    assert near_the_best(unbroken)
    xs(taught(make()), 2)
    assert xs(taught(make()), 5) == unbroken


@pytest.mark.slow
def test_the_experiment_keeps_the_points_and_notices_other_ones(xs, tmp_path):
    xs(taught(TPESearch()), 1)
    waypost.open_experiment(tmp_path / "run").extend(num_samples=4)
    results = tune.Tuner.restore(tmp_path / "run", train).fit()
    assert len(results) == 4 and near_the_best([each.config["x"] for each in results[1:]])
    with pytest.raises(UsageError, match="searcher/evaluated"):
        xs(taught(TPESearch(), sign=2), 5)


@pytest.mark.slow
def test_a_search_that_began_without_the_points_goes_on_and_says_so(xs, caplog):
    xs(TPESearch(), 1)
    assert len(xs(taught(TPESearch()), 2)) == 2
    assert "give the search another name" in caplog.text
    assert near_the_best(xs(taught(TPESearch()), 3, name="another"))


@pytest.mark.slow
@pytest.mark.parametrize(("mode", "sign"), [("min", 1), ("max", -1)])
def test_what_a_searcher_learned_before_it_was_saved_counts_too(mode, sign, xs, tmp_path):
    earlier = taught(TPESearch(LINE, "loss", mode, seed=0), sign)
    earlier.suggest("left running")
    earlier.save(tmp_path / "state")
    searcher = TPESearch()
    searcher.restore(tmp_path / "state")
    assert near_the_best(xs(searcher, 3, mode=mode))


def test_a_point_that_cannot_teach_is_named(caplog):
    def warnings_for(searcher, point):
        caplog.clear()
        searcher.add_evaluated_point(point, 1.0)
        space = {"opt": {"lr": tune.uniform(0, 1)}, "act": tune.choice(["a", "b"]), "epochs": 3}
        config = tune.TuneConfig(**OPTIONS, search_alg=searcher, num_samples=9)
        tune.Tuner(lambda config: None, param_space=space, tune_config=config)
        return " ".join(caplog.messages)

    assert "no 'opt/lr'" in warnings_for(TPESearch(), {"opt": {"rate": 0.1}, "act": "a"})
    assert "2 for 'opt/lr'" in warnings_for(TPESearch(), {"opt/lr": 2, "act": "a"})
    assert "'c' for 'act'" in warnings_for(TPESearch(), {"opt/lr": 1, "act": "c"})
    assert "Use TPESearch" in warnings_for(SobolSearch(), {"opt/lr": 1, "act": "a"})
    assert warnings_for(TPESearch(), {"opt/lr": 1, "act": "a", "note": "by hand"}) == ""
    searcher = OptunaSearch(LINE, "loss", "min")
    searcher.add_evaluated_point({"y": 0.5}, 1.0)
    for _ in range(2):
        with pytest.raises(UsageError, match="cannot take the evaluated point"):
            searcher.suggest("t")


@pytest.mark.slow(seconds=2)
def test_a_resume_with_optuna_s_storage_draws_as_the_unbroken_search(xs, tmp_path):
    import optuna

    def searcher(storage):
        made = OptunaSearch(storage=storage, points_to_evaluate=[{"x": 0.5}])
        made.add_evaluated_point({"x": 0.25}, 1.0)
        return made

    first, second = optuna.storages.InMemoryStorage(), optuna.storages.InMemoryStorage()
    unbroken = xs(searcher(first), 6, name="unbroken")
    xs(searcher(second), 3)
    assert xs(searcher(second), 6) == unbroken and len(set(unbroken)) == 6
    study = optuna.load_study(study_name="optuna", storage=second)
    assert [each.params["x"] for each in study.trials] == [0.25, *unbroken]
    assert not set(xs(OptunaSearch(storage=second), 3, name="next")) & set(unbroken)
    with pytest.raises(UsageError, match="another study_name"):
        xs(OptunaSearch(storage=second), 1, name="up", mode="max")
    assert xs(OptunaSearch(storage=second, study_name="up"), 1, name="up", mode="max")


@pytest.mark.slow
def test_a_seeded_sampler_repeats_no_config_after_a_resume(xs):
    import optuna

    storage = optuna.storages.InMemoryStorage()
    for samples in (3, 6):
        sampler = optuna.samplers.RandomSampler(seed=0)
        drawn = xs(OptunaSearch(sampler=sampler, storage=storage), samples)
    assert len(set(drawn)) == 6
