import json

import numpy as np
import pytest
import xgboost
from interrupted import (
    EXAMPLES,
    PausesAt,
    cloned,
    error_of,
    error_without,
    history,
    output_of_search_over,
    paused_and_moved,
    python,
    run,
)

from waypost import Checkpoint, UsageError, tune
from waypost.tune.integration.xgboost import TuneReportCheckpointCallback

ROUNDS = 8
PARAMS = {"objective": "binary:logistic", "eta": 0.3, "max_depth": 3, "nthread": 1}


def data(seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(300, 6))
    return xgboost.DMatrix(x, x[:, :3].sum(axis=1) + random.normal(size=300) > 0.5, nthread=1)


def boost(params, callbacks, rounds=ROUNDS, **options):
    evals = [(data(1), "eval")]
    return xgboost.train(
        {**PARAMS, **params},
        data(),
        rounds,
        evals=evals,
        callbacks=callbacks,
        verbose_eval=False,
        **options,
    )


def train(config):
    boost(config, [TuneReportCheckpointCallback({"loss": "eval-logloss"}, frequency=1)])


def model_of(result):
    return TuneReportCheckpointCallback.get_model(result.checkpoint)


def trees(model):
    return model.get_dump(with_stats=True)


@pytest.mark.parametrize(
    "config", [{"subsample": 0.6}, {"colsample_bytree": 0.5, "colsample_bynode": 0.7}]
)
def test_paused_and_moved_it_grows_the_same_trees(tmp_path, config):
    unbroken = run(train, tmp_path / "unbroken", config)
    resumed = paused_and_moved(train, tmp_path, config, at=3)
    assert history(resumed, "loss") == history(unbroken, "loss")
    assert len(trees(model_of(resumed))) == ROUNDS
    assert trees(model_of(resumed)) == trees(model_of(unbroken))


def test_early_stopping_schedules_and_evals_result_go_on(tmp_path):
    def stops_early(config):
        scores = {}
        rates = xgboost.callback.LearningRateScheduler(lambda epoch: 1 / (1 + epoch / 10))
        callbacks = [TuneReportCheckpointCallback(frequency=1), rates]
        model = boost({}, callbacks, 50, early_stopping_rounds=4, evals_result=scores)
        return {"end": json.dumps([model.best_iteration, scores, trees(model)])}

    unbroken = run(stops_early, tmp_path / "unbroken")
    resumed = run(stops_early, tmp_path, scheduler=PausesAt(*range(50)))
    assert resumed.metrics["end"] == unbroken.metrics["end"]
    assert resumed.metrics["training_iteration"] == unbroken.metrics["training_iteration"] < 50


def test_a_clone_trains_with_its_own_parameters(tmp_path):
    changes = {"eta": 0.05, "max_depth": 1, "scale_pos_weight": 3}
    config = {"eta": 0.3, "max_depth": 3, "scale_pos_weight": 1}
    donor, clone = cloned(train, tmp_path, config, changes, at=3)
    expected = boost(changes, [], ROUNDS - 3, xgb_model=model_of(donor))
    assert trees(model_of(clone)) == trees(expected)


def test_a_script_that_resumes_by_hand_is_left_to_it(tmp_path):
    def by_hand(config):
        checkpoint = tune.get_checkpoint()
        model = TuneReportCheckpointCallback.get_model(checkpoint) if checkpoint else None
        left = ROUNDS - (model.num_boosted_rounds() if model else 0)
        boost({}, [TuneReportCheckpointCallback(frequency=1)], left, xgb_model=model)

    result = run(by_hand, tmp_path, scheduler=PausesAt(2, 5))
    assert result.metrics["training_iteration"] == ROUNDS
    assert trees(model_of(result)) == trees(boost({}, []))


def test_of_several_trainings_the_one_that_saved_resumes(tmp_path):
    def twice(config):
        for depth in (1, 3):
            train({"max_depth": depth})

    unbroken = run(twice, tmp_path / "unbroken")
    resumed = run(twice, tmp_path, scheduler=PausesAt(3, ROUNDS, ROUNDS + 2))
    assert history(resumed, "loss") == history(unbroken, "loss")


def test_inside_a_steps_loop_it_may_save_only_at_the_end(tmp_path):
    def folds(frequency):
        for _ in tune.steps(2):
            boost({}, [TuneReportCheckpointCallback(frequency=frequency)])

    result = run(lambda _: folds(0), tmp_path / "end", scheduler=PausesAt(ROUNDS + 1))
    assert result.metrics["training_iteration"] == 2 * (ROUNDS + 1)
    assert "Use range in place of tune.steps" in error_of(lambda _: folds(2), tmp_path)


