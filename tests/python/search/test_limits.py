"""Each limit, from just past it to absurdly far, in a process whose memory and time are capped."""

import csv
import json
import os
import resource
import subprocess
import sys
import textwrap

import pytest

import waypost
from waypost import tune

ADDRESS_SPACE = 1 << 30
CPU_SECONDS = 30

HELPERS = """
import collections, os, numpy, waypost
from waypost import Checkpoint, tune

def nested(levels, wrap=lambda inner: [inner]):
    value = 0
    for _ in range(levels):
        value = wrap(value)
    return value

def exponential():
    return nested(60, lambda inner: [inner, inner])

def exponential_dict():
    return nested(60, lambda inner: {"left": inner, "right": inner})

def circular():
    value = {}
    value.update(left=value, right=value)
    return value

def fit(trainable, space=None, **tuning):
    return tune.Tuner(
        trainable,
        param_space=space,
        tune_config=tune.TuneConfig(**tuning),
        run_config=tune.RunConfig(name="run", storage_path=".", verbose=0, resume=True),
    ).fit()

def save(config):
    tune.report({"score": 1}, checkpoint=Checkpoint.from_dict({"kept": True}))

def refusal(act):
    try:
        act()
    except waypost.WaypostError as error:
        return str(error)
    raise AssertionError("It was accepted.")

def refused(words, act):
    message = refusal(act)
    assert words in message and len(message) < 1000, message[:1000]
"""


@pytest.fixture
def capped(tmp_path):
    """Runs a script to a good end, and gives its output. Its workers inherit the caps."""

    def run(source, **environment):
        caps = f"""
            import resource
            resource.setrlimit({resource.RLIMIT_AS}, ({ADDRESS_SPACE},) * 2)
            resource.setrlimit({resource.RLIMIT_CPU}, ({CPU_SECONDS},) * 2)
        """
        path = tmp_path / "capped.py"
        path.write_text("".join(map(textwrap.dedent, [caps, HELPERS, source])))
        # Each thread's own arena would reserve address space that it never uses.
        frugal = {"MALLOC_ARENA_MAX": "1", "OPENBLAS_NUM_THREADS": "1"}
        done = subprocess.run(
            [sys.executable, path],
            cwd=tmp_path,
            env={**os.environ, **frugal, **environment},
            capture_output=True,
            text=True,
            timeout=100,
        )
        assert done.returncode == 0, done.stderr[-3000:]
        return done.stdout + done.stderr

    return run


def assert_first_save_is_kept(tmp_path):
    experiment = waypost.open_experiment(tmp_path / "run")
    first = experiment.results()[0]
    assert first.checkpoint.to_dict() == {"kept": True}
    assert experiment.verify() == []
    return first


@pytest.mark.slow
def test_a_space_past_a_limit_is_refused_before_anything_is_stored(capped, tmp_path):
    capped("""
        for words, make in [
            ("nests too deeply", lambda: nested(97)),
            ("nests too deeply", lambda: nested(100_000)),
            ("contains itself", circular),
            ("more than 1000000 values", lambda: [0] * 1_000_000),
            ("more than 1000000 values", exponential),
            ("more than 1000000 values", lambda: nested(60, lambda x: tune.choice([x, x]))),
            ("more than 16.0 MiB", lambda: "x" * (2**24 - 1)),
            ("more than 16 MiB", lambda: ["x" * 10**6] * 10**5),
            ("1000000000 points", lambda: [tune.grid_search(range(n)) for n in (19019, 52579)]),
            ("1000000000 points", lambda: [tune.grid_search(range(10))] * 30),
            ("more than 1000000 values", lambda: tune.grid_search(range(10**30))),
            ("more than 1000000 values", lambda: {"grid_search": range(10**30)}),
            ("more than 1000000 values", lambda: tune.choice(range(10**30))),
        ]:
            refused(words, lambda: fit(save, {"x": make()}))
    """)
    assert not (tmp_path / "run").exists()


