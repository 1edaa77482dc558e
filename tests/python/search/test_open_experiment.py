import os
import shutil
import signal
from pathlib import Path

import pytest

import waypost
from support.helpers import flip_last_byte, history, of, output_of, stored, wait_for
from support.pause_helpers import pause_this_trial, run_until
from waypost import UsageError, tune

pytestmark = pytest.mark.usefixtures("pickled_by_value")

LIVE = """
    import pathlib, time, waypost

    def train(config):
        state = {"total": 0}
        tune.track(state=state)
        for _ in tune.steps():
            state["total"] += config["rate"]
            time.sleep(0.01)
            tune.report({"total": state["total"], "done": (here / "done").exists()})

    here = pathlib.Path.cwd()
    waypost.init(num_cpus=2)
    space = {"rate": tune.grid_search([1, 2, 3])}
    tune.Tuner(train, param_space=space, run_config=tune.RunConfig("run", ".", resume=True)).fit()
"""


def counts(config):
    state = {"total": 0}
    tune.track(state=state)
    for _ in tune.steps(10):
        state["total"] += config.get("rate", 1)
        tune.report({"total": state["total"]})


def statuses(experiment):
    return [trial.status for trial in experiment.trials]


@pytest.fixture
def live(script, tmp_path):
    """A driver with two of its three endless trials running, and a handle on its experiment."""
    start = script(LIVE)
    driver = start()
    wait_for(lambda: len(list(tmp_path.glob("run/trials/*/checkpoint_*"))) >= 2)
    experiment = waypost.open_experiment(tmp_path / "run")
    wait_for(lambda: [trial.iteration > 0 for trial in experiment.trials] == [True, True])
    return start, driver, experiment


def test_a_live_search_obeys_pause_clone_stop_and_resume(live, tmp_path):
    _, driver, experiment = live
    first, second = experiment.trials
    assert experiment.pause(first) == [first.trial_id]
    wait_for(lambda: statuses(experiment) == ["PAUSED", "RUNNING", "RUNNING"])
    paused_at = experiment.trials[0].iteration

    def saved_iterations():
        return [each["training_iteration"] for _, each in experiment.results()[0].best_checkpoints]

    wait_for(lambda: paused_at in saved_iterations())
    assert experiment.results()[0].checkpoint.to_dict()["state"]["total"] == paused_at
    clone = experiment.clone(first, config={"rate": 100})
    experiment.stop([second, experiment.trials[2].trial_id])
    wait_for(lambda: statuses(experiment) == ["PAUSED", "TERMINATED", "TERMINATED", "RUNNING"])
    assert experiment.trials[0].iteration == paused_at
    experiment.resume(first)
    (tmp_path / "done").touch()
    assert "4 finished" in output_of(driver)

    results = experiment.results()
    totals = history(results[0], "total")
    assert len(totals) > paused_at and totals == list(range(1, len(totals) + 1))
    assert results[1].checkpoint.to_dict()["state"]["total"] == results[1].metrics["total"]
    assert (results[3].metrics["trial_id"], history(results[3], "total")[0]) == (
        clone,
        paused_at + 100,
    )
    assert not os.listdir(tmp_path / "run" / "inbox")


@pytest.mark.slow
def test_paused_trials_outlast_the_run_and_only_the_resumed_go_on(live, tmp_path):
    start, driver, experiment = live
    experiment.pause()
    wait_for(lambda: statuses(experiment) == ["PAUSED"] * 2)
    driver.send_signal(signal.SIGTERM)
    driver.wait()
    first, _ = experiment.trials
    experiment.resume(first)
    (tmp_path / "done").touch()
    assert "ends with 1 paused trial(s). To go on, call" in output_of(start())
    assert statuses(experiment) == ["TERMINATED", "PAUSED"]
    assert experiment.results()[0].metrics["total"] == first.iteration + 1
    experiment.resume()
    assert "3 finished" in output_of(start())


@pytest.mark.slow
def test_of_six_trials_paused_at_one_step_the_two_resumed_go_on_with_the_next(fit, tmp_path):
    def train(config):
        tune.track()
        for step in tune.steps(5):
            if step == 2:
                pause_this_trial(tmp_path / "run")
            tune.report({})

    def search():
        fit(train, num_samples=6, resume=True, reuse_actors=True)

    run_until(["PAUSED"] * 6, tmp_path / "run", search)
    experiment = waypost.open_experiment(tmp_path / "run")
    assert [(trial.status, trial.iteration) for trial in experiment.trials] == [("PAUSED", 3)] * 6
    experiment.resume(experiment.trials[1::3])
    search()  # It gets no command, so it ends as soon as only paused trials are left.
    assert statuses(experiment) == ["PAUSED", "TERMINATED", "PAUSED"] * 2
    assert [history(result, "iterations_since_restore") for result in experiment.results()] == [
        [1, 2, 3],
        [1, 2, 3, 1, 2],
        [1, 2, 3],
    ] * 2


