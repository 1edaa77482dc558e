"""Output that nobody reads neither ends a search nor holds it up."""

import contextlib
import os
import pty
import signal
import termios

import pytest

import waypost
from support.helpers import output_of, wait_for

pytestmark = pytest.mark.slow

SEARCH = """
    import logging, pathlib, sys, time

    logging.basicConfig()
    here = pathlib.Path.cwd()

    class Chatty(tune.Callback):
        def on_trial_result(self, **info):
            print("from a callback")
            logging.getLogger("waypost").warning("from the log")

    def train(config):
        tune.track(state={})
        for step in tune.steps(10**9):
            print("from a trial " * 100)
            tune.report({"step": step})
            (here / f"step-{min(step, 5)}").touch()
            if step >= 5 and (here / "end").exists():
                return
            time.sleep(0.01)

    reporter = tune.CLIReporter(max_report_frequency=0) if "reporter" in sys.argv else None
    run = tune.RunConfig("run", ".", callbacks=[Chatty()], progress_reporter=reporter)
    tune.Tuner(train, run_config=run).fit()
"""


@contextlib.contextmanager
def full_pipe():
    reading, writing = os.pipe()
    os.set_blocking(writing, False)
    with contextlib.suppress(BlockingIOError):
        while True:
            os.write(writing, b"." * 4096)
    os.set_blocking(writing, True)
    yield writing
    os.close(reading)
    os.close(writing)


@contextlib.contextmanager
def stopped_terminal():
    ours, theirs = pty.openpty()
    termios.tcflow(theirs, termios.TCOOFF)
    yield theirs
    os.close(ours)
    os.close(theirs)


def started_on(stream, start, *arguments):
    return start(*arguments, stdout=stream, stderr=stream, env={**os.environ, "TERM": "xterm"})


def status_in(tmp_path):
    return waypost.open_experiment(tmp_path / "run").trials[0].status


@pytest.mark.parametrize(
    ("unread", "shown_by"), [(full_pipe, "reporter"), (stopped_terminal, "table")]
)
def test_the_search_runs_to_its_end_and_exits(script, tmp_path, unread, shown_by):
    (tmp_path / "end").touch()
    with unread() as stream:
        assert started_on(stream, script(SEARCH), shown_by).wait(100) == 0
    assert status_in(tmp_path) == "TERMINATED"


@pytest.mark.parametrize(
    ("unread", "number", "code"),
    [(full_pipe, signal.SIGINT, -signal.SIGINT), (stopped_terminal, signal.SIGTERM, 143)],
)
def test_a_signal_saves_and_exits(script, tmp_path, unread, number, code):
    with unread() as stream:
        process = started_on(stream, script(SEARCH))
        wait_for((tmp_path / "step-5").exists)
        process.send_signal(number)
        assert process.wait(100) == code
    assert status_in(tmp_path) == "PENDING"


def test_the_search_outlives_its_terminal(script, tmp_path):
    ours, theirs = pty.openpty()
    process = started_on(theirs, script(SEARCH + '    print("after the search")\n'))
    os.close(theirs)
    shown = b""
    while b"running" not in shown:
        shown += os.read(ours, 65536)
    os.close(ours)
    (tmp_path / "end").touch()
    assert process.wait(100) == 0
    assert status_in(tmp_path) == "TERMINATED"


def test_a_reader_that_comes_back_gets_everything_in_order(script, tmp_path):
    source = """
        import pathlib, sys, time

        class Flood(tune.Callback):
            def on_trial_result(self, **info):
                for line in range(20_000):
                    print("line", line, file=sys.stderr if line % 2 else sys.stdout)
                pathlib.Path("printed").touch()
                while not pathlib.Path("read").exists():
                    time.sleep(0.01)

        print("before")
        stream = sys.stdout
        run = tune.RunConfig("run", ".", callbacks=[Flood()], verbose=0)
        tune.Tuner(lambda config: {"x": 1}, run_config=run).fit()
        print("after", sys.stdout is stream)
    """
    process = script(source)()
    wait_for((tmp_path / "printed").exists)
    expected = ["before\n", *(f"line {line}\n" for line in range(20_000))]
    assert [process.stdout.readline() for _ in expected] == expected
    (tmp_path / "read").touch()
    assert output_of(process) == "after True\n"
