import ctypes
import datetime
import os
import signal
import time
from pathlib import Path

import psutil
import pytest

import waypost
from support.helpers import history, output_of, send, wait_for
from support.small_disk import run_with_small_disk
from waypost import tune

TWO_TRIALS = """
    import pathlib, sys, time, waypost

    def train(config):
        state = {"steps": 0}
        if not by_hand:
            tune.track(state=state)
        elif checkpoint := tune.get_checkpoint():
            state = checkpoint.to_dict()["state"]
        for _ in tune.steps(10_000):
            state["steps"] += 1
            (here / f"{config['n']}.began").touch()
            time.sleep(float(sys.argv[2]))
            saved = tune.Checkpoint.from_dict({"state": state}) if by_hand else None
            tune.report({**state, "done": (here / "done").exists()}, checkpoint=saved)

    class Counter(tune.Trainable):
        steps = 0
        def step(self):
            self.steps += 1
            (here / f"{self.config['n']}.began").touch()
            time.sleep(float(sys.argv[2]))
            return {"steps": self.steps, "done": (here / "done").exists()}
        def save_checkpoint(self, directory):
            return {"state": {"steps": self.steps}}
        def load_checkpoint(self, saved):
            self.steps = saved["state"]["steps"]
    here, by_hand = pathlib.Path.cwd(), sys.argv[1] == "by hand"
    waypost.init(num_cpus=2)
    seldom = tune.CheckpointConfig(1, checkpoint_frequency=0 if by_hand else 1000)
    run = tune.RunConfig("run", ".", resume=True, checkpoint_config=seldom)
    trainable = Counter if sys.argv[1] == "class" else train
    tune.Tuner(trainable, param_space={"n": tune.grid_search([0, 1])}, run_config=run).fit()
"""


def start_both(start, tmp_path, *arguments, **options):
    driver = start(*arguments, **options)
    wait_for(lambda: len(list(tmp_path.glob("*.began"))) == 2)
    return driver


@pytest.mark.slow
@pytest.mark.parametrize("style", ["tracked", "by hand", "class"])
@pytest.mark.parametrize(
    ("number", "to_all"),
    [
        (signal.SIGINT, False),
        (signal.SIGTERM, False),
        (signal.SIGUSR1, False),
        (signal.SIGTERM, True),
    ],
)
def test_a_signal_saves_every_trial_at_its_next_step(script, tmp_path, style, number, to_all):
    start = script(TWO_TRIALS)
    driver = start_both(start, tmp_path, style, 0.05)
    experiment = waypost.open_experiment(tmp_path / "run")
    wait_for(lambda: [trial.iteration > 1 for trial in experiment.trials] == [True, True])
    send([*(psutil.Process(driver.pid).children(True) * to_all), driver], number)
    output = output_of(driver, -number if number == signal.SIGINT else 128 + number)
    assert "Run this again to continue" in output and "failed" not in output
    reached = [result.metrics["steps"] for result in experiment.results()]
    assert [r.checkpoint.to_dict()["state"]["steps"] for r in experiment.results()] == reached
    (tmp_path / "done").touch()
    output_of(start(style, 0))
    for result, steps in zip(experiment.results(), reached, strict=True):
        assert history(result, "steps") == list(range(1, steps + 2))
        assert result.metrics["iterations_since_restore"] == 1


def test_trials_that_reach_no_save_point_are_killed_at_the_deadline(script, tmp_path):
    environment = {**os.environ, "WAYPOST_EXIT_DEADLINE_S": "0.5"}
    driver = start_both(script(TWO_TRIALS), tmp_path, "tracked", 1000, env=environment)
    driver.terminate()
    assert "2 trial(s) reached no save point within 0.5 s" in output_of(driver, 143)


@pytest.mark.slow
def test_a_second_ctrl_c_does_not_wait(script, tmp_path):
    environment = {**os.environ, "WAYPOST_EXIT_DEADLINE_S": "1000"}
    driver = start_both(script(TWO_TRIALS), tmp_path, "tracked", 1000, env=environment)
    driver.send_signal(signal.SIGINT)
    while "a further Ctrl-C" not in driver.stdout.readline():
        assert driver.poll() is None
    driver.send_signal(signal.SIGINT)
    output_of(driver, -signal.SIGINT)


def test_a_pool_in_a_tracked_trial_can_still_end_its_processes(fit):
    def train(config):
        import multiprocessing

        tune.track()
        fork = multiprocessing.get_context("fork")
        started = fork.Event()
        child = fork.Process(target=lambda: (started.set(), time.sleep(1000)))
        child.start()
        started.wait()
        child.terminate()
        child.join()
        return {"code": child.exitcode}

    assert fit(train)[0].metrics["code"] == -signal.SIGTERM


