"""Searches with several objectives or with constraints."""

import math
import os
import pickle

import pytest

import waypost
from support.cli_helpers import as_json, complaint, printed
from waypost import UsageError, WaypostError, tune
from waypost.tune import schedulers
from waypost.tune.search import AutoSearch, ConcurrencyLimiter, GPSearch, Repeater, TPESearch
from waypost.tune.search.optuna import OptunaSearch

SPACE = {"size": tune.uniform(0, 1), "waste": tune.uniform(0, 1)}
BOTH = {"metric": ["accuracy", "cost"], "mode": ["max", "min"]}
SMALL = {"metric": "accuracy", "mode": "max", "constraints": {"cost": (None, 0.3)}}
EPOCHS = 8


def measure(config):
    return {"accuracy": math.sqrt(config["size"]) - config["waste"], "cost": config["size"]}


def in_epochs(config):
    tune.track(state={})
    for epoch in tune.steps(EPOCHS):
        result = measure(config)
        tune.report(result | {"accuracy": result["accuracy"] - 1 / (1 + epoch)})


def listed(*rows):
    """A space with a trial for each row, which `as_given` reports."""
    return {"row": tune.grid_search(list(rows))}


def as_given(config):
    for result in config["row"] if isinstance(config["row"], list) else [config["row"]]:
        if result == "fail":
            raise ValueError("As asked.")
        tune.report(result, checkpoint=waypost.Checkpoint.from_dict(result))


def row(accuracy, cost):
    return {"accuracy": accuracy, "cost": cost}


def pairs(results):
    return [(each.metrics["accuracy"], each.metrics["cost"]) for each in results]


def ids(results):
    return [each.metrics["trial_id"] for each in results]


@pytest.fixture
def search(fit, pickled_by_value):
    def run(trainable=measure, space=SPACE, **options):
        usual = {"seed": 0, "max_concurrent_trials": 1, "reuse_actors": True}
        return fit(trainable, space, **usual | options)

    return run


def test_the_front_is_given_alike_by_results_the_summary_and_the_command(search, capsys):
    rows = [row(1, 1), row(3, 5), row(2, 2), row(2, 3), row(2, 2), row(math.nan, 0)]
    results = search(as_given, listed(*rows, row(math.inf, 9), [row(9, 0), "fail"]), **BOTH)
    front = results.pareto_front()
    assert pairs(front) == [(3, 5), (2, 2), (2, 2), (1, 1)]
    summary = capsys.readouterr().out.partition("The Pareto front has 4 trials")[2]
    path = results.experiment_path
    for shown in (summary, printed("best", path)):
        assert [each for each in ids(results) if each in shown] == sorted(ids(front))
    assert [each["trial_id"] for each in as_json("best", path)] == ids(front)
    assert as_json("status", path)["front"] == ids(front)
    assert [t["trial_id"] for t in as_json("status", path, "--ranked")["trials"]][:4] == ids(front)
    assert ids(pickle.loads(pickle.dumps(results)).pareto_front()) == ids(front)
    assert results._repr_html_().count("(front)") == 4
    assert pairs(results.pareto_front(["cost", "accuracy"], ["max", "max"])) == [(3, 5)]


def test_no_one_trial_is_the_best_of_several_objectives(search):
    results = search(as_given, listed(row(1, 1), row(3, 5)), **BOTH)
    with pytest.raises(UsageError, match=r"several objectives.*pareto_front"):
        results.get_best_result()
    assert pairs([results.get_best_result("cost"), results.get_best_result("accuracy")]) == [
        (1, 1),
        (3, 5),
    ]
    path = results.experiment_path
    assert "--metric NAME" in complaint("show", path, "best")
    assert "need --metric" in complaint("best", path, "--scope", "all")
    assert as_json("best", path, "--metric", "cost")["metrics"] == row(1, 1)


