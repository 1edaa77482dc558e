import itertools
import math
import os
import pickle

import numpy as np
import pytest

from support.helpers import history
from waypost import UsageError, WaypostError, tune

pytestmark = pytest.mark.usefixtures("pickled_by_value")


def replay(config):
    for score in config["curve"]:
        tune.report({"score": score})


def curves(*each):
    return {"curve": tune.grid_search([list(curve) for curve in each])}


def test_results_carry_rays_keys(fit):
    def train(config):
        for _ in range(2):
            tune.report({"timesteps_this_iter": 10, "nested": {"x": np.float32(0.5)}})

    result = fit(train, {"lr": tune.grid_search([0.1])})[0]
    metrics = result.metrics
    assert set(metrics) == {
        *("training_iteration", "done", "trial_id", "date", "timestamp", "time_this_iter_s"),
        *("time_total_s", "time_since_restore", "iterations_since_restore", "pid", "hostname"),
        *("node_ip", "config", "experiment_tag", "checkpoint_dir_name", "timesteps_total"),
        *("timesteps_this_iter", "timesteps_since_restore", "nested"),
    }
    assert (metrics["training_iteration"], metrics["timesteps_total"]) == (2, 20)
    assert (metrics["experiment_tag"], metrics["config"]) == ("0_lr=0.1000", {"lr": 0.1})
    assert metrics["pid"] != os.getpid()
    assert history(result, "done") == [False, True]
    assert history(result, "nested/x") == [0.5, 0.5]
    assert metrics["time_total_s"] == pytest.approx(sum(history(result, "time_this_iter_s")))


def test_returned_and_yielded_values_are_reported(fit):
    def yields(config):
        yield {"a": 1}
        yield 2.5

    assert fit(yields)[0].metrics_dataframe[["a", "_metric"]].sum().tolist() == [1, 2.5]
    assert fit(lambda config: 3)[0].metrics["_metric"] == 3
    assert fit(lambda config: 0)[0].metrics["_metric"] == 0


@pytest.mark.parametrize(
    ("stop", "iterations"),
    [({"training_iteration": 3}, 3), ({"eval/acc": 1.5, "training_iteration": 9}, 3), (None, 6)],
)
def test_stop_rules_and_done_end_a_trial_and_keep_its_last_result(fit, stop, iterations):
    def train(config):
        for i in itertools.count():
            tune.report({"eval": {"acc": i}, "done": i == 5})

    result = fit(train, stop=stop)[0]
    assert (result.metrics["training_iteration"], result.metrics["done"]) == (iterations, True)


def test_an_absent_stop_key_warns_once(fit, capsys):
    fit(replay, curves([1, 2], [3]), stop={"scor": 5})
    assert capsys.readouterr().err.count("Did you mean 'score'?") == 1


def test_asha_stops_the_trials_that_its_rule_names(fit):
    results = fit(
        replay,
        curves(*([level] * 10 for level in (1, 2, 3, 4, 3.2, 3.2))),
        scheduler=tune.schedulers.ASHAScheduler(metric="score", mode="max", max_t=8),
        max_concurrent_trials=1,
    )
    assert [result.metrics["training_iteration"] for result in results] == [8, 8, 8, 8, 1, 4]
    assert results.get_best_result() is results[3]


def test_best_result_by_each_scope(fit):
    results = fit(
        replay, curves([0, 0, 5], [9, 0, 0], [4, 4, 4], [-99, 5, 5, 5, 5, 4.5], [0, 0, 5])
    )
    best = {
        scope: results.index(results.get_best_result("score", "max", scope))
        for scope in ("last", "all", "avg", "last-5-avg", "last-10-avg")
    }
    assert best == {"last": 0, "all": 1, "avg": 2, "last-5-avg": 3, "last-10-avg": 2}
    with pytest.raises(UsageError, match="No metric is set"):
        results.get_best_result()
    with pytest.raises(WaypostError, match="Did you mean 'score'"):
        results.get_best_result("scroe", "max")


@pytest.mark.slow(seconds=8)
def test_nan_never_wins(fit):
    for order in itertools.permutations([math.nan, 1, 3, 2]):
        results = fit(replay, curves(*([score] for score in order)), verbose=0)
        best = [results.get_best_result("score", mode).metrics["score"] for mode in ("min", "max")]
        assert best == [1, 3]
    with pytest.raises(WaypostError, match="No trial has a finite value"):
        fit(replay, curves([math.nan], [math.nan])).get_best_result("score", "max")


def test_infinity_wins_only_when_let_in(fit):
    results = fit(replay, curves([1], [math.inf]), metric="score", mode="max")
    assert results.get_best_result() is results[0]
    assert results.get_best_result(filter_nan_and_inf=False) is results[1]


def test_data_frames_have_the_last_or_the_best_row(fit):
    results = fit(replay, {**curves([3, 1], [2, 4]), "opt": {"lr": 0.1}})
    assert results.get_dataframe()["score"].tolist() == [1, 4]
    best = results.get_dataframe("score", "max")
    assert best[["score", "training_iteration", "config/opt/lr"]].values.tolist() == [
        [3, 1, 0.1],
        [4, 2, 0.1],
    ]


def test_a_result_reads_back_from_its_path_and_survives_pickling(fit):
    def train(config):
        tune.report({"score": 1}, checkpoint=tune.Checkpoint.from_dict({"a": 1}))
        raise KeyError("gone")

    original = fit(train, {"kind": int})[0]
    for result in (tune.Result.from_path(original.path), pickle.loads(pickle.dumps(original))):
        assert repr(result.config) == "{'kind': <class 'int'>}"
        assert history(result, "score") == [1]
        assert result.checkpoint.to_dict() == {"a": 1}
        assert isinstance(result.error, KeyError)
    with pytest.raises(UsageError, match="not a trial's directory"):
        tune.Result.from_path(os.path.dirname(original.path))
