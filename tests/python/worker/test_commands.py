import math
import os
import select
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

from support.helpers import history, output_of, stored
from waypost import CheckpointManager, UsageError, _core, tune
from waypost._worker import program as programs

EXAMPLES = Path(__file__).parents[3] / "examples"


def shell(script, *arguments):
    return tune.command(["sh", "-c", script, "sh", *arguments])


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        (b"loss=0.3", {"loss": 0.3}),
        (b"INFO:root:loss=0.3", {"loss": 0.3}),
        (
            b"[3/9] epoch=3, val/loss = 1e-4; name=x (lr=+.5).",
            {"epoch": 3, "val/loss": 1e-4, "lr": 0.5},
        ),
        (b"\x1b[32mloss\x1b[0m=-2.\r", {"loss": -2.0}),
        (b"loss=9\rloss=inf", {"loss": math.inf}),
        (b' {"a": {"b": -Infinity}, "c": "NaN\\"NaN"}\r', {"a": {"b": -math.inf}, "c": 'NaN"NaN'}),
        (b"=4 loss=0,3 n=1,000 acc=93% t=3s x==1", None),
        (b"{not json", None),
        (b"{}", None),
        (b"\xff\xfe=", None),
    ],
)
def test_what_a_line_reports(line, expected):
    assert _core.metrics_in_line(line) == expected


def test_values_become_arguments_as_they_are(fit, tmp_path):
    program = "import json, sys; print(json.dumps({'got': sys.argv[1:]}))"
    words = ["{text}", "--lr={lr}", "{a/on}{a/sizes}", "{{lr}}", "{absent} {} }{"]
    space = {"text": "$(touch x); '{lr}' é", "lr": 1e-5, "a": {"on": True, "sizes": (1, 2)}}
    (result,) = fit(tune.command([sys.executable, "-c", program, *words], cwd=tmp_path), space)
    got = result.metrics["got"]
    assert got[0] == space["text"]
    assert float(got[1].removeprefix("--lr=")) == float(got[3][1:-1]) == 1e-5
    assert (got[2].replace(" ", ""), got[4]) == ("true[1,2]", "{absent} {} }{")
    assert not (tmp_path / "x").exists()


def test_a_huge_integer_is_an_argument_in_decimal():
    numbers = {"a": 12345678901234567890123, "b": -(2**200)}
    assert _core.fill_placeholders(["{a}", "{b}"], numbers) == list(map(str, numbers.values()))


def test_only_lines_with_the_metric_report_and_all_are_logged(fit):
    flood = "head -c 3000000 /dev/zero | tr '\\0' x; echo ' loss=7'"
    script = f"echo lr=$1; echo loss=2 epoch=0; {flood}; printf loss=1"
    (result,) = fit(shell(script, "{lr}"), {"lr": 0.1}, metric="loss", mode="min")
    assert history(result, "loss") == [2, 1]
    assert Path(result.path, "stdout").read_text().startswith("lr=0.1\nloss=2 epoch=0\nxxx")


@pytest.mark.slow
def test_a_program_that_buffers_and_never_ends_is_stopped_with_its_children(fit):
    program = (
        "import signal, subprocess, time; signal.signal(signal.SIGTERM, signal.SIG_IGN)\n"
        "print('child =', subprocess.Popen(['sleep', '600']).pid); time.sleep(600)"
    )
    (result,) = fit(tune.command([sys.executable, "-Ec", program]), stop={"training_iteration": 1})
    assert result.error is None
    assert not psutil.pid_exists(result.metrics["child"])


def test_a_child_that_holds_the_output_open_does_not_hold_the_trial(fit):
    results = fit(shell("sleep 600 & echo child=$!"), num_samples=3)
    assert [psutil.pid_exists(result.metrics["child"]) for result in results] == [False] * 3


def lines_of(script):
    program = programs.Program(["sh", "-c", script], dict(os.environb))
    try:
        return [line for stream, line in program.lines() if stream]
    finally:
        program.end()


def test_output_that_a_child_passes_on_after_the_exit_is_read(monkeypatch):
    monkeypatch.setattr(programs, "_LINGER_SECONDS", 600)
    assert lines_of("(sleep 0.5; echo loss=1) &") == [b"loss=1"]