def test_a_trial_that_breaks_a_constraint_is_never_the_best(search, capsys):
    late = [{"accuracy": 0.5}, row(0.6, 0.3)]
    early = [row(0.1, 0.2), {"accuracy": 0.55}]
    peak = [row(0.99, 0.9), row(0.58, 0.1)]
    rows = [row(0.9, 0.31), row(0.8, math.nan), late, early, peak, {"accuracy": 0.7}]
    reporter = tune.CLIReporter(max_report_frequency=0)
    results = search(as_given, listed(*rows), **SMALL, progress_reporter=reporter)
    for scope in ("last", "all"):
        assert results.get_best_result(scope=scope) is results[2]
    assert results.pareto_front() == [results[2]]
    assert (
        pairs([results[3]]) == [(0.55, 0.2)] and results[3].metrics_dataframe["cost"].count() == 1
    )
    analysis = tune.ExperimentAnalysis(results.experiment_path)
    assert analysis.pareto_front(["accuracy"], ["max"]) == [analysis.best_trial]
    assert results[4].get_best_checkpoint("accuracy", "max").to_dict() == row(0.58, 0.1)
    said = capsys.readouterr()
    assert "accuracy=0.9\n" not in said.out and f"{ids(results)[2]} with accuracy=0.6" in said.out
    assert f"trial {ids(results)[5]} has reported no number" in said.err
    path = results.experiment_path
    assert as_json("best", path)["trial_id"] == ids(results)[2]
    assert as_json("show", path, ids(results)[3])["metrics"] == row(0.55, 0.2)
    assert as_json("show", path, ids(results)[4])["best_checkpoint"].endswith("1")
    assert "cost=0.31 breaks cost <= 0.3" in printed("status", path)
    ranked = as_json("status", path, "--ranked")["trials"]
    assert [each["metrics"]["accuracy"] for each in ranked][:3] == [0.6, 0.58, 0.55]


@pytest.mark.parametrize("goal", [SMALL, BOTH])
def test_if_none_is_feasible_the_nearest_is_named(search, capsys, caplog, goal):
    limits = {"cost": (0.2, 0.3), "accuracy": (0.5, None)}
    rows = listed(row(0.9, 0.6), row(0.45, 0.33), row(0.1, 0.25))
    results = search(as_given, rows, **goal | {"constraints": limits})
    nearest = f"No trial meets the constraints. The nearest is {ids(results)[1]}, where accuracy"
    assert nearest in capsys.readouterr().out
    assert results.pareto_front() == [] and nearest in caplog.text
    with pytest.raises(WaypostError, match=nearest):
        results.get_best_result("accuracy")
    assert nearest in complaint("best", results.experiment_path, code=3)
    assert nearest in printed("status", results.experiment_path)


def test_a_misspelt_constraint_is_named_at_the_first_report(search, capsys):
    search(as_given, listed([row(1, 1), "fail"]), **SMALL | {"constraints": {"cots": (0, 1)}})
    assert "Did you mean 'cost'?" in capsys.readouterr().err


def test_a_constraint_that_is_reported_only_at_the_end_draws_no_warning(search, capsys):
    search(as_given, listed([{"accuracy": 1}, row(2, 0.1)]), **SMALL)
    assert capsys.readouterr().err == ""


SEARCHERS = {
    "auto": AutoSearch,
    "gp": GPSearch,
    "tpe": TPESearch,
    "optuna": OptunaSearch,
    "in batches": lambda: ConcurrencyLimiter(GPSearch(), 2, batch=True),
}


@pytest.mark.slow
@pytest.mark.parametrize("name", SEARCHERS)
def test_a_searcher_spreads_its_trials_along_the_feasible_front(search, name):
    limits = {"cost": (0.1, 0.5)}
    results = search(search_alg=SEARCHERS[name](), num_samples=60, **BOTH, constraints=limits)
    late = [each.config for each in results[30:]]
    assert sum(0.09 <= each["size"] <= 0.51 and each["waste"] < 0.25 for each in late) >= 12
    sizes = [each.config["size"] for each in results.pareto_front()]
    assert 0.1 <= min(sizes) < 0.2 and 0.4 < max(sizes) <= 0.5


