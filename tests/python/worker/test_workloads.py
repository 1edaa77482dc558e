import shutil
from pathlib import Path

import pytest

import waypost
from support.helpers import history
from waypost import Checkpoint, CheckpointManager, UsageError, tune


def plan(*arguments, **options):
    return " ".join(
        f"{work.batches.stop}{'v' * work.validate}{'c' * work.checkpoint}"
        for work in tune.workloads(*arguments, **options)
    )


def test_periods_become_workloads():
    assert plan(250) == "100 200 250vc"
    assert plan(10, validation_period=4, checkpoint_period=3) == "3c 4v 6c 8v 9c 10vc"
    assert plan(4, validation_period=0, checkpoint_period=-1, initial_validation=True) == "0v 4vc"
    assert plan(7, validation_period=2, checkpoint_period=3, checkpoint_policy="all") == (
        "2vc 4vc 6vc 7vc"
    )
    sizes = {"batch_size": 32, "records_per_epoch": 100}
    assert plan({"epochs": 2}, validation_period={"epochs": 1}, **sizes) == "3v 6vc"
    assert plan({"records": 70}, checkpoint_period={"records": 5}, **sizes) == "1c 2vc"


@pytest.mark.parametrize(
    ("length", "message"),
    [
        ({"epoch": 1}, "Did you mean 'epochs'"),
        ({"epochs": 1}, "records_per_epoch must be given"),
        (2.5, "whole number of batches"),
        (0, "at least 1"),
        (None, "at least 1"),
    ],
)
def test_a_bad_length_is_refused(length, message):
    with pytest.raises(UsageError, match=message):
        tune.workloads(length, batch_size=2)


def logged(log, dies_at=(), **options):
    """Appends all that it does to `log`, and dies once in each of those batches."""

    def train(config):
        checkpoint = tune.get_checkpoint()
        trained = int(Path(checkpoint.path, "trained").read_text()) if checkpoint else 0

        def note(text):
            with open(log, "a") as file:
                file.write(f"{text} ")

        def save(directory):
            note(f"c{trained}")
            Path(directory, "trained").write_text(str(trained))

        for work in tune.workloads(10, validation_period=4, save=save, **options):
            for batch in work.batches:
                if batch in dies_at and f"x{batch}" not in log.read_text():
                    note(f"x{batch}")
                    raise ValueError
                trained += 1
            if work.validate:
                note(f"v{trained}")
                tune.report({"trained": trained, "score": -abs(trained - 4)})

    return train


def test_a_resume_repeats_no_validation_or_save(fit, tmp_path):
    options = {"checkpoint_period": 2, "initial_validation": True}
    retries = tune.FailureConfig(max_failures=2)
    (result,) = fit(logged(tmp_path / "log", (4, 7), **options), failure_config=retries)
    assert (tmp_path / "log").read_text() == "v0 c2 v4 c4 x4 c6 x7 v8 c8 v10 c10 "
    assert history(result, "trained") == [0, 4, 8, 10]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ("best", "v4 c4 v8 v10 c10 "),
        ("all", "v4 c4 v8 c8 v10 c10 "),
        ("none", "v4 v8 v10 c10 "),
    ],
)
def test_the_policy_says_which_validations_are_saved(fit, tmp_path, policy, expected):
    fit(logged(tmp_path / "log", checkpoint_policy=policy), metric="score", mode="max")
    assert (tmp_path / "log").read_text() == expected


@pytest.mark.slow
def test_a_paused_trial_goes_on_a_warm_start_counts_from_zero_and_extend_trains_further(
    fit, tmp_path
):
    class Pauses(tune.schedulers.FIFOScheduler):
        def on_trial_result(self, controller, trial, result):
            return self.PAUSE

    log = tmp_path / "log"
    options = {"scheduler": Pauses(), "resume": True}
    (result,) = fit(logged(log, checkpoint_policy="none"), **options)
    assert log.read_text() == "v4 c4 v8 c8 v10 c10 "
    warm = tune.run(logged(log), restore=result.checkpoint, storage_path=tmp_path)
    assert [frame["trained"].tolist() for frame in warm.trial_dataframes.values()] == [[14, 18, 20]]
    experiment = waypost.open_experiment(tmp_path / "run")
    experiment.extend(trials=experiment.trials, iterations=5)
    assert history(fit(logged(log), **options)[0], "trained") == [4, 8, 10, 14, 18]


@pytest.mark.slow
def test_tracked_objects_are_saved_on_every_rank_count(fit, first_time):
    def train(config):
        tune.track(state=(state := {"batches": []}))
        for work in tune.workloads(6, checkpoint_period=2):
            state["batches"] += work.batches
            if 4 in work.batches and first_time():
                raise ValueError
            if work.validate:
                tune.report({"n": len(state["batches"])})

    (result,) = fit(tune.with_workers(train, 2), failure_config=tune.FailureConfig(1))
    assert result.checkpoint.to_dict() == {"state": {"batches": list(range(6))}}
    assert "what to save" in str(fit(lambda config: list(tune.workloads(1)), name="bad")[0].error)


def test_tensorflow_state_is_relative_in_the_store_and_absolute_in_a_private_copy(tmp_path):
    (source := tmp_path / "source").mkdir()
    (source / "model.ckpt-3.index").touch()
    (source / "checkpoint").write_text(original := 'model_checkpoint_path: "/old/model.ckpt-3"')
    (source / "checkpoint_notes").write_text("Something else.")
    with CheckpointManager(tmp_path / "store") as manager:
        manager.save(Checkpoint.from_directory(source))
        stored = manager.latest()
        (source / "model.ckpt-3.index").unlink()
        with pytest.raises(UsageError, match="has no such files"):
            manager.save(Checkpoint.from_directory(source))
    assert (source / "checkpoint").read_text() == original
    shutil.rmtree(source)

    def load(config):
        copy = tune.get_context().private_copy()
        return {"state": Path(copy, "checkpoint").read_text().replace(copy, "COPY")}

    (trial,) = tune.run(load, restore=stored, storage_path=tmp_path).trials
    assert trial.last_result["state"].startswith('model_checkpoint_path: "COPY/model.ckpt-3"')
    assert Path(stored.path, "checkpoint").read_text().startswith('model_checkpoint_path: "model.')
    assert Path(stored.path, "checkpoint_notes").read_text() == "Something else."
