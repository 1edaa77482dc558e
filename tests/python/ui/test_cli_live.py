import http.client
import json
import re
import signal
import subprocess
import sys

import pytest

from support.cli_helpers import as_json, complaint, printed
from support.helpers import journal_lines, output_of, wait_for
from waypost._driver import waiting_note

CODE = """
import time
from waypost import tune

def train(config):
    tune.track(state={"x": 0})
    print("began")
    for _ in tune.steps():
        time.sleep(0.02)
        tune.report({"loss": 1})
"""
SWEEP = """
storage_path: .
trainable: endless.py:train
num_samples: 2
max_concurrent_trials: 1
"""


@pytest.fixture
def start(tmp_path):
    started = []

    def command(*arguments):
        streams = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
        # A test run that a shell put in the background inherits an ignored SIGINT.
        program = ["env", "--default-signal=INT", sys.executable, "-m", "waypost", *arguments]
        started.append(subprocess.Popen(program, cwd=tmp_path, **streams))
        return started[-1]

    yield command
    for process in started:
        process.kill()
        process.communicate()


@pytest.fixture
def search(start, tmp_path):
    (tmp_path / "endless.py").write_text(CODE)
    (tmp_path / "run.yaml").write_text(SWEEP)
    process = start("run", "run.yaml")
    wait_for(lambda: "max_concurrent" in waiting_note.read_waiting_note(str(tmp_path / "run")))
    wait_for(lambda: any(b'"reported"' in line for line in journal_lines(tmp_path / "run")))
    return process


def trials(tmp_path):
    return as_json("status", tmp_path / "run")["trials"]


@pytest.mark.slow
def test_a_live_search_is_watched_and_steered(search, start, tmp_path):
    run, first = tmp_path / "run", trials(tmp_path)[0]["trial_id"]
    watcher = start("status", "run", "--watch", "--json", "--interval", "0.2")
    follower = start("logs", "run", first, "--follow", "--stream", "stdout")
    assert json.loads(watcher.stdout.readline())["live"]
    assert follower.stdout.readline() == "began\n"
    assert "is in use by" in output_of(start("run", "run.yaml"), 5)

    assert as_json("pause", run, first) == {"trials": [first]}
    wait_for(lambda: [trial["status"] for trial in trials(tmp_path)] == ["PAUSED", "RUNNING"])
    assert trials(tmp_path)[0]["waiting"] == "paused by hand"
    printed("resume", run, first)
    wait_for(lambda: trials(tmp_path)[0]["waiting"] == "max_concurrent_trials is 1")
    assert printed("status", run).count("max_concurrent_trials is 1") == 2

    printed("stop", run)
    assert "2 trials: 2 finished" in output_of(search)
    assert not json.loads(watcher.stdout.read().splitlines()[-1])["live"]
    assert (watcher.wait(), follower.wait()) == (0, 0)
    assert not (run / ".waypost-waiting").exists()


def test_ui_serves_a_command_sweep_until_ctrl_c(start, tmp_path):
    (tmp_path / "run.yaml").write_text("{storage_path: ., command: [echo, loss=0.25]}")
    output_of(start("run", "run.yaml"))
    server = start("ui", "run")
    port = int(re.search(r"http://127\.0\.0\.1:(\d+)/", server.stdout.readline())[1])

    def get(route, **headers):
        connection = http.client.HTTPConnection("127.0.0.1", port)
        connection.request("GET", route, headers=headers)
        with connection.getresponse() as response:
            return response.status, response.read().decode()

    assert trials(tmp_path)[0]["trial_id"] in get("/")[1]
    assert "loss=0.25" in get("/texts/0")[1]
    assert get("/", Host="elsewhere.test")[0] == 403
    assert "Cannot listen" in complaint("ui", tmp_path / "run", "--port", port)
    server.send_signal(signal.SIGINT)
    assert output_of(server) == ""


def test_a_killed_search_is_not_shown_as_running(search, tmp_path):
    search.kill()
    search.wait()
    overview = as_json("status", tmp_path / "run")
    assert (overview["live"], overview["waiting"], overview["counts"]["RUNNING"]) == (
        False,
        None,
        0,
    )
    assert overview["trials"][0]["waiting"] == "no search is running"


def test_the_waiting_note_changes_at_most_once_a_second(tmp_path, monkeypatch):
    note = waiting_note.WaitingNote(str(tmp_path))
    seen = []
    for now, reason in [(0, "a"), (0.5, "b"), (1, "b"), (2, "")]:
        with monkeypatch.context() as patch:
            patch.setattr(waiting_note.time, "monotonic", lambda now=now: now)
            note.update(reason)
        seen.append(waiting_note.read_waiting_note(str(tmp_path)))
    assert seen == ["a", "a", "b", ""]