@pytest.mark.slow
@pytest.mark.parametrize("name", [*SEARCHERS, "repeated"])
def test_a_searcher_finds_the_best_on_the_bound_of_a_constraint_reported_once(search, name):
    def train(config):
        tune.report(measure(config) | {"accuracy": -1})
        tune.report({"accuracy": measure(config)["accuracy"]})

    searcher = Repeater(GPSearch(), 2) if name == "repeated" else SEARCHERS[name]()
    results = search(train, search_alg=searcher, num_samples=60, **SMALL)
    assert results.get_best_result().metrics["accuracy"] > math.sqrt(0.3) - 0.08
    assert sum(each.config["size"] < 0.35 for each in results[30:]) >= 15


@pytest.mark.parametrize("kind", [GPSearch, OptunaSearch])
def test_the_objectives_may_be_given_to_the_searcher(search, kind):
    results = search(
        search_alg=kind(metric=("accuracy", "cost"), mode=("max", "min")), num_samples=4
    )
    assert results.pareto_front() == results.pareto_front(**BOTH) != []


def test_a_searcher_without_a_tuner_takes_lists_and_survives_pickling():
    searcher = GPSearch(SPACE, **BOTH, seed=0)
    searcher.add_evaluated_point({"size": 0.5, "waste": 0.5}, [0.2, 0.5])
    searcher.add_evaluated_point({"size": 0.1, "waste": 0.1}, row(0.2, 0.1))
    for trial in map(str, range(10)):
        searcher.on_trial_complete(trial, measure(searcher.suggest(trial)))
    config = pickle.loads(pickle.dumps(searcher)).suggest("next")
    assert config == searcher.suggest("next") and config["waste"] < 0.1
    with pytest.raises(UsageError, match="needs a value for each of"):
        searcher.add_evaluated_point({"size": 0.1, "waste": 0.1}, 0.2)


def test_a_warm_start_begins_at_both_ends_of_the_front(search):
    configs = [{"size": size / 4, "waste": waste / 4} for size in range(5) for waste in range(5)]
    table = [config | measure(config) for config in configs]
    results = search(search_alg=GPSearch(warm_start=table), num_samples=2, **BOTH)
    assert sorted(round(each.config["size"], 3) for each in results) == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("stops", ["scheduler", "searcher"])
def test_trials_are_stopped_by_dominance(search, stops):
    policy = (
        {"scheduler": schedulers.ASHAScheduler(max_t=EPOCHS, reduction_factor=2)}
        if stops == "scheduler"
        else {"search_alg": AutoSearch(EPOCHS)}
    )
    results = search(in_epochs, num_samples=60, **BOTH, **policy)
    assert {each.stop_reason for each in results} == {"completed", stops}
    finals = [measure(each.config) for each in results]
    for index, (own, result) in enumerate(zip(finals, results, strict=True)):
        is_beaten = any(
            other["accuracy"] > own["accuracy"] and other["cost"] <= own["cost"]
            for other in finals[:index]
        )
        assert is_beaten or result.stop_reason == "completed"


def test_asha_keeps_a_feasible_trial_before_better_ones_that_are_not(search):
    rows = [[row(accuracy, cost)] * 4 for accuracy, cost in [(9, 1), (8, 2), (1, 0.1), (9, 0.4)]]
    results = search(
        as_given,
        listed(*rows),
        **SMALL,
        scheduler=schedulers.ASHAScheduler(max_t=4, reduction_factor=8),
    )
    assert [each.stop_reason for each in results] == ["completed", "scheduler"] * 2


REFUSING = [
    lambda **goal: schedulers.ASHAScheduler(promote=True, **goal),
    schedulers.HyperBandScheduler,
    schedulers.MedianStoppingRule,
    lambda **goal: schedulers.PopulationBasedTraining(hyperparam_mutations=SPACE, **goal),
    lambda **goal: schedulers.PB2(hyperparam_bounds={"size": [0, 1]}, **goal),
]


