import json
import os
import random
import shutil
import signal
import time
from pathlib import Path

import numpy as np
import pytest

import waypost
from support.helpers import flip_last_byte, history, leftovers, output_of, wait_for
from waypost import BusyError, Checkpoint, DamagedError, UsageError, WaypostError, tune

pytestmark = pytest.mark.usefixtures("pickled_by_value")

SEARCH = """
    import hashlib, json, sys, time
    import numpy as np

    def train(config):
        state = {"w": np.random.rand(2000)}
        tune.track(state=state)
        if "to be killed" in sys.argv and tune.get_context().get_trial_id().endswith("29"):
            open("../../at the end", "w").close()
            time.sleep(1000)
        for _ in tune.steps(12):
            state["w"] += config["lr"] * np.random.randn(2000)
            time.sleep(0.004)
            tune.report({"score": float(state["w"][:9].sum())})

    results = tune.Tuner(
        train,
        param_space={"lr": tune.loguniform(0.01, 1)},
        tune_config=tune.TuneConfig(
            "max", "score", num_samples=30, seed=0, max_concurrent_trials=1,
            scheduler=tune.schedulers.ASHAScheduler(max_t=12, grace_period=2, reduction_factor=2),
        ),
        run_config=tune.RunConfig(sys.argv[1], "runs", resume=True, verbose=0),
    ).fit()

    def digest(checkpoint):
        return hashlib.sha1(checkpoint.to_dict()["state"]["w"]).hexdigest()

    print(json.dumps([
        [r.metrics["trial_id"], r.config, r.metrics_dataframe["score"].tolist(),
         digest(r.checkpoint), digest(r.best_checkpoints[-1][0])]
        for r in results
    ]))
"""

WAITS_AT_STEP_THREE = """
    import os, pathlib, time

    def train(config):
        tune.track()
        for step in tune.steps(5):
            tune.report({"step": step})
            while step == 3 and not (here / "go").exists():
                if list(pathlib.Path().glob("checkpoint_000002")):
                    (here / "waiting").touch()
                time.sleep(0.01)

    here = pathlib.Path.cwd()
    saves = tune.CheckpointConfig(num_to_keep=9, checkpoint_frequency=1)
    run = tune.RunConfig("run", ".", resume=True, checkpoint_config=saves)
    tune.Tuner(train, run_config=run).fit()
"""


def journal_size(experiment):
    return sum(path.stat().st_size for path in experiment.glob("journal/*.jsonl"))


def counts_to_five(config):
    tune.track()
    for step in tune.steps(5):
        tune.report({"step": step})


@pytest.mark.slow(seconds=6)
def test_a_search_killed_again_and_again_equals_the_unbroken_one(script, tmp_path):
    start = script(SEARCH)
    unbroken = json.loads(output_of(start("unbroken")))
    assert len({len(scores) for _, _, scores, *_ in unbroken}) > 2
    experiment = tmp_path / "runs" / "killed"
    at_the_end = experiment / "at the end"
    chance = random.Random(0)
    for _ in range(15):
        goal = journal_size(experiment) + chance.randrange(1500, 5000)
        driver = start("killed", "to be killed")
        # On a busy machine the search can outrun its kills, so its last trial waits for them.
        wait_for(lambda goal=goal: journal_size(experiment) >= goal or at_the_end.exists())
        driver.kill()
        assert driver.wait() == -signal.SIGKILL
    assert json.loads(output_of(start("killed"))) == unbroken
    assert not list(experiment.glob(".waypost-staging/*"))
    assert len(list(experiment.glob("trials/*/checkpoint_*"))) == len(
        list(tmp_path.glob("runs/unbroken/trials/*/checkpoint_*"))
    )


@pytest.fixture
def interrupted(script, tmp_path, monkeypatch):
    """A driver whose trial has reported four steps and saved three, and will not save again."""
    monkeypatch.setenv("WAYPOST_EXIT_DEADLINE_S", "0")
    driver = script(WAITS_AT_STEP_THREE)()
    wait_for((tmp_path / "waiting").exists)
    return driver


def test_ctrl_c_says_how_to_continue_and_the_search_does(interrupted, tmp_path):
    interrupted.send_signal(signal.SIGINT)
    assert "Run this again to continue" in output_of(interrupted, -signal.SIGINT)
    tuner = tune.Tuner.restore(tmp_path / "run", counts_to_five)
    assert history(tuner.get_results()[0], "step") == [0, 1, 2, 3]
    result = tuner.fit()[0]
    assert history(result, "step") == [0, 1, 2, 3, 4]
    assert result.metrics["iterations_since_restore"] == 2


