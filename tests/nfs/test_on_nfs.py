"""Two mounts of one real NFS export, each with its own caches. scripts/test-nfs sets them up."""

import os
import subprocess
import sys
import threading
import time
import uuid
from pathlib import Path

import numpy as np
import pytest

import waypost
from waypost import Checkpoint, CheckpointConfig, CheckpointManager
from waypost._single_run.labels import label_of

# The client trusts what it knows of a directory for at least 30 s.
WELL_BEFORE_EXPIRY_S = 15


@pytest.fixture(params=["3", "4.2"])
def hosts(request):
    """One directory, as each of two hosts has it."""
    name = uuid.uuid4().hex
    a, b = (Path("/run/nfs", request.param, host, name) for host in "ab")
    a.mkdir()
    os.listdir(b.parent)
    return a, b


def state(value):
    return Checkpoint.from_dict({"weights": np.full(100_000, value)})


def test_the_client_does_remember_that_a_name_is_absent(hosts):
    a, b = hosts
    assert not (b / "file").exists()
    time.sleep(0.1)
    (a / "file").touch()
    assert not (b / "file").exists()


def test_a_checkpoint_is_there_for_a_host_that_looked_too_early(hosts):
    a, b = hosts
    with CheckpointManager(a) as manager:
        manager.save(state(0)).path  # noqa: B018
        assert not (b / "checkpoint_000001").exists()
        time.sleep(0.1)
        manager.save(state(1)).path  # noqa: B018
        assert Checkpoint(b / "checkpoint_000001").to_dict()["weights"][0] == 1


def test_sharded_commits_wait_for_no_cache(hosts):
    managers = [CheckpointManager(each) for each in hosts]
    waits = []
    for step in range(8):
        rendezvous = managers[0]._engine.open_rendezvous()
        began, handles = time.monotonic(), []
        for rank, manager in enumerate(managers):
            with state(step)._source() as source:
                label = label_of({}, **manager._fields_for_save(step, in_memory=False))
                handles.append(manager._engine.save_together(source, label, rendezvous, rank, 2))
        paths = [each.path(WELL_BEFORE_EXPIRY_S) for each in handles]
        assert all(paths)
        waits.append(time.monotonic() - began)
        assert Checkpoint(paths[1]).to_dict()["weights"][0] == step
    print(f"median {np.median(waits):.2f} s, longest {max(waits):.2f} s")
    for manager in managers:
        manager.close()


SEARCH = """
import sys, time
from waypost import tune

def train(config):
    state = {"steps": 0}
    tune.track(state=state)
    for _ in tune.steps(100_000):
        time.sleep(0.5)
        tune.report({"loss": 1})

tune.Tuner(train, run_config=tune.RunConfig(name="search", storage_path=sys.argv[1])).fit()
"""


def test_commands_from_another_host_wait_for_no_cache(hosts, tmp_path):
    a, b = hosts
    (tmp_path / "search.py").write_text(SEARCH)
    search = subprocess.Popen(
        [sys.executable, tmp_path / "search.py", a], stdout=subprocess.DEVNULL
    )
    try:
        while not list(a.glob("search/trials/*/checkpoint_*")):
            assert search.poll() is None
            time.sleep(1)
        experiment = waypost.open_experiment(b / "search")
        for command in (experiment.pause, experiment.resume, experiment.stop):
            began = time.monotonic()
            assert len(command()) == 1
            print(f"{command.__name__} {time.monotonic() - began:.2f} s")
            assert time.monotonic() - began < WELL_BEFORE_EXPIRY_S
        assert search.wait(300) == 0
        assert experiment.verify() == []
    finally:
        search.kill()


def test_a_reader_follows_a_writer_that_deletes_and_comes_and_goes(hosts):
    a, b = hosts
    failures = []

    def write():
        try:
            for step in range(20):
                with CheckpointManager(a, CheckpointConfig(keep_last=1)) as manager:
                    manager.save(state(step), step=step)
        except Exception as error:
            failures.append(error)

    writer = threading.Thread(target=write)
    writer.start()
    seen = set()
    while writer.is_alive():
        with CheckpointManager(b) as reader:
            if newest := reader.latest():
                seen.add(newest.step)
    assert not failures
    assert len(seen) > 1
    assert CheckpointManager(b).latest().step == 19


def test_a_file_that_is_being_replaced_is_never_absent_or_stale(hosts):
    a, b = hosts
    with CheckpointManager(a) as manager:
        written = Checkpoint(manager.save(state(0)).path)
        written.set_metadata({"version": 0})
    script = "import sys, waypost\nsaved = waypost.Checkpoint(sys.argv[1])\n"
    script += "for version in range(1, 100): saved.set_metadata({'version': version})"
    writer = subprocess.Popen([sys.executable, "-c", script, written.path])
    read = Checkpoint(b / "checkpoint_000000")
    try:
        while writer.poll() is None:
            assert "version" in read.get_metadata()
    finally:
        writer.kill()
    assert read.get_metadata() == {"version": 99}


def test_a_checkpoint_is_deleted_though_its_file_is_open(hosts):
    a, b = hosts
    keep = CheckpointConfig(keep_last=1)
    with CheckpointManager(a, keep) as manager:
        first = Path(manager.save(state(0)).path)
        with next(first.glob("*.safetensors")).open("rb"):
            manager.save(state(1))
            manager.wait()
            manager.close()
            assert list(a.glob(".waypost-staging/*/.nfs*"))
            script = "import sys, waypost as w\nwith w.CheckpointManager(sys.argv[1]) as m: "
            script += "m.save(w.Checkpoint.from_dict({'step': 2}))"
            subprocess.run([sys.executable, "-c", script, a], check=True)
    assert [each.name for each in b.glob("checkpoint_*")] == ["checkpoint_000002"]