def test_a_child_that_left_the_group_costs_no_last_line(tmp_path):
    pid = tmp_path / "pid"
    child = f"setsid sh -c 'echo $$ > {pid}; exec sleep 600' &"
    try:
        lines = lines_of(f"{child} until [ -s {pid} ]; do sleep 0.01; done; printf loss=1")
    finally:
        os.kill(int(pid.read_text()), signal.SIGKILL)
    assert lines == [b"loss=1"]


def test_a_worker_that_is_held_up_after_the_exit_loses_no_last_line(monkeypatch):
    class LatePoll:
        def __init__(self, real=select.poll):
            self.real = real()
            self.register, self.unregister = self.real.register, self.real.unregister

        def poll(self, milliseconds):
            time.sleep(programs._LINGER_SECONDS)
            return self.real.poll(milliseconds)

    program = programs.Program(["printf", "loss=1"], dict(os.environb))
    program._has_exited(0)
    monkeypatch.setattr(select, "poll", LatePoll)
    try:
        assert [line for stream, line in program.lines() if stream] == [b"loss=1"]
    finally:
        program.end()


def test_a_child_that_never_stops_printing_does_not_hold_the_trial(monkeypatch):
    monkeypatch.setattr(programs, "_LINGER_SECONDS", 600)
    monkeypatch.setattr(programs, "_LINGER_BYTES", 1000)
    assert set(lines_of("yes loss=0.25 &")) == {b"loss=0.25"}


def test_a_program_that_reads_no_answers_is_no_deadlock(monkeypatch):
    monkeypatch.setattr(programs, "_SEND_SECONDS", 0.01)
    program = programs.Program(["sleep", "600"], dict(os.environb))
    try:
        with pytest.raises(UsageError, match="does not read its answers"):
            program.send({"op": "x" * (16 << 20)})
    finally:
        program.end()


def test_a_byte_that_is_not_utf8_costs_no_result(fit):
    script = r"""printf 'loss=2 caf\351=1\n{"loss": 1, "at": "caf\351"}\n'"""
    (result,) = fit(shell(script), metric="loss", mode="min")
    assert (history(result, "loss"), result.metrics["at"]) == ([2, 1], "caf\ufffd")


def test_no_pager_prompts(fit):
    (result,) = fit(shell("""printf '{"pagers": "%s %s"}' "$PAGER" "$GIT_PAGER" """))
    assert result.metrics["pagers"] == "cat cat"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("trainable", "message"),
    [
        (shell("echo loss=1; exit 3"), "sh exited with code 3"),
        (shell("kill -SEGV $$"), "killed by signal 11"),
        (shell("echo Loss: 1"), "print a line such as loss=0.3"),
        (shell("echo val_loss=1"), "with values had: 'val_loss'"),
        (shell("echo hello >&3; sleep 600"), "b'hello' is not valid JSON"),
        (shell("""echo '{"op": "save"}' >&3; sleep 600"""), "Expected"),
        (tune.command(["absent-program"]), "Cannot run 'absent-program'"),
    ],
)
def test_failures_are_named(fit, trainable, message):
    assert message in str(fit(trainable, metric="loss", mode="min")[0].error)


def test_a_bad_command_is_refused_at_once(tmp_path):
    (tmp_path / "fit").touch()
    for arguments, message in [
        ("./fit --lr 1", "list"),
        (["./fit"], "chmod"),
        (["./x"], "missing"),
    ]:
        with pytest.raises(UsageError, match=message):
            tune.command(arguments, cwd=tmp_path)


def run_sweep(directory):
    command = [sys.executable, "-m", "waypost", "run", directory / "sweep.yaml"]
    output_of(
        subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    )
    return tune.ExperimentAnalysis(directory / "runs/descent")