@pytest.mark.slow
@pytest.mark.parametrize("resume", [True, False])
def test_a_live_experiment_is_refused_and_unharmed(interrupted, fit, tmp_path, resume):
    with pytest.raises(BusyError, match=f"process {interrupted.pid}"):
        fit(counts_to_five, resume=resume)
    (tmp_path / "go").touch()
    assert "1 finished" in output_of(interrupted)


@pytest.mark.slow
def test_a_moved_experiment_resumes_without_touching_its_old_path(interrupted, tmp_path):
    interrupted.kill()
    interrupted.wait()
    moved = shutil.move(tmp_path / "run", tmp_path / "else where" / "renamed")
    assert tune.Tuner.can_restore(moved)
    assert not tune.Tuner.can_restore(tmp_path / "run")
    assert (
        tune.Tuner.restore(moved, counts_to_five).fit()[0].metrics["iterations_since_restore"] == 2
    )
    assert not (tmp_path / "run").exists()


def test_unfinished_trials_can_be_left_as_they_are(interrupted, tmp_path):
    interrupted.kill()
    interrupted.wait()
    results = tune.Tuner.restore(tmp_path / "run", counts_to_five, resume_unfinished=False).fit()
    assert (results.num_terminated, history(results[0], "step")) == (1, [0, 1, 2, 3])


def test_damaged_checkpoints_are_named_and_passed_over(interrupted, tmp_path, capsys):
    interrupted.send_signal(signal.SIGINT)
    interrupted.wait()
    [trial] = tmp_path.glob("run/trials/*")
    flip_last_byte(trial / "checkpoint_000002" / "state-00000.safetensors")
    shutil.rmtree(trial / "checkpoint_000001")
    result = tune.Tuner.restore(tmp_path / "run", counts_to_five).fit()[0]
    assert history(result, "iterations_since_restore") == [1, 1, 2, 3, 4]
    warnings = capsys.readouterr().err
    assert "checkpoint_000002 is damaged" in warnings
    assert f"are missing: 1, such as {trial.name}/checkpoint_000001" in warnings
    assert (trial / "checkpoint_000002").exists()


@pytest.mark.slow
def test_a_checkpoint_renamed_but_not_journaled_is_adopted(interrupted, tmp_path):
    interrupted.send_signal(signal.SIGINT)
    interrupted.wait()
    [segment] = tmp_path.glob("run/journal/*.jsonl")
    text = segment.read_text()
    segment.write_text(text[: text.rindex('"fact":"committed"')])
    result = tune.Tuner.restore(tmp_path / "run", counts_to_five).fit()[0]
    assert result.metrics["iterations_since_restore"] == 2


@pytest.mark.slow
def test_of_eight_drivers_started_together_one_runs(script, tmp_path):
    start = script(WAITS_AT_STEP_THREE)
    drivers = [start() for _ in range(8)]
    wait_for(lambda: sum(driver.poll() is None for driver in drivers) <= 1)
    (tmp_path / "go").touch()
    outputs = [driver.communicate()[0] for driver in drivers]
    assert sum("is in use by process" in output for output in outputs) == 7
    assert sum("1 finished" in output for output in outputs) == 1
    experiment = waypost.open_experiment(tmp_path / "run")
    assert [history(result, "step") for result in experiment.results()] == [[0, 1, 2, 3, 4]]
    assert experiment.verify() == []


@pytest.mark.slow
def test_after_a_kill_the_trial_that_ran_goes_on_and_those_that_ended_stay(script, tmp_path):
    start = script("""
        import os, pathlib, sys, time, waypost
        driver, dies, run = os.getpid(), sys.argv[1] == "dies", os.path.abspath("run")
        def is_all_written():
            # The earlier trials may still be saving, since each frees its slot when it returns.
            earlier = [trial.status for trial in waypost.open_experiment(run).trials[:3]]
            return earlier == ["TERMINATED"] * 3 and pathlib.Path("checkpoint_000001").exists()
        def train(config):
            tune.track()
            for step in tune.steps(4):
                if dies and (config["n"], step) == (4, 2):
                    while not is_all_written():
                        time.sleep(0.01)
                    os.kill(driver, signal.SIGKILL)
                    time.sleep(1000)
                tune.report({"first run": dies})
        saves = tune.CheckpointConfig(9, checkpoint_frequency=1)
        tune.run(train, config={"n": tune.grid_search([1, 2, 3, 4, 5])}, max_concurrent_trials=1,
                 checkpoint_config=saves, name="run", storage_path=".", resume=True)
    """)
    output_of(start("dies"), -signal.SIGKILL)
    experiment = waypost.open_experiment(tmp_path / "run")
    assert "RUNNING" not in [trial.status for trial in experiment.trials]
    output_of(start("lives"))
    assert [trial.status for trial in experiment.trials] == ["TERMINATED"] * 5
    assert [history(result, "first run") for result in experiment.results()] == [
        *[[True] * 4] * 3,
        [True, True, False, False],
        [False] * 4,
    ]


