"""Each setting that has a direction follows the search's, or says that it does not."""

import copy
import dataclasses
import pickle

import pytest

import waypost
from support.cli_helpers import printed
from support.helpers import of, reseal
from waypost import CheckpointConfig, CheckpointManager, _core, tune
from waypost.tune.schedulers import ASHAScheduler
from waypost.tune.stopper import ExperimentPlateauStopper, TrialPlateauStopper

pytestmark = pytest.mark.usefixtures("pickled_by_value")

LOSSES = (9.0, 0.1, 0.5)
BY_LOSS = {"metric": "loss", "mode": "min", "verbose": 0}
BY_ACCURACY = {"metric": "accuracy", "mode": "max", "verbose": 0}


def train(config):
    for loss in LOSSES:
        loss += config.get("offset", 0)
        tune.report({"loss": loss, "accuracy": 1 - loss}, checkpoint=of(loss=loss))


def kept(result):
    return [metrics["loss"] for _, metrics in result.best_checkpoints]


class OwnSearcher(tune.search.Searcher):
    def suggest(self, trial_id):
        return {}

    def on_trial_complete(self, trial_id, result=None, error=False):
        pass


@pytest.mark.parametrize(
    "search",
    [
        BY_LOSS,
        {**BY_ACCURACY, "scheduler": ASHAScheduler(metric="loss", mode="min")},
        {"search_alg": tune.search.TPESearch(metric="loss", mode="min")},
        {"search_alg": OwnSearcher(metric=["accuracy", "loss"], mode=["max", "min"])},
    ],
    ids=["tune_config", "scheduler", "searcher", "own searcher"],
)
def test_a_checkpoint_score_with_no_order_follows_the_search(fit, capsys, search):
    results = fit(train, checkpoint_config=CheckpointConfig(1, "loss"), **search)
    assert kept(results[0]) == [0.1] and not capsys.readouterr().err


def test_the_order_also_follows_under_tune_run_and_gc(fit, tmp_path):
    options = {"keep_checkpoints_num": 3, "checkpoint_score_attr": "loss", **BY_LOSS}
    analysis = tune.run(train, name="run", storage_path=tmp_path, **options)
    assert kept(tune.Result.from_path(analysis.trials[0].path)) == [9.0, 0.5, 0.1]
    printed("gc", tmp_path / "run", "--num-to-keep", 1)
    waypost.open_experiment(tmp_path / "run").gc(config=CheckpointConfig(1, "loss"))
    assert kept(tune.Result.from_path(analysis.trials[0].path)) == [0.5, 0.1]


def test_a_stated_order_is_kept_in_silence(fit, capsys):
    results = fit(train, checkpoint_config=CheckpointConfig(1, "loss", "max"), **BY_LOSS)
    assert kept(results[0]) == [9.0] and not capsys.readouterr().err


def test_the_default_order_reads_as_max_and_stays_unstated_in_copies():
    config = CheckpointConfig(1, "loss")
    assert config == CheckpointConfig(1, "loss", "max") and "order='max'" in repr(config)
    assert type(config.checkpoint_score_order) is str
    copies = copy.deepcopy(config), pickle.loads(pickle.dumps(config)), dataclasses.replace(config)
    assert not any(each._settings()["score_order_stated"] for each in copies)


def test_a_search_stored_without_the_mark_keeps_its_order_until_it_is_given_one(
    fit, tmp_path, capsys
):
    fit(train, checkpoint_config=CheckpointConfig(None, "loss", "max"), **BY_LOSS)
    reseal(next(tmp_path.glob("run/journal/*.jsonl")), b',"score_order_stated":true', b"")
    assert kept(tune.Tuner.restore(tmp_path / "run", train).fit()[0])[-1] == 9.0
    assert "checkpoint_score_order='min'" in capsys.readouterr().err
    results = fit(train, checkpoint_config=CheckpointConfig(1, "loss"), resume=True, **BY_LOSS)
    assert kept(results[0]) == [0.1] and not capsys.readouterr().err


def iterations(results):
    return results[0].metrics["training_iteration"]


