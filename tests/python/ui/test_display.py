import collections
import contextlib
import os
import pty
import re

import pyte
import pytest

from waypost import tune
from waypost._display.text import status_line

SEARCH = """
    import pathlib, time, waypost

    here = pathlib.Path.cwd()

    def train(config):
        print("[bold]literal[/bold] \\x1b[2Jtext")
        tune.report({"accuracy": config["x"] / 10})
        while config["x"] == 2 and not (here / "go").exists():
            time.sleep(0.01)

    waypost.init(num_cpus=1)
    tune.Tuner(
        train,
        param_space={"x": tune.grid_search([1, 2, 3]), "label": tune.choice(["[red]"])},
        tune_config=tune.TuneConfig("max", "accuracy"),
        run_config=tune.RunConfig("run", "."),
    ).fit()
"""

WAITING = "1 of 3 finished, 1 running, 1 waiting (the next needs 1 CPU, with 1 CPU of 1 CPU in use)"


def test_a_terminal_gets_a_live_table_and_then_the_summary(script, tmp_path):
    screen = pyte.Screen(120, 40)
    stream = pyte.ByteStream(screen)
    ours, theirs = pty.openpty()
    environment = {**os.environ, "TERM": "xterm", "COLUMNS": "120", "LINES": "40"}
    script(SEARCH)(stdout=theirs, stderr=theirs, env=environment)
    os.close(theirs)

    def shown():
        return "\n".join(screen.display)

    while not (WAITING in shown() and "Best so far: accuracy=0.2" in shown()):
        stream.feed(os.read(ours, 65536))
    assert re.search(r"trial +status +iter +time +accuracy +label +x", shown())
    assert re.search(r"_00000 +finished +1 +\S+ +0.1 +\[red\] +1", shown())
    assert re.search(r"_00001 +running +1 ", shown())
    (tmp_path / "go").touch()
    with contextlib.suppress(OSError):  # How a terminal says that its program has ended.
        while True:
            stream.feed(os.read(ours, 65536))
    os.close(ours)
    assert shown().count("[bold]literal[/bold] text") == 3
    assert "3 trials: 3 finished" in shown()
    assert "running" not in shown()


@pytest.mark.slow
def test_a_log_gets_plain_lines_with_the_reason_for_waiting(script, tmp_path):
    driver = script(SEARCH)()
    lines = [driver.stdout.readline()]
    while " of 3 finished" not in lines[-1]:
        lines.append(driver.stdout.readline())
    assert "waiting (the next needs 1 CPU" in lines[-1]
    (tmp_path / "go").touch()
    log = "".join(lines) + driver.stdout.read()
    assert "\x1b" not in log
    assert "finished at iteration 1: accuracy=0.1 (label=[red] x=1)" in log
    assert re.search(r"Best trial: train_\w+_00002, after 1 iteration\n  accuracy=0.3\n", log)


def test_a_log_says_whether_the_search_is_resumed(tmp_path, capsys):
    def first_line():
        run_config = tune.RunConfig("run", str(tmp_path), resume=True)
        tune.Tuner(lambda config: {"loss": 1}, run_config=run_config).fit()
        return capsys.readouterr().out.splitlines()[0]

    assert first_line() == f"Searching in {tmp_path}/run"
    assert first_line() == f"Searching in {tmp_path}/run, continuing from where it stopped"


def test_the_reason_for_waiting_follows_paused_trials_without_a_comma():
    counts = collections.Counter(RUNNING=2, PAUSED=6)
    line = status_line({"counts": counts, "total": 8, "waiting": "no free slot"})
    assert line == "0 of 8 finished, 2 running, 6 paused (no free slot)"


def test_verbose_zero_shows_only_failures_and_repeats_no_traceback(fit, capsys):
    fit(lambda config: 1 / 0, num_samples=3, verbose=0)
    out, err = capsys.readouterr()
    assert (out, err.count("Traceback"), err.count("ZeroDivisionError")) == ("", 1, 3)


def test_a_flood_of_output_is_whole_in_the_log(fit):
    result = fit(lambda config: print("line\n" * 100_000, end=""))[0]
    assert os.path.getsize(os.path.join(result.path, "stdout")) == 500_000


@pytest.mark.slow
def test_a_closed_output_does_not_end_the_search(script, tmp_path):
    (tmp_path / "go").touch()
    driver = script(SEARCH)()
    driver.stdout.close()
    driver.wait()
    assert tune.Tuner.restore(tmp_path / "run", print).get_results().num_terminated == 3