@pytest.mark.parametrize("kind", REFUSING)
def test_a_scheduler_with_one_score_refuses_several_objectives(search, tmp_path, kind):
    with pytest.raises(UsageError, match="cannot take several objectives"):
        search(in_epochs, scheduler=kind(), **BOTH)
    assert not (tmp_path / "run/trials").exists()
    with pytest.raises(UsageError, match="cannot take several objectives"):
        kind(**BOTH)


def test_a_scheduler_with_one_score_says_that_it_ignores_constraints(search, capsys):
    search(in_epochs, scheduler=schedulers.ASHAScheduler(max_t=EPOCHS), num_samples=2, **SMALL)
    assert "ignored:constraints" not in capsys.readouterr().err
    median = schedulers.MedianStoppingRule("training_iteration", grace_period=1)
    search(in_epochs, scheduler=median, num_samples=2, **SMALL, name="median")
    assert "ignored:constraints" in capsys.readouterr().err


class SeesSaves(tune.Callback):
    """With this, a trial waits for each of its checkpoints to be written."""

    def on_checkpoint(self, **details):
        pass


def kept(results):
    return [each for each in results if each.checkpoint and os.path.isdir(each.checkpoint.path)]


def test_retention_keeps_the_front_and_no_more(search):
    # The fourth passes through a result that dominates all the others.
    rows = [row(1, 1), row(2, 4), row(3, 3), [row(9, 0), row(0, 9)], row(4, 6), row(1, 2)]
    keep = tune.CheckpointConfig(experiment_num_to_keep=1)
    results = search(as_given, listed(*rows), **BOTH, checkpoint_config=keep)
    assert pairs(kept(results)) == [(1, 1), (3, 3), (4, 6)]
    reasons = {each["reason"] for each in as_json("checkpoints", results.experiment_path)}
    assert reasons == {"its trial is on the Pareto front, or is the best feasible one"}


def test_a_byte_budget_takes_the_front_last(search):
    rows = [row(1, 1), row(3, 3), *[row(0, 4 + cost) for cost in range(4)]]
    path = search(as_given, listed(*rows), **BOTH).experiment_path
    size = max(each["bytes"] for each in as_json("checkpoints", path))
    printed("gc", path, "--max-bytes", int(2.5 * size))
    assert pairs(kept(waypost.open_experiment(path).results())) == [(1, 1), (3, 3)]


def test_retention_keeps_the_best_feasible_checkpoint(search):
    rows = [row(0.5, 0.1), row(0.9, 0.4), [{"accuracy": 0.95}, row(0.8, 0.5)], row(0.4, 0.1)]
    keep = tune.CheckpointConfig(experiment_num_to_keep=1)
    results = search(as_given, listed(*rows), **SMALL, checkpoint_config=keep)
    assert pairs(kept(results)) == [(0.5, 0.1)]


def test_a_trial_that_breaks_a_constraint_late_does_not_cost_the_best_its_checkpoint(search):
    rows = [row(0.5, 0.1), [row(0.9, 0.1), row(0.9, 0.1), row(0.9, 0.4)]]
    keep = tune.CheckpointConfig(experiment_num_to_keep=1)
    results = search(
        as_given, listed(*rows), **SMALL, checkpoint_config=keep, callbacks=[SeesSaves()]
    )
    assert results.get_best_result().checkpoint.to_dict() == row(0.5, 0.1)


def test_optuna_may_hold_a_lone_objective_or_more_than_the_samplers_take(search):
    searcher = OptunaSearch(metric="accuracy", mode="max")
    results = search(search_alg=searcher, constraints=SMALL["constraints"], num_samples=12)
    assert results.get_best_result().metrics["cost"] <= 0.3
    searcher = OptunaSearch(metric=list("abcdefghi"), mode=["min"] * 9)
    results = search(
        lambda c: dict.fromkeys("abcdefghi", c["size"]), search_alg=searcher, name="nine"
    )
    assert len(results.pareto_front()) == 1