@pytest.mark.parametrize(
    ("doubtful", "advice", "followed"),
    [
        (
            {**BY_ACCURACY, "checkpoint_config": CheckpointConfig(1, "loss")},
            "checkpoint_score_order='min'",
            {"checkpoint_config": CheckpointConfig(1, "loss", "min")},
        ),
        (
            {**BY_ACCURACY, "checkpoint_config": CheckpointConfig(1, None, "min")},
            "with checkpoint_score_attribute",
            {"checkpoint_config": CheckpointConfig(1, "loss", "min")},
        ),
        (
            {**BY_ACCURACY, "scheduler": ASHAScheduler(metric="loss")},
            "give it mode='min'",
            {"scheduler": ASHAScheduler(metric="loss", mode="min")},
        ),
        (
            {**BY_LOSS, "scheduler": ASHAScheduler(mode="max")},
            "give it mode='min'",
            {"scheduler": ASHAScheduler(mode="min")},
        ),
        (
            {**BY_ACCURACY, "stop": [ExperimentPlateauStopper("accuracy")]},
            "give the stopper mode='max'",
            {"stop": ExperimentPlateauStopper("accuracy", mode="max")},
        ),
        (
            {**BY_ACCURACY, "stop": {"loss": 0.2}},
            "write 'above'",
            {"stop": {"loss": {"above": 0.2}, "accuracy": 0.99}},
        ),
        (
            {**BY_LOSS, "stop": {"loss": {"under": 0.2}}},
            "is 'below' or 'above'",
            {"stop": {"loss": {"below": 0.2}}},
        ),
    ],
    ids=["order", "order alone", "borrowed", "opposite", "stopper", "stop", "misspelt"],
)
def test_a_doubtful_direction_is_named_once_and_the_advice_ends_that(
    fit, capsys, doubtful, advice, followed
):
    fit(train, num_samples=2, **doubtful)
    assert capsys.readouterr().err.count(advice) == 1
    fit(train, name="followed", **{**doubtful, **followed})
    assert not capsys.readouterr().err


def test_a_threshold_on_a_minimised_metric_keeps_its_meaning_and_says_how_to_fall_below(
    fit, capsys, monkeypatch
):
    assert iterations(fit(train, stop={"loss": 0.2}, **BY_LOSS)) == 1
    assert "stop={'loss': {'below': 0.2}}" in capsys.readouterr().err
    assert iterations(fit(train, name="below", stop={"loss": {"below": 0.2}}, **BY_LOSS)) == 2
    fastest = {"metric": "time_total_s", "mode": "min", "stop": {"time_total_s": 1000}}
    assert iterations(fit(train, name="fastest", **fastest)) == 3
    monkeypatch.setenv("WAYPOST_SILENCE", "direction:stop")
    fit(train, name="silenced", stop={"loss": 0.2}, **BY_LOSS)
    assert not capsys.readouterr().err


@pytest.mark.parametrize(
    ("mode", "names"),
    [
        ("min", "loss val_loss eval/loss valLoss test-logloss word_error_rate PPL perplexity rmse"),
        ("max", "accuracy val_acc top1-accuracy episode_reward_mean f1 val/AUC"),
        (None, "score glossary terror neg_log_loss -loss loss_scale error_reduction acc_per_loss"),
    ],
)
def test_a_name_suggests_a_direction(mode, names):
    assert {_core.usual_mode(name) for name in names.split()} == {mode}


@pytest.mark.parametrize(
    ("config", "best", "said"),
    [
        (CheckpointConfig(1, "loss"), 9.0, "pass checkpoint_score_order='min'"),
        (CheckpointConfig(1, "loss", "min"), 0.1, ""),
        (CheckpointConfig(1, "loss", "max"), 9.0, ""),
        (CheckpointConfig(1, "accuracy"), 0.1, ""),
        (CheckpointConfig(1, None, "min"), 0.5, "no effect by itself"),
        (CheckpointConfig(checkpoint_frequency=2), 0.5, "checkpoint_frequency has no effect"),
        (CheckpointConfig(checkpoint_at_end=True), 0.5, "checkpoint_at_end has no effect"),
    ],
)
def test_a_manager_says_what_it_reads_otherwise_than_meant(tmp_path, caplog, config, best, said):
    with CheckpointManager(tmp_path, config) as manager:
        for loss in LOSSES:
            manager.save(of(loss=loss, accuracy=1 - loss))
            assert len(caplog.messages) == bool(said) and said in caplog.text
        assert manager.best().to_dict()["loss"] == best


def test_results_warn_of_a_mode_that_was_meant_for_another_metric(fit, caplog):
    results = fit(train, {"offset": tune.grid_search([0, 1])}, **BY_ACCURACY)
    assert results.get_best_result("loss", "min").config == {"offset": 0}
    assert results.get_best_result("accuracy") and results.get_best_result("training_iteration")
    assert not caplog.messages
    assert results.get_best_result("loss").config == {"offset": 1}
    tune.ExperimentAnalysis(results.experiment_path, default_metric="loss")
    tune.CLIReporter(metric="loss").setup(metric="accuracy", mode="max")
    assert caplog.text.count("pass mode='min'") == 3


def test_a_stopper_names_a_metric_that_is_not_reported(fit, caplog):
    fit(train, stop=TrialPlateauStopper("los"), num_samples=2)
    assert caplog.text.count("'los', which was not reported. Did you mean 'loss'?") == 1


def test_a_sweep_file_takes_a_threshold_to_fall_below(tmp_path):
    (tmp_path / "sweep.yaml").write_text(
        f"""
        command: [sh, -c, "for loss in 9 0.1 0.5; do echo loss=$loss; done"]
        storage_path: {tmp_path}
        metric: loss
        mode: min
        stop: {{loss: {{below: 0.2}}}}
        """
    )
    printed("run", tmp_path / "sweep.yaml")
    assert tune.ExperimentAnalysis(tmp_path / "sweep").best_result["loss"] == 0.1
