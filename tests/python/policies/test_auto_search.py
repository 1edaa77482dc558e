import math
import signal
import statistics

import pytest

import waypost
from support.cli_helpers import as_json, printed
from support.helpers import history, output_of
from waypost import UsageError, tune
from waypost.tune.schedulers import ASHAScheduler, ElasticScheduler, FIFOScheduler
from waypost.tune.search import AutoSearch, GPSearch

SPACE = {"x": tune.uniform(0, 1), "y": tune.uniform(0, 1)}
EPOCHS = 16


def gap(config):
    return math.hypot(config["x"] - 0.8, config["y"] - 0.2)


def steady(config):
    for epoch in range(1, EPOCHS + 1):
        tune.report({"loss": gap(config) + 1 / epoch})


def lengths(results):
    return [result.metrics.get("training_iteration", 0) for result in results]


@pytest.fixture
def search(fit, pickled_by_value):
    def run(trainable=steady, searcher=None, space=SPACE, **options):
        usual = {"metric": "loss", "mode": "min", "seed": 0, "max_concurrent_trials": 1}
        searcher = searcher or AutoSearch(max_t=EPOCHS)
        return fit(trainable, space, search_alg=searcher, reuse_actors=True, **usual | options)

    return run


@pytest.mark.parametrize("max_t", [EPOCHS, None])
@pytest.mark.parametrize("slots", [1, 2])
def test_it_stops_weak_trials_and_finishes_its_best_within_the_budget(search, max_t, slots):
    results = search(searcher=AutoSearch(max_t), iteration_budget=200, max_concurrent_trials=slots)
    assert 200 - 2 * EPOCHS <= sum(lengths(results)) <= 200
    assert len(results) > 200 / EPOCHS + 5
    best = results.get_best_result()
    assert best.metrics["training_iteration"] == EPOCHS
    assert gap(best.config) < 0.08


def test_a_time_budget_alone_lets_it_draw_on_and_ends_the_search(search):
    def an_hour_each(config):
        tune.report({"loss": gap(config), "time_this_iter_s": 3600})
        tune.report({"loss": gap(config), "time_this_iter_s": 3600})

    results = search(an_hour_each, AutoSearch(max_t=2), time_budget_s=3 * 3600 / 2)
    # The first trial shows that the rest of the budget cannot finish another.
    assert lengths(results) == [2]
    results = search(steady, time_budget_s=3600, iteration_budget=5 * EPOCHS, name="ample")
    assert len(results) >= 4


def test_show_says_why_a_trial_was_stopped(search):
    results = search(num_samples=40)
    shown = [as_json("show", results.experiment_path, r.metrics["trial_id"]) for r in results]
    assert shown[0]["stop_detail"] == "it reached max_t"
    early = next(each for each in shown if each["iteration"] < EPOCHS)
    assert early["stop_detail"].startswith("a new trial promised more; its chance to become")
    assert "a new trial promised more" in printed(
        "show", results.experiment_path, early["trial_id"]
    )


def test_it_finds_the_best_although_early_results_say_nothing(search):
    def late(config):
        for epoch in range(1, EPOCHS + 1):
            noise = math.sin(1e4 * config["x"] * epoch) / 2
            tune.report({"loss": 2 + noise if epoch <= 4 else gap(config) + 1 / epoch})

    assert gap(search(late, iteration_budget=320).get_best_result().config) < 0.15


@pytest.mark.parametrize("max_t", [EPOCHS, None])
@pytest.mark.parametrize("filler", [math.nan, math.inf, 9.0])
def test_a_warm_up_without_a_real_value_stops_no_trial(search, max_t, filler):
    def train(config):
        for epoch in range(1, EPOCHS + 1):
            tune.report({"loss": filler if epoch < 7 else gap(config) + 1 / epoch})

    results = search(train, AutoSearch(max_t), iteration_budget=200)
    assert 7 <= min(lengths(results)) < EPOCHS == max(lengths(results))


def test_nan_between_validations_is_no_divergence(search):
    def train(config):
        for epoch in range(1, 21):
            tune.report({"loss": math.nan if epoch % 5 else gap(config) + 1 / epoch})

    results = search(train, AutoSearch(20), iteration_budget=300)
    assert set(lengths(results)) <= {5, 10, 20}
    assert results.get_best_result().metrics["training_iteration"] == 20


