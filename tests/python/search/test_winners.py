"""No trial is called the best without a score, or without a word on its failure."""

import math

import pytest

from support.cli_helpers import printed, waypost_says
from support.helpers import history, of
from waypost import WaypostError, tune

pytestmark = pytest.mark.usefixtures("pickled_by_value")

BY_LOSS = {"metric": "loss", "mode": "min"}


@pytest.mark.parametrize("zero", [0.0, 0])
def test_a_returned_zero_is_a_result(fit, zero):
    results = fit(lambda config: config["x"], {"x": tune.grid_search([1.0, zero])}, mode="min")
    assert results.get_best_result().metrics["_metric"] == 0


def test_a_zero_counts_when_it_is_yielded_or_follows_reports_of_the_same_metric(fit):
    def yields(config):
        yield from (1, 0)

    def returns(config):
        tune.report({"_metric": 1})
        return 0

    for train in (yields, returns):
        assert history(fit(train, metric="_metric", mode="min")[0], "_metric") == [1, 0]


@pytest.mark.parametrize("search", [BY_LOSS, {}])
def test_a_zero_after_other_reports_is_only_an_exit_status(fit, search):
    def train(config):
        tune.report({"loss": 1})
        return 0

    (result,) = fit(train, **search)
    assert result.error is None and history(result, "loss") == [1]


def test_a_score_that_is_not_finite_never_wins(fit, capsys, caplog):
    def train(config):
        tune.report({"loss": 1.0}, checkpoint=of(loss=1.0))
        tune.report(config, checkpoint=of(**config))

    reporter = tune.CLIReporter()
    space = {"loss": tune.grid_search([-math.inf, math.nan, 0.5])}
    keep = tune.CheckpointConfig(1, "loss")
    results = fit(train, space, progress_reporter=reporter, checkpoint_config=keep, **BY_LOSS)
    assert results.get_best_result().config == {"loss": 0.5}
    assert results.get_best_result(filter_nan_and_inf=False).config == {"loss": -math.inf}
    assert results[0].get_best_checkpoint("loss", "min").to_dict() == {"loss": 1.0}
    assert "loss=-inf" not in capsys.readouterr().out
    lone = fit(train, {"loss": math.nan}, name="lone", **BY_LOSS)
    assert lone.get_best_result().path == lone[0].path
    assert "No trial has a finite value" in caplog.text


def test_a_trial_that_never_reports_is_named_and_is_not_the_best(fit, capsys):
    results = fit(lambda config: None, num_samples=2, max_concurrent_trials=1, **BY_LOSS)
    name, said = results[0].metrics["trial_id"], capsys.readouterr()
    assert f"Trial {name} ended without reporting" in said.err
    assert f"2 reported nothing: {name}" in said.out and "No trial is the best" in said.out
    with pytest.raises(WaypostError, match="None reported anything"):
        results.get_best_result()
    assert tune.ExperimentAnalysis(results.experiment_path).get_best_trial() is None

    assert fit(lambda config: {"loss": 1}, name="followed", **BY_LOSS).get_best_result()
    assert fit(lambda config: None, name="no metric").get_best_result()
    assert not capsys.readouterr().err


@pytest.mark.slow
def test_a_best_trial_that_failed_is_shown_as_failed(fit, tmp_path, capsys, caplog, first_time):
    def train(config):
        tune.report(config, checkpoint=of(**config))
        if config["loss"] == 1 and first_time():
            raise MemoryError

    space = {"loss": tune.grid_search([1, 2])}
    results = fit(train, space, progress_reporter=tune.CLIReporter(), **BY_LOSS)
    failed, shown = f"{results[0].metrics['trial_id']} (failed)", capsys.readouterr().out
    assert f"Best trial: train_{failed}" in shown
    assert f"Current best trial: train_{failed}" in shown
    assert failed in printed("status", tmp_path / "run")
    assert "failed" in printed("best", tmp_path / "run")
    assert "failed" in waypost_says("export", tmp_path / "run", "-o", tmp_path / "model").stderr
    assert failed in results.get_best_result()._repr_html_()
    results.get_best_result()
    assert caplog.text.count("failed after iteration 1 with 'MemoryError'") == 1

    caplog.clear()
    resumed = tune.Tuner.restore(tmp_path / "run", train, resume_errored=True).fit()
    assert resumed.get_best_result().config == {"loss": 1} and not caplog.messages
    assert "(failed)" not in capsys.readouterr().out + printed("status", tmp_path / "run")


def test_the_live_displays_mark_a_best_trial_that_failed(fit, monkeypatch):
    from waypost._display import plain, text

    def train(config):
        tune.report({"loss": 1})
        raise MemoryError

    lines = []
    monkeypatch.setattr(plain.PlainDisplay, "update", lambda _, p: lines.append(text.best_line(p)))
    fit(train, **BY_LOSS)
    assert lines[-1].endswith("(failed) at iteration 1")


def test_status_fills_each_column_whatever_the_order_of_keys(fit, tmp_path):
    def train(config):
        pairs = [(name, 100 + place) for place, name in enumerate("abcdef")]
        tune.report(dict(pairs[:: config["order"]]))

    fit(train, {"order": tune.grid_search([1, -1])}, metric="training_iteration", mode="max")
    status = printed("status", tmp_path / "run")
    first, second = (line.split()[4:-1] for line in status.splitlines()[-2:])
    assert first == second and len(first) == 6
    assert "Best: training_iteration=1," in status