@pytest.mark.slow
def test_a_trial_stuck_in_native_code_is_killed_and_the_rest_finish(fit, tmp_path):
    def train(config):
        tune.report({})
        if config["stuck"]:
            ctypes.PyDLL(None).pause()
        # The limit is on the time between reports, so a sound trial may outlast it.
        while not any(tmp_path.glob("run/trials/*/error.txt")):
            time.sleep(0.02)
            tune.report({})

    space = {"stuck": tune.grid_search([False, True, False])}
    results = fit(train, space, trial_timeout_s=2)
    assert isinstance(results[1].error, TimeoutError)
    assert "2 s, its trial_timeout_s" in Path(results[1].path, "error.txt").read_text()
    assert (results.num_terminated, results.num_errors) == (2, 1)


STARTS_SLOWLY = """\
import os, time
forks = []
def train(config):
    return {"ran": True}
def hang_once():
    time.sleep(1000 * (len(forks) == 1))
if "IS_TEMPLATE" in os.environ:
    time.sleep(3.5)
    os.register_at_fork(before=lambda: forks.append(1), after_in_child=hang_once)
"""


@pytest.mark.slow
@pytest.mark.parametrize("ranks", [1, 2])
def test_a_worker_that_hangs_as_it_starts_times_out_and_a_slow_import_does_not(
    script, tmp_path, ranks
):
    (tmp_path / "starts_slowly.py").write_text(STARTS_SLOWLY)
    start = script(f"""
        import os, starts_slowly, waypost
        os.environ["IS_TEMPLATE"] = "1"
        waypost.init(num_cpus=2)
        tune.run(tune.with_workers(starts_slowly.train, {ranks}), num_samples=3, trial_timeout_s=3,
                 name="run", storage_path=".", raise_on_failed_trial=False)
    """)
    output_of(start())
    hung, *others = waypost.open_experiment(tmp_path / "run").results()
    assert isinstance(hung.error, TimeoutError)
    assert [result.error for result in others] == [None, None]


@pytest.mark.slow
def test_the_time_budget_counts_over_runs_and_can_be_raised(fit, capsys):
    def train(config):
        tune.track()
        for step in tune.steps():
            time.sleep(0.01)
            tune.report({"step": step})

    def run(seconds):
        budget = datetime.timedelta(seconds=seconds)
        results = fit(
            train, num_samples=-1, max_concurrent_trials=1, time_budget_s=budget, resume=True
        )
        assert len(results) <= 1 and not results.errors
        return history(results[0], "step") if results and "step" in results[0].metrics else []

    def raise_until_it_trains(seconds, steps):
        """On a busy machine, starting can take all of a small budget."""
        while len(trained := run(seconds := 2 * seconds)) <= len(steps):
            assert seconds < 30
        return seconds, trained

    seconds, first = raise_until_it_trains(0.25, [])
    assert f"time_budget_s of {seconds:g} is spent" in capsys.readouterr().err
    assert run(seconds) == first
    _, longer = raise_until_it_trains(seconds, first)
    assert longer == list(range(len(longer)))


FILLS_THE_DISK = """
    import os, pathlib, sys, threading, time
    import numpy as np

    def train(config):
        for step in range(6):
            if step == 2:
                with open(filler, "wb", buffering=0) as file:
                    file.write(bytes(100_000_000))
            state = {"w": np.full(200_000, step)}
            tune.report({"step": step}, checkpoint=tune.Checkpoint.from_dict(state))

    def free_the_disk():
        while "paused until the disk has" not in pathlib.Path("errors").read_text():
            time.sleep(0.05)
        filler.unlink()

    filler = pathlib.Path("small/filler").absolute()
    sys.stderr = open("errors", "w")
    threading.Thread(target=free_the_disk, daemon=True).start()
    config = tune.CheckpointConfig(max_memory_bytes=int(sys.argv[1]))
    run = tune.RunConfig("run", "small", checkpoint_config=config)
    (result,) = tune.Tuner(train, run_config=run).fit()
    print(result.error, [int(c.to_dict()["w"][-1]) for c, _ in result.best_checkpoints])
"""


@pytest.mark.slow
@pytest.mark.parametrize("cap", [10**8, 1000], ids=["written behind", "written by the trial"])
def test_a_full_disk_pauses_the_search_until_space_is_freed(script, tmp_path, cap):
    script(FILLS_THE_DISK)
    done = run_with_small_disk(tmp_path, 20, "script_0.py", str(cap))
    assert done.stdout.endswith("None [0, 1, 2, 3, 4, 5]\n"), (tmp_path / "errors").read_text()
    assert "No space left on device" in (tmp_path / "errors").read_text()