@pytest.mark.parametrize("seed", range(4))
def test_it_does_not_stick_to_the_end_of_a_range(search, seed):
    def train(config):
        for epoch in range(1, EPOCHS + 1):
            loss = abs(math.log10(config["lr"]) + 3.5) + abs(config["depth"] - 2) / 5
            tune.report({"loss": loss + 1 / epoch})

    space = {"lr": tune.loguniform(1e-5, 1), "depth": tune.randint(1, 9)}
    results = search(train, space=space, iteration_budget=30 * EPOCHS, seed=seed)
    assert results.get_best_result().config["depth"] == 2


def test_a_search_without_num_samples_ends_when_more_trials_are_futile(search, capfd):
    failed = search(lambda config: config["typo"], iteration_budget=100)
    assert len(failed) == failed.num_errors == 20
    space = {"x": tune.choice([0.1, 0.8, 0.5]), "y": tune.randint(0, 2)}
    assert len(search(space=space, iteration_budget=10**6)) == 6
    assert len(search(searcher=GPSearch(), iteration_budget=3 * EPOCHS)) == 3
    said = "".join(capfd.readouterr())
    assert "20 trials in a row have ended without a result" in said
    assert "Every config of the space has been tried" in said


def test_it_copes_with_divergence_failures_overfitting_and_uneven_lengths(search):
    def awkward(config):
        if config["y"] > 0.85:
            raise MemoryError
        for epoch in range(1, 10 + int(10 * config["y"])):
            loss = gap(config) + 1 / epoch + max(epoch - 7, 0) * config["x"] / 4
            tune.report({"loss": math.nan if config["x"] < 0.3 and epoch > 1 else loss})

    results = search(awkward, AutoSearch(), iteration_budget=300)
    assert gap(results.get_best_result(scope="all").config) < 0.1
    assert results.num_errors < len(results) / 4
    diverged = [each for each in results if each.config["x"] < 0.3 and not each.error]
    assert diverged
    assert max(lengths(diverged)) <= 4


def test_with_one_report_a_trial_it_optimises_that_and_says_when_little_is_left(search, capfd):
    results = search(lambda config: {"loss": round(gap(config), 1)}, AutoSearch(), num_samples=70)
    assert (len(results), results.num_terminated) == (70, 70)
    assert results.get_best_result().metrics["loss"] == 0
    assert "".join(capfd.readouterr()).count("unlikely to gain much") == 1


def test_with_a_cost_it_prefers_the_cheap_of_two_equally_good_configs(search):
    def train(config):
        for epoch in range(1, EPOCHS + 1):
            loss = abs(config["x"] - 0.8) + 1 / epoch
            tune.report({"loss": loss, "dollars": 100 ** config["y"]})

    results = search(train, AutoSearch(EPOCHS, cost="dollars"), num_samples=30)
    assert statistics.median(result.config["y"] for result in results[12:]) < 0.15


def test_it_counts_progress_in_the_metric_that_it_is_given(search):
    def train(config):
        for step in range(250, 10**6, 250):
            tune.report({"loss": gap(config) + 250 / step, "step": step})

    results = search(train, AutoSearch(4000, "step"), num_samples=20)
    steps = [result.metrics["step"] for result in results]
    assert max(steps) == 4000
    assert min(steps) <= 500


def test_given_points_run_first_and_the_samplers_have_names(search):
    points = [{"x": 0.25, "y": 0.5}]
    for searcher in (
        AutoSearch(points_to_evaluate=points),
        GPSearch(points_to_evaluate=points, n_startup_trials=0),
    ):
        assert search(searcher=searcher, num_samples=3)[0].config == points[0]
    assert type(tune.create_searcher("gp")) is GPSearch
    assert type(tune.create_searcher("auto")) is AutoSearch


def test_a_given_scheduler_decides_how_far_trials_train(search):
    assert set(lengths(search(scheduler=FIFOScheduler(), num_samples=14))) == {EPOCHS}
    asha = ASHAScheduler(max_t=9, grace_period=3, reduction_factor=3)
    for searcher in (AutoSearch(), GPSearch()):
        name = type(searcher).__name__
        results = search(searcher=searcher, scheduler=asha, num_samples=20, name=name)
        assert set(lengths(results)) == {3, 9}