@pytest.mark.slow
def test_a_kill_between_two_files_of_a_save_leaves_nothing_to_clean_up(script, tmp_path):
    start = script("""
        import os, pathlib, sys, time
        driver, dies = os.getpid(), sys.argv[1] == "dies"
        def train(config):
            found = None
            if checkpoint := tune.get_checkpoint():
                found = "".join(pathlib.Path(checkpoint.path, name).read_text() for name in "ab")
            for step in tune.steps(50):
                with tune.staging_dir() as directory:
                    pathlib.Path(directory, "a").write_text(f"a{step}")
                    if dies and step == 25:
                        os.kill(driver, signal.SIGKILL)
                        time.sleep(1000)
                    pathlib.Path(directory, "b").write_text(f"b{step}")
                    saved = tune.Checkpoint.from_directory(directory)
                    tune.report({"step": step, "found": found}, checkpoint=saved)
        pauses_at_every_step = tune.schedulers.PopulationBasedTraining(
            "training_iteration", "step", "max", 1, hyperparam_mutations={"x": [1]}, synch=True
        )
        tune.run(train, scheduler=pauses_at_every_step, name="run", storage_path=".", resume=True)
    """)
    output_of(start("dies"), -signal.SIGKILL)
    assert [path.read_text() for path in tmp_path.glob("run/.waypost-staging/**/a")] == ["a25"]
    output_of(start("lives"))
    (result,) = waypost.open_experiment(tmp_path / "run").results()
    assert history(result, "found")[1:] == [f"a{step}b{step}" for step in range(49)]
    assert not leftovers(tmp_path / "run")


@pytest.mark.slow
@pytest.mark.parametrize("searcher", ["None", "tune.search.TPESearch()"], ids=["random", "tpe"])
def test_a_new_process_adds_the_trials_that_one_long_run_would_have(script, tmp_path, searcher):
    start = script(f"""
        import os, sys
        space = {{"x": tune.uniform(0, 1), "kind": tune.choice(["a", "b", "c"])}}
        driver = os.getpid()
        tune.run(lambda config: {{"loss": config["x"], "driver": driver}}, config=space,
                 search_alg={searcher}, metric="loss", mode="min", seed=3, max_concurrent_trials=1,
                 name=sys.argv[1], num_samples=int(sys.argv[2]), storage_path=".", resume=True)
    """)
    drivers = []
    for hash_seed, arguments in enumerate([("grown", 30), ("grown", 60), ("at once", 60)]):
        drivers.append(start(*arguments, env={**os.environ, "PYTHONHASHSEED": str(hash_seed)}))
        output_of(drivers[-1])
    grown, at_once = (
        waypost.open_experiment(tmp_path / name).results() for name in ("grown", "at once")
    )
    assert [r.config for r in grown] == [r.config for r in at_once]
    assert [r.metrics["driver"] for r in grown] == [drivers[0].pid] * 30 + [drivers[1].pid] * 30


@pytest.mark.slow
def test_added_trials_learn_from_the_results_of_the_earlier_run(fit):
    def run(name, trials, best):
        return fit(
            lambda config: {"loss": abs(config["x"] - best)},
            {"x": tune.uniform(0, 1)},
            search_alg=tune.search.TPESearch(metric="loss", mode="min", n_startup_trials=10),
            num_samples=trials,
            max_concurrent_trials=1,
            seed=0,
            name=name,
            resume=True,
        )

    added = {}
    for best in (0, 1):
        assert len(run(str(best), 10, best)) == 10
        # The second run is the same for both, so only the first can tell them apart.
        added[best] = [result.config["x"] for result in run(str(best), 15, 0.5)[10:]]
    assert len(added[0]) == len(added[1]) == 5
    assert added[0][0] < 0.5 < added[1][0]


@pytest.mark.slow
def test_more_samples_continue_the_same_sequence(fit):
    def train(config):
        return {"at": time.time()}

    space = {"x": tune.uniform(0, 1), "kind": tune.choice([int, str])}
    first = fit(train, space, num_samples=5, seed=3, resume=True)
    grown = fit(train, space, num_samples=10, resume=True)
    at_once = fit(train, space, num_samples=10, seed=3, name="other")
    assert [r.config for r in grown] == [r.config for r in at_once]
    assert [r.metrics["at"] for r in grown[:5]] == [r.metrics["at"] for r in first]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("change", "difference"),
    [
        ({"space": {"x": tune.uniform(0, 2)}}, r'space/x: was .*"upper":1.*, is now .*"upper":2'),
        ({"space": {"x": tune.uniform(0, 1), "y": 1}}, "space/y: was absent, is now 1"),
        ({"metric": "b"}, 'metric: was "step", is now "b"'),
        ({"seed": 2}, "seed: was 1, is now 2"),
        ({"scheduler": tune.schedulers.ASHAScheduler()}, 'scheduler/kind: was "fifo"'),
    ],
)
def test_another_search_under_the_same_name_is_refused_with_the_difference(fit, change, difference):
    same = {"space": {"x": tune.uniform(0, 1)}, "metric": "step", "mode": "max", "seed": 1}
    fit(counts_to_five, resume=True, **same)
    with pytest.raises(UsageError, match=difference):
        fit(counts_to_five, resume=True, **{**same, **change})
    same["space"] = {"x": tune.uniform(0.0, 1.0)}
    assert fit(counts_to_five, resume=True, **same).num_terminated == 1