def test_a_resume_continues_the_same_search(search):
    def run(samples, **changes):
        goal = BOTH | {"constraints": {"cost": (0, 0.5), "accuracy": (-1, None)}}
        return search(search_alg=GPSearch(), num_samples=samples, resume=True, **goal | changes)

    run(8)
    reordered = {"accuracy": [-1.0, None], "cost": (0.0, 0.5)}
    assert pairs(run(12, constraints=reordered)) == pairs(run(12, name="unbroken"))


def test_a_resume_with_looser_bounds_ranks_the_earlier_trials_anew(search):
    def run(samples, most, result):
        options = SMALL | {"constraints": {"cost": (None, most)}, "num_samples": samples}
        asha = schedulers.ASHAScheduler(max_t=4)
        return search(
            lambda _: as_given({"row": [result] * 4}), scheduler=asha, resume=True, **options
        )

    assert run(1, 0.3, row(0.9, 0.5)).pareto_front() == []
    results = run(2, 0.6, row(0.1, 0.2))
    assert results.get_best_result() is results[0] and results[1].stop_reason == "scheduler"


@pytest.mark.parametrize(
    ("goal", "message"),
    [
        ({"metric": ["a", "b"], "mode": "max"}, "one mode for each metric"),
        ({"metric": "a", "mode": ["max", "min"]}, "one mode for each metric"),
        ({"metric": ["a", "a"], "mode": ["max", "min"]}, "objective twice"),
        ({"metric": ["a", "b"], "mode": ["max", None]}, "mode must be one of"),
        ({"metric": ["a", "b"], "mode": ["max", "minimize"]}, "mode must be one of"),
        ({"metric": [], "mode": []}, "list of them"),
        ({"metric": {"a", "b"}}, "list of them"),
        ({"metric": list("abcdefghi"), "mode": ["max"] * 9}, "8 objectives at most"),
        ({"constraints": ["a < 1"]}, "a dict such as"),
        ({"constraints": {"a": 1}}, r"a pair \(low, high\)"),
        ({"constraints": {"a": ("<", 1)}}, r"a pair \(low, high\)"),
        ({"constraints": {"a": (2, 1)}}, "Swap them"),
        ({"constraints": {"a": (None, math.inf)}}, "no bound"),
        ({"constraints": {"a": (math.nan, 1)}}, "no value meets"),
        ({"constraints": {str(n): (0, 1) for n in range(33)}}, "32 constraints at most"),
    ],
)
def test_a_bad_goal_is_refused(goal, message):
    with pytest.raises(UsageError, match=message):
        tune.TuneConfig(**goal)


def test_constraints_need_an_objective(search):
    with pytest.raises(UsageError, match="constraints needs a metric and a mode"):
        search(constraints={"cost": (0, 1)})


def test_a_sweep_file_takes_lists_and_constraints(tmp_path):
    (tmp_path / "sweep.yaml").write_text(
        "command: [echo, 'gain={x} cost={x}']\nstorage_path: runs\n"
        "space: {x: {grid_search: [1, 2, 3]}}\nmetric: [gain, cost]\nmode:\n  - max\n  - min\n"
        "constraints:\n  cost: [null, 25e-1]\n  gain: [1, None]\n"
    )
    printed("run", tmp_path / "sweep.yaml")
    front = as_json("best", tmp_path / "runs/sweep")
    assert [each["config"] for each in front] == [{"x": 2}, {"x": 1}]
    (tmp_path / "sweep.yaml").write_text("command: [echo]\nconstraints:\n  cost: 3\n")
    assert "line 3: cost needs a low and a high" in complaint("run", tmp_path / "sweep.yaml")
    median = "scheduler: median\nmetric: [a, b]\nmode: [min, min]\n"
    (tmp_path / "sweep.yaml").write_text(f"command: [echo]\n{median}")
    assert "several objectives" in complaint("run", tmp_path / "sweep.yaml", "--check")
