import os
import threading
import time
from pathlib import Path

import pytest

import waypost
from support.helpers import of, output_of, stored, wait_for
from waypost import tune
from waypost.tune.experiment import Trial
from waypost.tune.logger import LoggerCallback

TRIAL_HOOKS = ("start", "restore", "result", "save", "complete", "error", "recover")


class Recorder(tune.Callback):
    def __init__(self):
        self.calls = []
        for name in TRIAL_HOOKS:
            setattr(self, f"on_trial_{name}", self.recorder(name))

    def recorder(self, name):
        def hook(iteration, trial, **info):
            self.calls.append((name, trial.config["name"], iteration))

        return hook

    def on_checkpoint(self, iteration, trial, **info):
        self.calls.append(("checkpoint", trial.config["name"], iteration))

    def on_step_begin(self, iteration, trials, **info):
        self.calls.append(("begin", iteration))

    def on_step_end(self, iteration, trials, **info):
        self.calls.append(("end", iteration))


def test_the_passes_of_two_trials_in_every_kind_of_event(tmp_path):
    from waypost._driver.hosting.host import Host
    from waypost._driver.hosting.user_code import UserCode

    recorder = Recorder()
    settings = {"id": "x", "verbose": 0, "trainable": "f", "stop": None, "num_samples": 2}
    host = Host(UserCode(callbacks=[recorder]), str(tmp_path), {}, settings, print)

    def created(index, name):
        described = {"id": name, "directory": name, "config": {"name": name}, "parameters": {}}
        return {"event": "created", "trial": index, **described}

    def result(**metrics):
        return {"event": "result", "trial": 1, "result": metrics, "is_first_report": True}

    started = {"event": "started", "resources": {"CPU": 1}, "restored": False}
    error = {"type": "ValueError", "message": "A throws"}
    passes = [
        [created(0, "A"), {**started, "trial": 0}],
        [created(1, "B"), {**started, "trial": 1}],
        [{"event": "saved", "trial": 0, "name": "checkpoint_000000"}],
        [result(metric=800)],
    ]
    for events in passes:
        host.listen({"events": events, "replayed": False, "total": 2})
    assert host._trials[1].last_result["metric"] == 800
    host._fire("on_trial_restore", host._trials[1])
    for events in (
        [result(done=True), {"event": "completed", "trial": 1}],
        [{"event": "failed", "trial": 0, "error": error, "retry": False}],
    ):
        host.listen({"events": events, "replayed": False, "total": 2})
    table = [
        [("start", "A")],
        [("start", "B")],
        [("checkpoint", "A"), ("save", "A")],
        [("result", "B")],
        [("restore", "B")],
        [("result", "B"), ("complete", "B")],
        [("error", "A")],
    ]
    assert recorder.calls == [
        call
        for i, hooks in enumerate(table)
        for call in [("begin", i), *((*hook, i) for hook in hooks), ("end", i + 1)]
    ]


