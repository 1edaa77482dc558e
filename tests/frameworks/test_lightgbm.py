import lightgbm
import numpy as np
import pytest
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

from waypost import tune
from waypost.tune.integration.lightgbm import TuneReportCheckpointCallback

ROUNDS = 8
PARAMS = {"objective": "binary", "num_leaves": 6, "num_threads": 1, "verbose": -1}


def arrays(seed=0):
    random = np.random.default_rng(seed)
    x = random.normal(size=(300, 6))
    return x, x[:, :3].sum(axis=1) + random.normal(size=300) > 0.5


def boost(params, callbacks, **options):
    data, valid = lightgbm.Dataset(*arrays()), lightgbm.Dataset(*arrays(1))
    return lightgbm.train(
        {**PARAMS, **params},
        data,
        valid_sets=[valid],
        valid_names=["eval"],
        callbacks=callbacks,
        **options,
    )


def train(config):
    callback = TuneReportCheckpointCallback({"loss": "eval-binary_logloss"}, frequency=1)
    return boost(config, [callback], **callback.remaining(ROUNDS))


def trainable(config):
    train(config)


def model_of(result):
    return TuneReportCheckpointCallback.get_model(result.checkpoint)


def predictions(model):
    return model.predict(arrays(2)[0], num_threads=1).tolist()


def test_paused_and_moved_it_grows_the_same_trees(tmp_path):
    resumed = paused_and_moved(trainable, tmp_path, {}, at=3)
    assert history(resumed, "training_iteration") == list(range(1, ROUNDS + 1))
    assert predictions(model_of(resumed)) == predictions(boost({}, [], num_boost_round=ROUNDS))


def test_paused_at_every_round_even_the_last_it_returns_the_whole_model(tmp_path):
    result = run(
        lambda config: {"sum": sum(predictions(train(config)))},
        tmp_path,
        scheduler=PausesAt(*range(ROUNDS + 1)),
    )
    assert result.metrics["training_iteration"] == ROUNDS + 1
    assert result.metrics["sum"] == sum(predictions(train({})))


def test_a_clone_trains_with_its_own_parameters(tmp_path):
    changes = {"learning_rate": 0.5, "num_leaves": 2}
    donor, clone = cloned(trainable, tmp_path, {"learning_rate": 0.1, "num_leaves": 6}, changes, 3)
    expected = boost(changes, [], num_boost_round=ROUNDS - 3, init_model=model_of(donor))
    assert predictions(model_of(clone)) == predictions(expected)


def test_a_script_that_resumes_by_hand_is_left_to_it(tmp_path):
    def by_hand(config):
        checkpoint = tune.get_checkpoint()
        model = TuneReportCheckpointCallback.get_model(checkpoint) if checkpoint else None
        left = ROUNDS - (model.current_iteration() if model else 0)
        boost(
            {}, [TuneReportCheckpointCallback(frequency=2)], num_boost_round=left, init_model=model
        )

    result = run(by_hand, tmp_path, scheduler=PausesAt(2, 6))
    assert result.metrics["training_iteration"] == ROUNDS
    assert predictions(model_of(result)) == predictions(train({}))
    assert not list(tmp_path.glob("run/trials/*/stderr"))


def test_a_script_that_does_not_resume_is_told_how(tmp_path):
    def restarts(config):
        boost({}, [TuneReportCheckpointCallback(frequency=1)], num_boost_round=3)

    run(restarts, tmp_path, scheduler=PausesAt(2))
    (stderr,) = tmp_path.glob("run/trials/*/stderr")
    assert "**callback.remaining(rounds)" in stderr.read_text()


def test_inside_a_steps_loop_it_may_save_only_at_the_end(tmp_path):
    def folds(frequency):
        for _ in tune.steps(2):
            boost({}, [TuneReportCheckpointCallback(frequency=frequency)], num_boost_round=ROUNDS)

    result = run(lambda _: folds(0), tmp_path / "end", scheduler=PausesAt(ROUNDS))
    assert result.metrics["training_iteration"] == 2 * ROUNDS
    assert "Use range in place of tune.steps" in error_of(lambda _: folds(2), tmp_path)


def test_cross_validation_reports(tmp_path):
    def validates(config):
        lightgbm.cv(
            PARAMS, lightgbm.Dataset(*arrays()), 3, callbacks=[TuneReportCheckpointCallback()]
        )

    result = run(validates, tmp_path)
    assert len(history(result, "valid-binary_logloss-mean")) == 3
    assert result.metrics["valid-binary_logloss-stdv"] > 0
    assert result.metrics["valid-binary_logloss"] == result.metrics["valid-binary_logloss-mean"]


def test_a_misnamed_metric_is_named_with_the_right_one(tmp_path):
    error = error_of(lambda _: boost({}, [TuneReportCheckpointCallback("eval-logloss")]), tmp_path)
    assert "no metric 'eval-logloss'" in error and "It has: eval-binary_logloss" in error


def test_a_second_number_of_rounds_is_refused(tmp_path):
    assert "Take num_iterations" in error_of(lambda _: train({"n_estimators": 20}), tmp_path)


@pytest.mark.filterwarnings("error")
def test_outside_a_trial_it_does_nothing(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert predictions(train({})) == predictions(boost({}, [], num_boost_round=ROUNDS))
    assert not list(tmp_path.iterdir())


@pytest.mark.slow(seconds=7)
def test_a_module_that_has_trained_is_spawned(tmp_path):
    module = """
        import numpy, lightgbm
        x = numpy.random.rand(5000, 8)
        def train(config):
            params = {"num_threads": 2, "num_leaves": 3, "verbose": -1}
            return {"answer": lightgbm.train(params, lightgbm.Dataset(x, x[:, 0]), 3).num_trees()}
        train({})
    """
    output = output_of_search_over(module, tmp_path)
    assert "because loading the trainable started threads" in output and "answer 3" in output


def test_without_lightgbm_the_extra_is_named(tmp_path):
    assert "pip install 'waypost[lightgbm]'" in error_without("lightgbm", tmp_path)


@pytest.mark.timeout(600)
def test_the_example(tmp_path):
    assert "Its accuracy is 0.9" in python(EXAMPLES / "with_lightgbm.py", tmp_path, cwd=tmp_path)