def test_changed_code_warns(fit, capsys):
    fit(lambda config: {"a": 1}, resume=True)
    fit(lambda config: {"a": 1}, resume=True)
    assert "code has changed" not in capsys.readouterr().err
    fit(lambda config: {"a": 2}, resume=True)
    assert "code has changed" in capsys.readouterr().err


@pytest.mark.slow
def test_without_resume_the_earlier_experiment_is_set_aside_whole(fit, tmp_path, capsys):
    def contents(top):
        files = (path for path in top.rglob("*") if path.is_file() and path.suffix != ".owner")
        return {path.relative_to(top): path.read_bytes() for path in files}

    fit(lambda config: tune.report({}, checkpoint=Checkpoint.from_dict({"w": np.ones(2)})))
    before = contents(tmp_path / "run")
    assert fit(lambda config: {"new": 1})[0].checkpoint is None
    [aside] = tmp_path.glob("run.*")
    assert str(aside) in capsys.readouterr().err
    assert contents(aside) == before
    assert tune.Tuner.restore(aside, counts_to_five).fit()[0].checkpoint.to_dict()["w"].sum() == 2


@pytest.mark.slow
@pytest.mark.parametrize(
    ("choice", "errors", "rerun"),
    [({}, 1, 3), ({"resume_errored": True}, 0, 2), ({"restart_errored": True}, 0, 5)],
)
def test_failed_trials_stay_resume_or_restart(fit, choice, errors, rerun):
    def fails(config):
        tune.track()
        for step in tune.steps(5):
            assert step < 3
            tune.report({"step": step})

    saves = tune.CheckpointConfig(checkpoint_frequency=1)
    path = fit(fails, checkpoint_config=saves).experiment_path
    results = tune.Tuner.restore(path, counts_to_five, **choice).fit()
    assert (results.num_errors, results[0].metrics["iterations_since_restore"]) == (errors, rerun)
    assert history(results[0], "step") == list(range(3 if errors else 5))


def test_restore_asks_for_a_space_that_holds_objects(fit):
    path = fit(counts_to_five, {"kind": int}).experiment_path
    with pytest.raises(UsageError, match="Pass the same param_space"):
        tune.Tuner.restore(path, counts_to_five).fit()
    results = tune.Tuner.restore(path, counts_to_five, param_space={"kind": int}).fit()
    assert results[0].config == {"kind": int}
    with pytest.raises(UsageError, match="There is no experiment"):
        tune.Tuner.restore(Path(path).parent, counts_to_five)


def test_a_damaged_or_newer_experiment_is_refused_rather_than_started_over(fit, tmp_path):
    fit(counts_to_five, resume=True)
    [segment] = tmp_path.glob("run/journal/*.jsonl")
    segment.write_text(segment.read_text().replace('"step":2', '"step":9'))
    with pytest.raises(DamagedError, match=r"damaged at byte \d+"):
        fit(counts_to_five, resume=True)
    (tmp_path / "run" / "experiment.json").write_text('{"format":"waypost-experiment","version":9}')
    with pytest.raises(WaypostError, match="format version 9"):
        fit(counts_to_five, resume=True)


def test_objects_in_the_space_are_compared_by_content_not_address(fit):
    def space(middle):
        return {"rng": np.random.RandomState(0), "data": np.insert(np.zeros(5000), 2500, middle)}

    first, again = space(1), space(1)
    fit(counts_to_five, first, resume=True)
    assert fit(counts_to_five, again, resume=True).num_terminated == 1
    with pytest.raises(UsageError, match="space/data"):
        fit(counts_to_five, space(2), resume=True)


def test_an_old_result_never_loads_a_later_runs_checkpoint(fit):
    def train(config):
        tune.report({}, checkpoint=Checkpoint.from_dict(config))

    old, new = (fit(train, {"run": run}, seed=0)[0] for run in (1, 2))
    assert new.checkpoint.to_dict() == {"run": 2}
    with pytest.raises(UsageError, match="belongs to a later run"):
        old.checkpoint.to_dict()