def test_the_shell_example_is_paused_and_promoted(tmp_path):
    directory = shutil.copytree(EXAMPLES / "shell", tmp_path / "shell")
    # Which trials pause depends on the order of their results.
    with open(directory / "sweep.yaml", "a") as sweep:
        sweep.write("max_concurrent_trials: 1\n")
    trials = run_sweep(directory).trials
    results = [trial.last_result for trial in trials]
    assert {result["training_iteration"] for result in results} == {1, 3, 9}
    assert any(each["iterations_since_restore"] < each["training_iteration"] for each in results)
    for trial, result in zip(trials, results, strict=True):
        expected = 10 * (1 - trial.config["lr"]) ** result["training_iteration"]
        assert result["loss"] == pytest.approx(expected, rel=1e-4)


@pytest.fixture(scope="module")
def built(tmp_path_factory):
    """The C++ examples, outside the tree and against the installed package."""
    if "WAYPOST_BUILD" not in os.environ:
        pytest.skip("It needs the C++ library. Run: make test")
    prefix = tmp_path_factory.mktemp("prefix")
    source = shutil.copytree(EXAMPLES / "cpp", tmp_path_factory.mktemp("outside") / "cpp")
    for arguments in (
        ["--install", os.environ["WAYPOST_BUILD"], "--component", "cpp", "--prefix", prefix],
        ["-S", source, "-B", source / "build", f"-DCMAKE_PREFIX_PATH={prefix}"],
        ["--build", source / "build"],
    ):
        subprocess.run(["cmake", *arguments], check=True)
    return source


@pytest.mark.slow(seconds=4)
@pytest.mark.xdist_group("cpp examples")
def test_the_cpp_example_is_cloned_and_trains_with_its_new_rate(built):
    frames = run_sweep(built).trial_dataframes.values()
    assert any(frame["lr"].nunique() > 1 for frame in frames)
    for frame in frames:
        assert frame["training_iteration"].iloc[-1] == 12
        shrinking = frame["loss"].iloc[-1] / frame["loss"].iloc[-2]
        assert shrinking == pytest.approx((1 - 2 * frame["config/lr"].iloc[-1]) ** 2, rel=1e-4)
    alone = subprocess.run([built / "build/descent"], capture_output=True, text=True)
    assert "No search started this program" in alone.stderr


@pytest.mark.slow
@pytest.mark.xdist_group("cpp examples")
def test_the_cpp_manager_continues_and_python_opens_its_directory(built, tmp_path):
    def run(directory):
        return subprocess.run(
            [built / "build/plain_loop", directory], capture_output=True, text=True
        )

    assert "At step 5" in run(tmp_path / "store").stdout
    assert "At step 10" in run(tmp_path / "store").stdout
    assert stored(tmp_path / "store") == ["checkpoint_000002", "checkpoint_000009"]
    assert Path(CheckpointManager(tmp_path / "store").best().path, "step").read_text() == "3"
    refused = run("/dev/null/store")
    assert (refused.returncode, "/dev/null" in refused.stderr) == (1, True)


@pytest.mark.slow
def test_skimming_a_journal_gives_what_reading_it_does(fit, tmp_path, first_time):
    def train(config):
        tune.track(state={})
        for step in tune.steps(12):
            tune.report(
                {"score": config["x"] * step, "timesteps_this_iter": 2}
                if config["x"] > 0.8
                else {"score": config["x"] * step}
            )
            if step == 7 and first_time():
                raise ValueError

    pbt = tune.schedulers.PopulationBasedTraining(
        "training_iteration", perturbation_interval=5, hyperparam_mutations={"x": [0.1, 0.9]}
    )
    saving = tune.CheckpointConfig(checkpoint_frequency=5)
    options = {"metric": "score", "mode": "min", "num_samples": 6, "checkpoint_config": saving}
    fit(train, {"x": tune.uniform(0, 1)}, scheduler=pbt, seed=0, **options)
    whole, summarized = (
        read(str(tmp_path / "run")) for read in (_core.Results.read, _core.Results.read_summary)
    )
    for view in ("summary", "checkpoints", "lineage"):
        assert [getattr(summarized, view)(i) for i in range(6)] == [
            getattr(whole, view)(i) for i in range(6)
        ]
    assert sum(map(summarized.rows, range(6))) < sum(map(whole.rows, range(6)))
