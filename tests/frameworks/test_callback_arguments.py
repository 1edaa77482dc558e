import numpy as np
import pytest
from interrupted import run


def with_xgboost(config):
    import xgboost

    from waypost.tune.integration.xgboost import TuneReportCheckpointCallback

    data = xgboost.DMatrix(np.eye(4), np.arange(4), nthread=1)
    callback = TuneReportCheckpointCallback(checkpoint_at_end=False)
    xgboost.train({"nthread": 1}, data, 2, evals=[(data, "eval")], callbacks=[callback])


def with_lightgbm(config):
    import lightgbm

    from waypost.tune.integration.lightgbm import TuneReportCheckpointCallback

    data = lightgbm.Dataset(np.arange(50.0)[:, None], np.arange(50))
    callback = TuneReportCheckpointCallback(checkpoint_at_end=False)
    lightgbm.train({"num_threads": 1}, data, 2, valid_sets=[data], callbacks=[callback])


@pytest.mark.parametrize("train", [with_xgboost, with_lightgbm])
def test_a_booster_is_not_saved_at_its_end_if_that_is_turned_off(train, tmp_path):
    result = run(train, tmp_path)
    assert (result.metrics["training_iteration"], result.checkpoint) == (2, None)


def with_keras(config):
    import keras

    from waypost.air.integrations.keras import ReportCheckpointCallback
    from waypost.tune.integration.keras import TuneReportCheckpointCallback

    assert ReportCheckpointCallback is TuneReportCheckpointCallback
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    callback = TuneReportCheckpointCallback([], report_metrics_on="train_batch_end")
    model.fit(np.eye(4), np.ones(4), batch_size=1, verbose=0, callbacks=[callback])


def with_older_callbacks(config):
    with_keras(config)  # One trial serves for all, as importing Keras is slow.

    import keras
    import lightgbm
    import xgboost

    from waypost.tune.integration.keras import TuneReportCallback as ForKeras
    from waypost.tune.integration.lightgbm import TuneReportCallback as ForLightgbm
    from waypost.tune.integration.xgboost import TuneReportCallback

    data = xgboost.DMatrix(np.eye(4), np.arange(4), nthread=1)
    callback = TuneReportCallback({"a": "eval-rmse"}, lambda scores: {"xgboost": scores["a"]})
    xgboost.train({"nthread": 1}, data, 2, evals=[(data, "eval")], callbacks=[callback])

    data = lightgbm.Dataset(np.arange(50.0)[:, None], np.arange(50))
    callback = ForLightgbm({"a": "training-l2"}, lambda scores: {"lightgbm": scores["a"]})
    lightgbm.train({"num_threads": 1}, data, 3, valid_sets=[data], callbacks=[callback])

    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile("sgd", "mse")
    callback = ForKeras({"keras": "loss"}, on="train_batch_end")
    model.fit(np.eye(4), np.ones(4), batch_size=1, verbose=0, callbacks=[callback])


def test_keras_reports_at_the_named_event_and_the_older_callbacks_save_nothing(
    tmp_path, monkeypatch
):
    monkeypatch.setenv("KERAS_BACKEND", "jax")
    monkeypatch.setenv("KERAS_HOME", str(tmp_path / "keras"))
    result = run(with_older_callbacks, tmp_path)
    counts = result.metrics_dataframe[["loss", "xgboost", "lightgbm", "keras"]].count()
    assert counts.tolist() == [4, 2, 3, 4]
    assert result.checkpoint is None