@pytest.mark.slow
def test_it_stops_trials_under_the_elastic_scheduler(search):
    results = search(
        tune.with_workers(steady, (1, 2)),
        scheduler=ElasticScheduler(),
        num_samples=12,
        max_concurrent_trials=None,
    )
    assert results.num_terminated == 12
    assert min(lengths(results)) < EPOCHS == max(lengths(results))


@pytest.mark.slow
def test_a_search_that_is_killed_again_and_again_has_the_same_trials(script, tmp_path):
    start = script("""
        import os, sys
        driver, left = os.getpid(), [int(sys.argv[2])]

        def train(config):
            for epoch in range(1, 17):
                tune.report({"loss": abs(config["x"] - 0.8) * config["y"] + 1 / epoch})

        class Killer(tune.Callback):
            def on_trial_result(self, **_):
                left[0] -= 1
                if left[0] == 0:
                    os.kill(driver, 9)

        tune.Tuner(
            train,
            param_space={"x": tune.uniform(0, 1), "y": tune.loguniform(0.1, 1)},
            tune_config=tune.TuneConfig(
                "min", "loss", tune.search.AutoSearch(16), seed=1, iteration_budget=200,
                max_concurrent_trials=1, reuse_actors=True,
            ),
            run_config=tune.RunConfig(sys.argv[1], ".", resume=True, callbacks=[Killer()]),
        ).fit()
    """)
    output_of(start("whole", -1))
    for results_before_kill in (50, 43, 61):
        output_of(start("killed", results_before_kill), -signal.SIGKILL)
    output_of(start("killed", -1))
    whole, killed = (
        [(r.config, history(r, "loss")) for r in waypost.open_experiment(tmp_path / name).results()]
        for name in ("whole", "killed")
    )
    assert killed == whole


def test_a_sweep_file_can_use_it(tmp_path):
    (tmp_path / "auto_train.py").write_text(
        "from waypost import tune\n"
        "def train(config):\n"
        "    for epoch in range(1, 99):\n"
        "        tune.report({'loss': config['x'] + 1 / epoch})\n"
    )
    (tmp_path / "earlier.csv").write_text("x,loss\n0.125,1\n0.5,2\n0.75,3\n")
    (tmp_path / "sweep.yaml").write_text(
        "trainable: auto_train.py:train\nstorage_path: .\nmetric: loss\nmode: min\n"
        "iteration_budget: 60\nreuse_actors: true\nspace: {x: {uniform: [0, 1]}}\n"
        "searcher: {kind: auto, max_t: 8, warm_start: earlier.csv}\n"
        "seed: 0\nmax_concurrent_trials: 1\n"
    )
    printed("run", tmp_path / "sweep.yaml")
    results = waypost.open_experiment(tmp_path / "sweep").results()
    assert results[0].config["x"] == 0.125
    assert max(lengths(results)) == 8
    assert 8 < sum(lengths(results)) <= 60


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"max_t": 0}, "max_t must be a positive number"),
        ({"max_t": SPACE}, "max_t must be a positive number"),
        ({"time_attr": None}, "time_attr must be"),
        ({"cost": 3}, "cost must be a metric's name"),
    ],
)
def test_bad_arguments_are_named(options, message):
    with pytest.raises(UsageError, match=message):
        AutoSearch(**options)


def test_what_it_cannot_work_with_is_named(search, capfd):
    with pytest.raises(UsageError, match=r"AutoSearch picks every value itself, so 'x'"):
        search(space={"x": tune.grid_search([1, 2])})
    with pytest.raises(UsageError, match="The searcher needs a metric and a mode"):
        search(mode=None)
    search(searcher=AutoSearch(EPOCHS, cost="los"), num_samples=2)
    assert "cost is 'los', which trial" in "".join(capfd.readouterr())


def test_an_iteration_budget_ends_any_search_and_can_be_raised(fit):
    def train(config):
        tune.track(state={})
        for step in tune.steps(10):
            tune.report({"step": step})

    options = {"num_samples": 5, "max_concurrent_trials": 1, "resume": True}
    assert lengths(fit(train, iteration_budget=25, **options)) == [10, 10, 5]
    assert lengths(fit(train, iteration_budget=25, **options)) == [10, 10, 5]
    assert lengths(fit(train, iteration_budget=1e3, **options)) == [10] * 5
    with pytest.raises(UsageError, match="iteration_budget must be a whole number of at least 1"):
        tune.TuneConfig(iteration_budget=0)
