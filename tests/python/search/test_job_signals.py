"""A job's scheduler signals every process, in any order."""

import signal
import subprocess
import time

import psutil
import pytest

import waypost
from support.helpers import is_alive, output_of, send, wait_for
from waypost import tune
from waypost._driver.interrupts import Interrupts

pytestmark = [pytest.mark.slow, pytest.mark.usefixtures("pickled_by_value")]

# The first attempt waits for a child in its second step. The script's arguments choose how.
SEARCH = """
    import concurrent.futures, os, pathlib, subprocess, sys, time, waypost

    here, kind = pathlib.Path.cwd(), sys.argv[1]
    WAIT = f"if [ ! -e {here}/child ]; then echo $$ > {here}/new; mv {here}/new {here}/child; "

    def wait_in_child():
        if kind == "pool":
            with concurrent.futures.ProcessPoolExecutor(1) as pool:
                pool.submit(os.system, WAIT.replace("$$", "$PPID") + "exec sleep 600; fi").result()
        else:
            subprocess.run(["sh", "-c", WAIT + "exec sleep 600; fi"], check=True)

    def train(config):
        if kind != "untracked":
            tune.track(state={})
        for step in tune.steps(3):
            if step == 1 and os.environ.get("RANK", "1") == "1" and not (here / "child").exists():
                wait_in_child()
            tune.report({"step": step})

    trainable = tune.with_workers(train, 2) if kind == "ranks" else train
    if kind == "command":
        program = "trap 'exit 143' TERM; " + WAIT + "sleep 600 & wait; fi; echo step=2"
        trainable = tune.command(["sh", "-c", program])
    waypost.init(num_cpus=2)
    failures = tune.FailureConfig(fail_fast=True)
    run = tune.RunConfig("run", ".", resume=True, verbose=0, failure_config=failures)
    (result,) = tune.Tuner(trainable, run_config=run).fit()
    print("last step", result.metrics["step"], result.error)
"""


def trial_in(tmp_path):
    (trial,) = waypost.open_experiment(tmp_path / "run").trials
    return trial


@pytest.mark.parametrize("kind", ["pool", "untracked", "ranks", "command"])
def test_a_child_that_gets_the_signal_first_does_not_fail_its_trial(script, tmp_path, kind):
    start = script(SEARCH)
    driver = start(kind)
    wait_for((tmp_path / "child").exists)
    child = psutil.Process(int((tmp_path / "child").read_text()))
    others = psutil.Process(driver.pid).children(recursive=True)
    child.terminate()
    wait_for(lambda: not is_alive(child.pid))
    send([*reversed(others), driver], signal.SIGTERM)
    output, _ = driver.communicate(timeout=100)
    # The retry may finish before the driver has its signal.
    assert trial_in(tmp_path).status in ("PENDING", "TERMINATED"), output
    assert "last step 2 None" in output_of(start(kind))


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_the_trial_goes_on_if_the_driver_never_hears_the_signal(script, tmp_path, number):
    driver = script(SEARCH)("subprocess")
    wait_for((tmp_path / "child").exists)
    send(psutil.Process(driver.pid).children(recursive=True), number)
    assert "last step 2 None" in output_of(driver)


def test_an_error_in_a_trial_that_has_children_is_still_its_failure(fit, tmp_path):
    def train(config):
        with open(tmp_path / "attempts", "a") as attempts:
            attempts.write("x")
        subprocess.run(["false"], check=True)

    assert "exit status 1" in str(fit(train)[0].error)
    assert (tmp_path / "attempts").read_text() == "x"


def test_a_program_that_exits_cleanly_at_the_signal_is_not_finished(fit, tmp_path):
    program = """
        echo '{"op": "ready", "protocol": 1}' >&3; read -r line <&3
        [ -n "$WAYPOST_RESTORE_DIR" ] && step=2 || step=1
        touch "$WAYPOST_STAGING_DIR/state"
        printf '{"op": "report", "metrics": {"step": %s}, "checkpoint": true}\\n' $step >&3
        read -r line <&3
        [ $step = 2 ] || kill -TERM $PPID
    """
    (tmp_path / "program.sh").write_text(program)
    (result,) = fit(tune.command(["sh", tmp_path / "program.sh"]))
    assert (result.error, result.metrics["step"]) == (None, 2)


ENDLESS = """
    import pathlib, signal, sys, time

    signal.signal(signal.SIGHUP, getattr(signal, sys.argv[1]))
    here = pathlib.Path.cwd()

    def train(config):
        tune.track(state={})
        for step in tune.steps(10**9):
            tune.report({"step": step})
            (here / "running").touch()
            if (here / "end").exists():
                return
            time.sleep(0.01)

    rarely = tune.CheckpointConfig(checkpoint_frequency=10**9)
    tune.Tuner(train, run_config=tune.RunConfig("run", ".", checkpoint_config=rarely)).fit()
"""


def hang_up(driver, tmp_path):
    wait_for((tmp_path / "running").exists)
    send([*psutil.Process(driver.pid).children(recursive=True), driver], signal.SIGHUP)


def test_sighup_saves(script, tmp_path):
    hang_up(driver := script(ENDLESS)("SIG_DFL"), tmp_path)
    assert "failed" not in output_of(driver, 128 + signal.SIGHUP)
    assert trial_in(tmp_path).status == "PENDING"
    assert list(tmp_path.glob("run/trials/*/checkpoint_*"))


def test_under_nohup_no_process_minds_sighup(script, tmp_path):
    hang_up(driver := script(ENDLESS)("SIG_IGN"), tmp_path)
    (tmp_path / "end").touch()
    output = output_of(driver)
    assert "1 finished" in output
    assert "failed" not in output


def test_no_trial_starts_before_the_signals_are_handled(fit, monkeypatch):
    handled_at, enter = [], Interrupts.__enter__

    def enter_late(self):
        time.sleep(2)
        handled_at.append(time.time())
        return enter(self)

    monkeypatch.setattr(Interrupts, "__enter__", enter_late)
    (result,) = fit(lambda config: {"started_at": time.time()})
    assert result.metrics["started_at"] > handled_at[0]


def test_a_ctrl_c_just_before_the_start_leaves_the_experiment_free(fit, monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt) as kept:
        patch.setattr(Interrupts, "__enter__", lambda self: signal.raise_signal(signal.SIGINT))
        fit(lambda config: {"loss": 1})
    assert fit(lambda config: {"loss": 1}, resume=True)[0].metrics["loss"] == 1
    del kept  # Until here its frames were alive, as those of a notebook's last error are.