@pytest.mark.slow
def test_the_deepest_values_and_the_largest_grid_are_accepted(capped):
    capped("""
        def train(config):
            deep = nested(99, lambda inner: {1: inner})
            tune.report({"x": deep}, checkpoint=Checkpoint.from_dict({"x": deep}))
            raise ValueError("Enough.")

        space = {"x": nested(96), "grid": [tune.grid_search(range(10))] * 9}
        run = tune.RunConfig(storage_path=".", failure_config=tune.FailureConfig(fail_fast=True))
        alone = tune.TuneConfig(max_concurrent_trials=1)  # A second trial could fail first.
        results = tune.Tuner(train, param_space=space, tune_config=alone, run_config=run).fit()
        first = waypost.open_experiment(results.experiment_path).results()[0]
        assert first.config["x"] == space["x"]
        deep = nested(99, lambda inner: {1: inner})
        assert first.metrics["x"] == first.checkpoint.to_dict()["x"] == deep
    """)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("value", "words"),
    [
        ("exponential_dict()", "more than 1000000 values"),
        ("circular()", "contains itself"),
        ("numpy.zeros(2**21)", "more than 16.0 MiB"),
    ],
)
def test_a_computed_config_past_a_limit_ends_the_search_and_loses_nothing(
    capped, tmp_path, value, words
):
    capped(f"""
        space = {{
            "turn": tune.grid_search([0, 1]),
            "x": tune.sample_from(lambda config: {value} if config["turn"] else 0),
        }}
        refused({words!r}, lambda: fit(save, space, max_concurrent_trials=1))
    """)
    assert_first_save_is_kept(tmp_path)


@pytest.mark.slow(seconds=5)
def test_a_searcher_or_a_command_cannot_bring_a_config_past_a_limit(capped, tmp_path):
    capped("""
        class Lavish(tune.search.Searcher):
            def suggest(self, trial_id):
                return {"x": exponential()}

        first = fit(save, {"x": "x" * 2**23})[0]
        experiment = waypost.open_experiment("run")
        for words, value in [
            ("more than 1000000 values", exponential_dict()),
            ("contains itself", circular()),
            ("more than 16.0 MiB", "y" * 2**23),
        ]:
            refused(words, lambda: experiment.clone(first, config={"y": value}, iterations=2))
        assert len(experiment.trials) == 1
        os.mkdir("other")
        os.chdir("other")
        lavish = {"search_alg": Lavish(), "metric": "score", "mode": "max"}
        refused("more than 1000000 values", lambda: fit(save, **lavish))
    """)
    assert_first_save_is_kept(tmp_path)


@pytest.mark.slow
def test_a_report_or_a_save_past_a_limit_raises_in_the_trial_which_can_go_on(capped, tmp_path):
    capped("""
        def train(config):
            for words, make in [
                ("nests deeper than 100", lambda: nested(100)),
                ("nests deeper than 100", lambda: nested(100_000)),
                ("contains itself", circular),
                ("more than 1000000 values", lambda: [0] * 999_999),
                ("more than 1000000 values", lambda: dict.fromkeys(range(2_000_000), 0)),
                ("more than 1000000 values", exponential),
                ("more than 1000000 values", lambda: numpy.broadcast_to(0, (10**6, 10**6))),
                ("more than 1000000 values", lambda: [numpy.zeros(1000)] * 10**5),
                ("the limit is 16.0 MiB", lambda: "x" * (2**24 - 1)),
                ("the limit is 16.0 MiB", lambda: ["x" * 10**6] * 10**5),
            ]:
                refused(words, lambda: tune.report({"x": make()}))
            for words, make in [
                ("nests deeper than 100", lambda: nested(100_000)),
                ("contains itself", circular),
                ("more than 20000000 values", exponential),
                ("the limit is 1.0 GiB", lambda: ["x" * 10**6] * 10**5),
            ]:
                state = {"x": make()}
                refused(words, lambda: tune.report({}, checkpoint=Checkpoint.from_dict(state)))
            save(config)

        assert not (errors := fit(train).errors), errors
    """)
    assert assert_first_save_is_kept(tmp_path).metrics["training_iteration"] == 1


