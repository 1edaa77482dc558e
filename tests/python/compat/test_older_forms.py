"""The forms of Ray 1.x and 2.0 that scripts still use."""

import os
from pathlib import Path

import pytest

from waypost import UsageError, air, tune
from waypost.air import session
from waypost.air.checkpoint import Checkpoint
from waypost.air.config import CheckpointConfig, FailureConfig
from waypost.air.constants import TRAINING_ITERATION
from waypost.tune.schedulers import PopulationBasedTraining

pytestmark = pytest.mark.usefixtures("pickled_by_value")


def test_a_script_for_air_resumes_after_a_failure(tmp_path):
    def train(config):
        start = session.get_checkpoint().to_dict()["step"] if session.get_checkpoint() else 0
        for step in range(start + 1, 4):
            facts = {
                "names": [session.get_experiment_name(), session.get_trial_name()],
                "place": [session.get_trial_id(), session.get_trial_dir()],
                "ranks": [
                    session.get_world_rank(),
                    session.get_local_rank(),
                    session.get_node_rank(),
                ],
                "sizes": [session.get_world_size(), session.get_local_world_size()],
                "cpus": session.get_trial_resources().head_cpus,
            }
            session.report(
                {"start": start, **facts}, checkpoint=Checkpoint.from_dict({"step": step})
            )
            assert start or step < 2

    config = air.RunConfig(
        "run",
        tmp_path,
        failure_config=FailureConfig(1),
        checkpoint_config=CheckpointConfig(num_to_keep=1),
    )
    (result,) = tune.Tuner(train, run_config=config).fit()
    assert isinstance(result, air.Result)
    last = result.metrics
    assert (last["start"], last[TRAINING_ITERATION], last["cpus"]) == (2, 3, 1)
    assert last["names"] == ["run", f"train_{last['trial_id']}"]
    assert last["place"] == [last["trial_id"], result.path]
    assert (last["ranks"], last["sizes"]) == ([0, 0, 0], [1, 1])


def save(step):
    with tune.checkpoint_dir(step=step) as directory:
        Path(directory, "step").write_text(str(step))


def step_in(directory):
    return int(Path(directory, "step").read_text()) if directory else 0


def test_a_script_for_ray_1_resumes_from_its_checkpoint_dir(tmp_path):
    def train(config, checkpoint_dir, scale):
        for step in range((start := step_in(checkpoint_dir)) + 1, 4):
            save(step)
            tune.report(loss=scale * config["x"] / step, start=start, here=tune.get_trial_dir())
            assert start or step < 2

    analysis = tune.run(
        tune.with_parameters(train, scale=3),
        config={"x": tune.grid_search([2, 1])},
        name="run",
        local_dir=tmp_path,
        max_failures=1,
        queue_trials=True,
        resources_per_trial={},
        metric="loss",
        mode="min",
    )
    best = analysis.best_trial
    assert [best.last_result[key] for key in ("loss", "start", TRAINING_ITERATION)] == [1, 2, 3]
    assert (
        analysis.best_logdir == best.last_result["here"] == f"{tmp_path}/run/trials/{best.trial_id}"
    )
    assert analysis.get_best_logdir("loss", "max", "all") == analysis.trials[0].path
    checkpoint = best.checkpoint
    paths = checkpoint.value, checkpoint.dir_or_data, checkpoint.to_air_checkpoint().path
    assert list(map(step_in, paths)) == [3, 3, 3]
    by_directory = analysis.get_best_checkpoint(analysis.best_logdir, "loss", "max")
    paths = analysis.best_checkpoint, analysis.get_last_checkpoint(Path(best.path)), by_directory
    assert list(map(step_in, paths)) == [3, 3, 1]
    assert analysis.best_checkpoint == checkpoint
    with pytest.raises(UsageError, match="or its directory"):
        analysis.get_best_checkpoint(tmp_path)

    tuner = tune.Tuner.restore(tmp_path / "run")
    assert tuner.get_results().get_best_result().checkpoint == checkpoint
    with pytest.raises(UsageError, match=r"restore\(path, trainable\)"):
        tuner.fit()


@pytest.mark.parametrize(
    ("name", "advice"), [("loggers", "callbacks="), ("upload_dir", "storage_path=")]
)
def test_a_dropped_keyword_names_its_successor(name, advice):
    with pytest.raises(UsageError, match=f"does not take {name}=.*{advice}"):
        tune.run(print, **{name: "given"})