def test_a_real_search_has_one_event_in_each_pass(fit):
    def train(config):
        if not tune.get_checkpoint():
            tune.report({}, checkpoint=of(step=1))
            raise ValueError
        tune.report({"done": True})

    recorder = Recorder()
    fit(train, {"name": "A"}, callbacks=[recorder], failure_config=tune.FailureConfig(1))
    passes = {}
    for name, _, iteration in (call for call in recorder.calls if len(call) == 3):
        passes.setdefault(iteration, []).append(name)
    assert list(passes.values()) == [
        ["start"],
        ["result"],
        ["checkpoint", "save"],
        ["recover"],
        ["start"],
        ["restore"],
        ["result", "complete"],
    ]
    edges = [call for call in recorder.calls if len(call) == 2]
    assert edges == [
        edge for i in range(len(edges) // 2) for edge in [("begin", i), ("end", i + 1)]
    ]


def test_a_callback_sees_each_checkpoint_before_retention_and_on_the_calling_thread(fit):
    def train(config):
        for step in range(4):
            tune.report({}, checkpoint=of(step=step))

    seen = []

    class Reader(tune.Callback):
        def on_checkpoint(self, trial, checkpoint, **info):
            seen.append((checkpoint.to_dict()["step"], threading.get_ident()))
            assert len(stored(trial.path)) >= min(len(seen), 2)

    fit(train, callbacks=[Reader()], checkpoint_config=tune.CheckpointConfig(num_to_keep=1))
    assert seen == [(step, threading.get_ident()) for step in range(4)]


def test_a_logger_is_told_of_failures_and_has_a_directory(fit):
    class Logger(LoggerCallback):
        def log_trial_start(self, trial):
            Path(trial.local_path, "log").write_text("start")

        def log_trial_result(self, iteration, trial, result):
            Path(trial.local_path, "log").write_text(f"x={result['x']}")

        def log_trial_end(self, trial, failed=False):
            with open(Path(trial.local_path, "log"), "a") as file:
                file.write(f" failed={failed}")

    space = {"x": tune.grid_search([1, 0])}
    results = fit(lambda config: {"x": 1 // config["x"]}, space, callbacks=[Logger()])
    logs = [Path(result.path, "log").read_text() for result in results]
    assert logs == ["x=1 failed=False", "start failed=True"]


@pytest.mark.slow
def test_an_exception_in_a_callback_ends_the_search_and_loses_nothing(fit, tmp_path):
    def train(config):
        tune.track(state={})
        for step in tune.steps(5):
            tune.report({})
            if step == 2:  # The trial could otherwise save this step before its kill arrives.
                wait_for((tmp_path / "ended").exists)

    class Breaks(tune.Callback):
        def on_trial_result(self, result, **info):
            if result["training_iteration"] == 3:
                raise KeyError("mine")

    options = {"resume": True, "checkpoint_config": tune.CheckpointConfig(checkpoint_frequency=1)}
    with pytest.raises(KeyError, match="mine"):
        fit(train, callbacks=[Breaks()], **options)
    (tmp_path / "ended").touch()
    (result,) = fit(train, **options)
    assert (result.metrics["training_iteration"], result.metrics["iterations_since_restore"]) == (
        5,
        3,
    )


def test_a_command_from_a_callback_is_refused_rather_than_left_to_hang(fit, tmp_path):
    class Pauses(tune.Callback):
        def on_trial_result(self, trial, **info):
            waypost.open_experiment(tmp_path / "run").pause(trial.trial_id)

    with pytest.raises(waypost.WaypostError, match="callback"):
        fit(lambda config: 1, callbacks=[Pauses()])


@pytest.mark.slow
@pytest.mark.parametrize("how", ["again", "restore"])
def test_state_and_trials_outlive_a_kill(how, script, tmp_path):
    start = script("""
        import os, sys, time

        class Counts(tune.Callback):
            ended = 0

            def on_trial_complete(self, **info):
                self.ended += 1

            def get_state(self):
                return {"ended": self.ended}

            def set_state(self, state):
                self.ended = state["ended"]

            def on_experiment_end(self, trials, **info):
                print("ended", self.ended, [trial.last_result["x"] for trial in trials])

        def train(config):
            while config["x"] == 2 and not os.path.exists("../../../go"):
                time.sleep(0.01)
            return config

        if sys.argv[1] == "restore":
            tune.Tuner.restore("run", train).fit()
        else:
            tune.run(train, config={"x": tune.grid_search([0, 1, 2])}, callbacks=[Counts()],
                     name="run", storage_path=".", resume=True, verbose=0)
    """)
    driver, state = start("again"), tmp_path / "run" / "callbacks.tar"
    wait_for(
        lambda: (
            state.exists()
            and tune.Checkpoint.from_bytes(state.read_bytes()).to_dict()["Counts 1"]["ended"] == 2
        )
    )
    driver.kill()
    driver.wait()
    (tmp_path / "go").touch()
    assert "ended 3 [0, 1, 2]" in output_of(start(how))


@pytest.mark.slow
def test_a_search_without_python_hooks_runs_while_another_thread_holds_the_gil(script):
    start = script("""
        import ctypes, os, threading, time

        def wait_for(name):
            return f"timeout 30 sh -c 'until [ -e {name} ]; do sleep 0.01; done'"

        def train(config):
            open("began", "w").close()
            os.system(wait_for("held"))
            tune.track(state={})
            for step in tune.steps(4):
                tune.report({"score": config["x"]})
            if config["x"] == 19:
                open("last", "w").close()

        def hold_the_gil():
            os.system(wait_for("began"))
            # Unlike CDLL, PyDLL keeps the GIL for the whole call.
            print("status", ctypes.PyDLL(None).system(f"touch held; {wait_for('last')}".encode()))

        threading.Thread(target=hold_the_gil).start()
        tune.run(train, config={"x": tune.grid_search(list(range(20)))}, metric="score", mode="max",
                 scheduler="asha", stop={"training_iteration": 9}, storage_path=".", chdir=False)
    """)
    assert "status 0" in output_of(start())


@pytest.mark.slow
def test_a_timeout_stopper_ends_trials_that_are_running(fit):
    def train(config):
        while True:
            time.sleep(0.01)
            tune.report({"pid": os.getpid()})

    ends = []

    class Ends(tune.Callback):
        def on_experiment_end(self, trials, **info):
            ends.extend(trial.status for trial in trials)

    fit(train, num_samples=50, stop=tune.stopper.TimeoutStopper(1), callbacks=[Ends()])
    assert ends == [Trial.TERMINATED] * 2