def test_the_scikit_learn_interface_resumes(tmp_path):
    def fits(config):
        x = np.random.default_rng(0).normal(size=(100, 3))
        callbacks = [TuneReportCheckpointCallback(frequency=2)]
        model = xgboost.XGBRegressor(n_estimators=6, n_jobs=1, callbacks=callbacks).fit(x, x[:, 0])
        return {"sum": float(model.predict(x).sum())}

    resumed = run(fits, tmp_path, scheduler=PausesAt(2))
    assert (resumed.metrics["sum"], resumed.metrics["training_iteration"]) == (fits({})["sum"], 7)


def test_by_default_it_saves_at_the_end_only(tmp_path):
    result = run(
        lambda _: trees(boost({}, [TuneReportCheckpointCallback(filename="m.json")])) and None,
        tmp_path,
    )
    assert len(list(tmp_path.glob("run/trials/*/checkpoint_*"))) == 1
    model = TuneReportCheckpointCallback.get_model(result.checkpoint, "m.json")
    assert trees(model) == trees(boost({}, []))
    with pytest.raises(UsageError, match=r"has no file 'model\.ubj'"):
        model_of(result)


def test_cross_validation_reports(tmp_path):
    def validates(config):
        callback = TuneReportCheckpointCallback(
            results_postprocessing_fn=lambda scores: {"loss": scores["test-logloss"][0]}
        )
        xgboost.cv(PARAMS, data(), 3, callbacks=[callback])

    assert history(run(validates, tmp_path), "loss") == pytest.approx(
        xgboost.cv(PARAMS, data(), 3)["test-logloss-mean"].tolist()
    )


@pytest.mark.parametrize("name", ["test-logloss", "test-logloss-mean", "test-logloss-std"])
def test_cross_validation_can_be_searched(tmp_path, name):
    def validates(config):
        xgboost.cv(PARAMS, data(), 3, callbacks=[TuneReportCheckpointCallback({"loss": name})])

    column = name if name.count("-") == 2 else f"{name}-mean"
    assert history(run(validates, tmp_path), "loss") == pytest.approx(
        xgboost.cv(PARAMS, data(), 3)[column].tolist()
    )


def test_a_misnamed_metric_is_named_with_the_right_one(tmp_path):
    error = error_of(lambda _: boost({}, [TuneReportCheckpointCallback("eval-loglos")]), tmp_path)
    assert "no metric 'eval-loglos'" in error and "It has: eval-logloss" in error


@pytest.mark.parametrize(
    "options",
    [{"metrics": 3}, {"frequency": -1}, {"filename": "a/b"}, {"results_postprocessing_fn": 1}],
)
def test_a_bad_argument_is_named(options):
    with pytest.raises(UsageError, match=f"{next(iter(options))} must be"):
        TuneReportCheckpointCallback(**options)


def test_get_model_needs_a_checkpoint_with_a_model():
    with pytest.raises(UsageError, match="not from None"):
        TuneReportCheckpointCallback.get_model(None)
    with pytest.raises(UsageError, match="has no file"):
        TuneReportCheckpointCallback.get_model(Checkpoint.from_dict({"a": 1}))


@pytest.mark.filterwarnings("error")
def test_outside_a_trial_it_does_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    model = boost({"subsample": 0.5, "seed": 1}, [TuneReportCheckpointCallback(frequency=1)])
    assert trees(model) == trees(boost({"subsample": 0.5, "seed": 1}, []))
    assert not list(tmp_path.iterdir())


def test_a_module_that_has_trained_is_spawned(tmp_path):
    module = """
        import numpy, xgboost
        x = numpy.random.rand(5000, 8)
        def train(config):
            model = xgboost.train({"nthread": 2}, xgboost.DMatrix(x, x[:, 0], nthread=2), 3)
            return {"answer": model.num_boosted_rounds()}
        train({})
    """
    output = output_of_search_over(module, tmp_path)
    assert "because loading the trainable started threads" in output and "answer 3" in output


def test_without_xgboost_the_extra_is_named(tmp_path):
    assert "pip install 'waypost[xgboost]'" in error_without("xgboost", tmp_path)


@pytest.mark.timeout(600)
def test_the_example(tmp_path):
    assert "Its accuracy is 0.9" in python(EXAMPLES / "with_xgboost.py", tmp_path, cwd=tmp_path)