def test_after_a_kill_no_trial_is_running_and_a_copy_is_its_own_experiment(live, tmp_path):
    _, driver, experiment = live
    driver.send_signal(signal.SIGSTOP)
    copy = waypost.open_experiment(shutil.copytree(tmp_path / "run", tmp_path / "copy"))
    copy.stop()
    assert (statuses(experiment), statuses(copy)) == (["RUNNING"] * 2, ["TERMINATED"] * 2)
    driver.kill()
    driver.wait()
    assert statuses(experiment) == ["PENDING"] * 2


@pytest.mark.slow
@pytest.mark.parametrize(
    "ended_by", [{}, {"stop": {"training_iteration": 4}}], ids=["loop", "stop"]
)
def test_the_best_trials_are_trained_further_in_one_history(fit, ended_by):
    run = {"space": {"rate": tune.grid_search([1, 3, 2])}, "resume": True, **ended_by}
    results = fit(counts, **run)
    length = results[0].metrics["training_iteration"]
    waypost.open_experiment(results.experiment_path).extend(results[1:], iterations=20)
    results = fit(counts, **run)
    assert [result.metrics["training_iteration"] for result in results] == [length, 20, 20]
    assert history(results[1], "total") == list(range(3, 61, 3))
    assert history(results[1], "done") == [False] * 19 + [True]
    assert results[1].metrics["iterations_since_restore"] == 20 - length


@pytest.mark.slow
@pytest.mark.parametrize(("kind", "samples"), [(tune.choice, 30), (tune.grid_search, 2)])
def test_more_samples_from_a_wider_space(fit, kind, samples):
    def run(values):
        return fit(lambda config: config, {"x": kind(values)}, num_samples=2, seed=0, resume=True)

    before = run(["a", "b"])
    experiment = waypost.open_experiment(before.experiment_path)
    experiment.extend(num_samples=samples, param_space={"x": kind(["c", "a", "b"])})
    after = run(["a", "b"])
    assert [r.metrics for r in after[: len(before)]] == [r.metrics for r in before]
    values = [result.metrics["x"] for result in after]
    assert sorted(values) == list("aabbcc") if kind is tune.grid_search else len(values) == 30
    assert "c" in values and len(run(["c", "a", "b"])) == len(values)


@pytest.mark.slow
def test_one_retry_runs_only_the_failed_trials_with_other_resources(fit):
    def train(config):
        cpus = tune.get_context().get_trial_resources().required_resources["CPU"]
        tune.track()
        for step in tune.steps(4):
            if config["size"] % 2 and step == 2 and cpus < 2:
                raise MemoryError("mock")
            tune.report({"cpus": cpus})

    saves = tune.CheckpointConfig(checkpoint_frequency=1)
    run = {
        "space": {"size": tune.grid_search(range(10))},
        "resume": True,
        "checkpoint_config": saves,
    }
    first = fit(train, **run)
    sound = [result.metrics for result in first if not result.error]
    assert len(waypost.open_experiment(first.experiment_path).retry(resources={"cpu": 2})) == 5
    results = fit(train, **run)
    assert [result.metrics for result in results[::2]] == sound
    assert [history(result, "cpus") for result in results] == [[1, 1, 1, 1], [1, 1, 2, 2]] * 5


def test_a_clone_copies_no_bytes_and_its_source_outlasts_retention_until_it_has_run(fit):
    keep = tune.CheckpointConfig(20, checkpoint_frequency=1)
    donor = fit(counts, resume=True, checkpoint_config=keep)[0]
    experiment = waypost.open_experiment(Path(donor.path).parents[1])
    source = donor.best_checkpoints[2][0]
    experiment.clone(donor, source, {"rate": 10}, iterations=5)
    assert len(list(Path(experiment.path).glob("trials/*/checkpoint_*"))) == 10
    kept = [each for each in experiment.gc(config=tune.CheckpointConfig(1)) if not each.deleted]
    assert (len(kept), kept[0].path) == (2, source.path) and "a clone" in kept[0].reason
    clone = fit(counts, resume=True)[1]
    assert (history(clone, "total"), stored(donor.path)) == ([13, 23], ["checkpoint_000009"])
    assert [(each["trial_id"], each["iteration"]) for each in experiment.trials[1].lineage] == [
        (donor.metrics["trial_id"], 0),
        (clone.metrics["trial_id"], 3),
    ]