def test_a_clone_gets_its_donors_checkpoint_dir(fit):
    def train(config, checkpoint_dir=None):
        total = step_in(checkpoint_dir)
        while True:
            save(total := total + config["rate"])
            tune.report(total=total)

    pbt = PopulationBasedTraining(
        "training_iteration",
        perturbation_interval=2,
        hyperparam_mutations={"rate": [100]},
        synch=True,
    )
    space, stop = {"rate": tune.grid_search([1, 100])}, {TRAINING_ITERATION: 3}
    results = fit(train, space, scheduler=pbt, metric="total", mode="max", stop=stop)
    assert [each.metrics["total"] for each in results] == [300, 300]


@pytest.mark.parametrize(("reports", "returned"), [(0, None), (2, None), (2, {"loss": 0})])
def test_a_directory_that_no_report_follows_is_saved(fit, reports, returned):
    def train(config):
        for step in range(reports):
            tune.report(loss=1)
            save(step)
        save(8)
        save(9)
        with tune.checkpoint_dir(9) as directory:
            Path(directory, "more").touch()
        return returned

    (result,) = fit(train)
    assert result.error is None
    assert result.metrics.get(TRAINING_ITERATION, 0) == reports + bool(returned)
    assert step_in(result.checkpoint.path) == 9
    assert Path(result.checkpoint.path, "more").exists()


def test_a_half_written_or_empty_directory_is_no_checkpoint(fit):
    def train(config):
        save(1)
        tune.report(loss=1)
        with tune.checkpoint_dir(2):
            pass
        tune.report(loss=1)
        with tune.checkpoint_dir(3) as directory:
            Path(directory, "step").write_text("3")
            tune.report(loss=1)
            raise RuntimeError("on purpose")

    (result,) = fit(train)
    assert "on purpose" in str(result.error)
    assert [step_in(each.path) for each, _ in result.best_checkpoints] == [1]


def test_two_checkpoints_for_one_report_are_refused(fit):
    def train(config):
        save(1)
        tune.report(loss=1, checkpoint=Checkpoint.from_dict({"step": 1}))

    assert "only one of the two" in str(fit(train)[0].error)


def test_a_checkpoint_dir_with_another_default_is_the_scripts_own(fit):
    def train(config, checkpoint_dir="mine"):
        ids = [tune.get_trial_id(), tune.get_trial_name(), tune.get_trial_resources().head_cpus]
        return {"facts": [checkpoint_dir, os.getcwd(), tune.is_session_enabled(), *ids]}

    last = fit(train, chdir_to_trial_dir=False)[0].metrics
    trial = last["trial_id"]
    assert last["facts"] == ["mine", os.getcwd(), True, trial, f"train_{trial}", 1]


def test_an_older_function_runs_outside_a_search(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save(1)
    assert not tune.is_session_enabled()
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(("returned", "suffix"), [("model/step.txt", ""), ("model/step", ".txt")])
def test_a_class_gets_back_the_path_that_it_returned(fit, first_time, returned, suffix):
    class Counter(tune.Trainable):
        count = 0

        def step(self):
            if self.count == 2 and first_time():
                raise RuntimeError
            self.count += 1
            return {"count": self.count, "has_loaded": hasattr(self, "loaded")}

        def save_checkpoint(self, directory):
            Path(directory, "model").mkdir()
            Path(directory, "model/step.txt").write_text(str(self.count))
            return os.path.join(directory, returned)

        def load_checkpoint(self, path):
            self.count = self.loaded = int(Path(path + suffix).read_text())

    (result,) = fit(
        Counter,
        stop={"training_iteration": 4},
        checkpoint_config=CheckpointConfig(checkpoint_frequency=1),
        failure_config=FailureConfig(1),
    )
    assert (result.metrics["count"], result.metrics["has_loaded"]) == (4, True)

    moved = Path(result.checkpoint.to_directory(Path(result.path, "moved")))
    (outside := Counter()).restore(moved)
    assert outside.count == 4
    (moved / "_returned_path").write_text("../elsewhere")
    (moved / "waypost-manifest.json").unlink(missing_ok=True)
    with pytest.raises(UsageError, match="leads out of its checkpoint"):
        outside.restore(moved)