def test_a_manager_refuses_the_same_and_keeps_what_it_has(capped):
    capped("""
        with waypost.CheckpointManager("store") as manager:
            manager.save(kept := Checkpoint.from_dict({"kept": True}))
            huge = {"x": exponential()}
            refused("20000000 values", lambda: manager.save(Checkpoint.from_dict(huge)))
            refused("1000000 values", lambda: manager.save(kept, metrics=huge))
            assert manager.latest().to_dict() == {"kept": True}
    """)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("flood", "words"),
    [
        ("[b'x' * 2**24, b'x\\n']", "longer than 16.0 MiB"),
        ("[b'x' * 2**20] * 1024", "longer than 16.0 MiB"),
        ("[b'[' * 100_000, b'\\n']", "nests deeper"),
    ],
)
def test_a_message_past_a_limit_fails_only_its_trial(capped, tmp_path, flood, words):
    capped(f"""
        def train(config):
            save(config)
            for part in {flood} * config["floods"]:
                os.write(3, part)

        flooded, other = fit(train, {{"floods": tune.grid_search([1, 0])}})
        assert {words!r} in str(flooded.error) and other.error is None, flooded.error
    """)
    assert_first_save_is_kept(tmp_path)


@pytest.mark.slow
def test_a_program_cannot_send_an_endless_message(capped):
    capped("""
        (result,) = fit(tune.command(["sh", "-c", "echo score=1; head -c 1G /dev/zero >&3"]))
        assert "longer than 16 MiB" in str(result.error), result.error
    """)


@pytest.mark.slow
def test_a_line_as_long_as_the_memory_cap_is_logged_up_to_the_limit(capped, tmp_path):
    output = capped(
        f"""
        def train(config):
            for _ in range({ADDRESS_SPACE >> 20}):
                os.write(1, b"x" * 2**20)
            os.write(2, b"The other stream has a limit of its own.")
            save(config)

        assert not fit(train).errors
        """,
        WAYPOST_MAX_LOG_BYTES="100000",
    )
    trial = assert_first_save_is_kept(tmp_path).log_dir
    logged, notice = (trial / "stdout").read_text().splitlines()
    assert logged == "x" * 100_000
    assert "WAYPOST_MAX_LOG_BYTES" in notice
    assert output.count(notice) == 1
    assert len(output) < 10_000
    assert (trial / "stderr").read_text() == "The other stream has a limit of its own."


def test_a_full_log_stays_full_over_attempts_and_the_error_is_still_told(fit):
    def train(config):
        log = os.open("stderr", os.O_CREAT | os.O_WRONLY)
        os.ftruncate(log, max(os.fstat(log).st_size, 2**30 - 10))  # Sparse.
        os.write(2, b"The last words.\n" * 1000)
        os._exit(1)

    (result,) = fit(train, failure_config=tune.FailureConfig(max_failures=2))
    with (result.log_dir / "stderr").open() as log:
        log.seek(2**30 - 10)
        cut, notice = log.read().splitlines()
    (result.log_dir / "stderr").unlink()
    assert cut == "The last w"
    assert "has reached 1.0 GiB" in notice
    assert "The last words." in str(result.error)


def test_a_log_limit_that_is_no_number_is_refused(fit, monkeypatch):
    monkeypatch.setenv("WAYPOST_MAX_LOG_BYTES", "1G")
    with pytest.raises(waypost.UsageError, match="whole number of bytes"):
        fit(lambda config: None)


@pytest.mark.slow
@pytest.mark.parametrize("at_first", [1, 12_000])
def test_the_csv_stops_widening_and_the_json_has_every_metric(fit, capfd, at_first):
    def train(config):
        tune.report({f"first{i}": i for i in range(at_first)})
        tune.report({f"second{i}": i for i in range(12_000)})

    (result,) = fit(train)
    with (result.log_dir / "progress.csv").open() as file:
        rows = list(csv.DictReader(file))
    assert [row["training_iteration"] for row in rows] == ["1", "2"]
    assert len(rows[0]) == 10_000
    last = (result.log_dir / "result.json").read_text().splitlines()[-1]
    assert json.loads(last)["second11999"] == 11_999
    assert "Further metrics are only in result.json" in "".join(capfd.readouterr())


def test_a_huge_manifest_is_refused_unread_and_passed_over(capped):
    capped("""
        with waypost.CheckpointManager("store") as manager:
            for step in range(2):
                manager.save(Checkpoint.from_dict({"step": step}))
                manager.wait()
            path = manager.latest().path
        for size in (2**30 + 1, 2**40):
            os.truncate(f"{path}/waypost-manifest.json", size)  # Sparse.
            refused("waypost-manifest.json", lambda: Checkpoint.from_directory(path).to_dict())
        with waypost.CheckpointManager("store") as manager:
            assert manager.latest().to_dict() == {"step": 0}
        os.remove(f"{path}/waypost-manifest.json")
    """)