def test_a_clone_whose_source_is_damaged_starts_from_scratch_and_says_so(fit, capsys):
    donor = fit(counts, resume=True)[0]
    waypost.open_experiment(Path(donor.path).parents[1]).clone(donor, config={"rate": 2})
    flip_last_byte(Path(donor.checkpoint.path, "state-00000.safetensors"))
    assert history(fit(counts, resume=True)[1], "total") == list(range(2, 21, 2))
    assert "resumes from the start instead" in capsys.readouterr().err


def test_a_pin_outlasts_tighter_settings_and_gc_gives_reasons(fit):
    def train(config):
        for score in (1, 9, 2, 3):
            tune.report({"score": score}, checkpoint=of(score=score))

    result = fit(train, resume=True)[0]
    experiment = waypost.open_experiment(Path(result.path).parents[1])
    low = experiment.pin(result.best_checkpoints[0][0])
    tight = tune.CheckpointConfig(1, "score")
    assert [(each.deleted, each.reason) for each in experiment.gc(dry_run=True, config=tight)] == [
        (False, "it is pinned"),
        (False, "it is among the trial's best"),
        (True, "no count keeps it"),
        (False, "it is the trial's newest"),
    ]
    assert len(stored(result.path)) == 4
    result = fit(train, resume=True, checkpoint_config=tight)[0]
    assert [metrics["score"] for _, metrics in result.best_checkpoints] == [1, 9]
    assert low.to_dict() == {"score": 1}
    experiment.unpin(low)
    assert stored(result.path) == ["checkpoint_000001", "checkpoint_000003"]


def test_verify_names_each_damaged_checkpoint(fit):
    results = fit(counts, num_samples=3)
    experiment = waypost.open_experiment(results.experiment_path)
    assert experiment.verify() == []
    flip_last_byte(Path(results[0].checkpoint.path, "state-00000.safetensors"))
    shutil.rmtree(results[2].checkpoint.path)
    flipped, deleted = experiment.verify()
    assert results[0].checkpoint.path in flipped and "has been deleted" in deleted


def test_a_refusal_names_its_cause_and_changes_nothing(fit, tmp_path):
    results = fit(counts, {"rate": 1, "other": 0}, num_samples=2)
    experiment = waypost.open_experiment(results.experiment_path)
    before = experiment.trials
    for call, cause in [
        (lambda: experiment.pause(results[0]), "has ended"),
        (lambda: experiment.resume(results[0]), "Use retry or extend"),
        (lambda: experiment.retry(results[0]), "has not failed"),
        (lambda: experiment.extend([results[0], "nobody"], iterations=20), 'no trial "nobody"'),
        (lambda: experiment.extend(results[0], iterations=5), "new total"),
        (lambda: experiment.extend(num_samples=1), "new total"),
        (lambda: experiment.extend(param_space={"rate": 2}), "lacks 'other'"),
        (lambda: experiment.extend(results[0]), "needs iterations="),
        (lambda: experiment.clone(results[0], results[1].checkpoint), "not one of the checkpoints"),
        (lambda: experiment.clone(results[0], "checkpoint_000077"), "has no checkpoint"),
        (lambda: experiment.clone(results[0], config={"rate": int}), "plain values only"),
        (lambda: experiment.stop(3), "Expected a trial"),
        (lambda: waypost.open_experiment(tmp_path), "There is no experiment"),
    ]:
        with pytest.raises(UsageError, match=cause):
            call()
    assert experiment.trials == before


@pytest.mark.slow
def test_a_trial_that_left_its_loop_is_extended_from_the_next_step(fit):
    def train(config):
        tune.track()
        for step in tune.steps(9):
            tune.report({"step": step})
            if step == 2:
                break

    results = fit(train, resume=True)
    waypost.open_experiment(results.experiment_path).extend(iterations=5)
    assert history(fit(train, resume=True)[0], "step") == [0, 1, 2, 3, 4]


@pytest.mark.slow
def test_a_clone_with_nothing_left_to_train_says_so_and_can_be_extended(fit, capsys):
    results = fit(counts, resume=True)
    experiment = waypost.open_experiment(results.experiment_path)
    clone = experiment.clone(results[0], config={"rate": 5})
    fit(counts, resume=True)
    assert f"The clone {clone} had nothing left to train" in capsys.readouterr().err
    experiment.extend(clone, iterations=12)
    assert history(fit(counts, resume=True)[1], "total") == [15, 20]
