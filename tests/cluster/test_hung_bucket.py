"""A bucket that accepts requests and never answers them, forks, and the cache's cap."""

import contextlib
import os
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pytest

import waypost
from support.background import in_background
from support.helpers import of, output_of, wait_for
from waypost import StorageError, tune

pytestmark = pytest.mark.slow


@contextlib.contextmanager
def hanging(proxy, is_held=lambda request: True):
    released = threading.Event()
    proxy.fault = lambda request: is_held(request) and released.wait() and None
    try:
        yield
    finally:
        released.set()


def started(program, *arguments, **variables):
    return subprocess.Popen(
        [sys.executable, *map(str, [program, *arguments])],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        env={**os.environ, **variables},
    )


def test_a_hang_is_named_and_the_exit_deadline_holds(bucket, proxy, tmp_path):
    (program := tmp_path / "search.py").write_text(f"""
import pathlib, time
from waypost import tune
here = pathlib.Path({str(tmp_path)!r})
def train(config):
    tune.track(state={{}})
    for step in tune.steps(10**9):
        tune.report({{"step": step}})
        (here / "running").touch()
        if (here / "end").exists():
            return
        time.sleep(0.1)
run = tune.RunConfig("run", "s3://{bucket.name}", resume=True)
tune.Tuner(train, run_config=run).fit()
""")
    process = started(program, WAYPOST_EXIT_DEADLINE_S="1")
    wait_for((tmp_path / "running").exists)
    with hanging(proxy):
        process.terminate()
        # The client library alone would wait for four minutes.
        assert f"s3://{bucket.name} is not answering" in process.communicate(timeout=60)[0]
    (tmp_path / "end").touch()
    assert "1 finished" in output_of(started(program))


def test_a_hang_is_named_at_a_start_in_a_manager_and_in_a_reader(bucket, proxy, caplog, capsys):
    root = f"s3://{bucket.name}"
    tune.run(lambda config: None, name="read", storage_path=root, verbose=0)
    with waypost.CheckpointManager(f"{root}/saving") as manager, contextlib.ExitStack() as stack:
        manager.save(of(step=0))
        manager.wait()
        with hanging(proxy):
            manager.save(of(weights=np.zeros(1 << 20)))
            for wait in (
                lambda: waypost.open_experiment(f"{root}/read").trials,
                lambda: waypost.CheckpointManager(f"{root}/opening").latest(),
                lambda: tune.run(
                    lambda config: None, name="starting", storage_path=root, verbose=0
                ),
            ):
                waiting = stack.enter_context(in_background(wait))
                stack.callback(waiting.result)

            def named():
                notices = [each for each in caplog.messages if "is not answering" in each]
                return {each.split(f"{root}/")[1].split("/")[0].split()[0] for each in notices}

            wait_for(lambda: named() == {"saving", "read", "opening", "starting"})
    assert caplog.text.count("answers again") >= 4


def test_sync_timeout_bounds_the_wait_for_a_bucket(bucket, proxy):
    options = {"name": "run", "storage_path": f"s3://{bucket.name}", "resume": True}
    with hanging(proxy), pytest.raises(StorageError, match="the sync_timeout: It does not answer"):
        tune.run(lambda config: None, sync_config=tune.SyncConfig(sync_timeout=0.3), **options)
    assert tune.run(lambda config: None, **options).trials[0].status == "TERMINATED"


def test_files_can_be_left_out_of_the_upload_at_a_checkpoint(bucket, proxy, tmp_path):
    def train(config):
        wait_for((tmp_path / "begin").exists)
        Path("notes.txt").write_text("notes")
        tune.report({"step": 1}, checkpoint=waypost.Checkpoint.from_dict({"step": 1}))
        wait_for((tmp_path / "end").exists)

    def count(part):
        return sum(part in path for _, path, _ in proxy.passed)

    sync = tune.SyncConfig(sync_artifacts_on_checkpoint=False)
    with in_background(tune.run, train, storage_path=f"s3://{bucket.name}", sync_config=sync):
        wait_for(lambda: count("params.json"))  # The first upload takes every file.
        (tmp_path / "begin").touch()
        wait_for(lambda: count("/checkpoint_000000/"))
        polls = count("inbox")
        wait_for(lambda: count("inbox") >= polls + 3)
        sent = count("notes.txt")
        (tmp_path / "end").touch()
    assert (sent, count("notes.txt")) == (0, 1)


def test_a_forked_child_gets_an_error_and_a_spawned_one_works(bucket, tmp_path):
    (program := tmp_path / "children.py").write_text(f"""
import multiprocessing, waypost
def read():
    try:
        print(waypost.CheckpointManager("s3://{bucket.name}/loop").latest().to_dict())
    except waypost.UsageError as error:
        print(error)
if __name__ == "__main__":
    with waypost.CheckpointManager("s3://{bucket.name}/loop") as manager:
        manager.save(waypost.Checkpoint.from_dict({{"step": 1}}))
    for method in ("fork", "spawn"):
        child = multiprocessing.get_context(method).Process(target=read)
        child.start()
        child.join()
""")
    forked, spawned = output_of(started(program)).splitlines()
    assert 'get_context("spawn")' in forked
    assert spawned == "{'step': 1}"


def test_loading_results_keeps_the_cache_within_its_cap(bucket, tmp_path, monkeypatch, wipe_disk):
    def train(config):
        weights = np.full(100_000, config["x"], np.uint8)
        tune.report({"x": config["x"]}, checkpoint=waypost.Checkpoint.from_dict({"w": weights}))

    run = tune.RunConfig("run", f"s3://{bucket.name}", verbose=0)
    results = tune.Tuner(train, param_space={"x": tune.grid_search(range(6))}, run_config=run).fit()
    wipe_disk()
    monkeypatch.setenv("WAYPOST_CACHE_BYTES", "250000")
    with results[0].checkpoint.as_directory() as in_use:
        for _ in range(2):
            assert [result.checkpoint.to_dict()["w"][0] for result in results] == list(range(6))
        assert os.listdir(in_use)
        assert len(list(tmp_path.glob("cache/**/trials/*/checkpoint_*"))) == 3
