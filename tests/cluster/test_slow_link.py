"""A transfer that progresses is never cut, and one that stalls is.

The time after which a transfer counts as stalled is scaled down, and the sizes with it.
"""

import os
import threading

import numpy as np
import pytest

import waypost
from slow_link import SlowLink
from support.background import in_background
from support.helpers import of, wait_for
from test_hung_bucket import started
from waypost import CheckpointManager, tune
from waypost._buckets import clients, on_obstore

pytestmark = pytest.mark.slow

STALL_SECONDS = 1.5


@pytest.fixture
def link(server, proxy, monkeypatch):
    monkeypatch.setattr(clients, "STALL_SECONDS", STALL_SECONDS)
    with SlowLink(server, megabits=5) as link:
        monkeypatch.setenv("AWS_ENDPOINT_URL", link.url)
        yield link


def noise(size):
    return np.frombuffer(os.urandom(size), np.uint8)


def once(fault, way, after):
    """The fault meets the first connection that has passed so many bytes."""
    first = threading.Lock()
    return lambda *at: at[0] == way and at[1] >= after and first.acquire(blocking=False) and fault


def test_saves_that_share_a_slow_link_are_each_sent_once(bucket, link, capsys):
    def train(config):
        tune.report({}, checkpoint=of(weights=noise(config["size"])))

    sizes = [900_000, 2_000_000]  # The engine expects the first to be quick.
    analysis = tune.run(
        train,
        config={"size": tune.grid_search(sizes)},
        storage_path=f"s3://{bucket.name}",
        sync_config=tune.SyncConfig(sync_timeout=2),
    )
    assert [len(each.checkpoint.to_dict()["weights"]) for each in analysis.trials] == sizes
    assert sum(sizes) < link.passed["up"] < sum(sizes) + 300_000
    assert "not answering" not in capsys.readouterr().err


def test_parts_that_take_longer_than_a_stall_are_sent_once(bucket, link, monkeypatch):
    monkeypatch.setattr(on_obstore, "_PART_BYTES", 5 << 20)
    link.bytes_per_second *= 8
    with CheckpointManager(f"s3://{bucket.name}/run") as manager:
        manager.save(of(weights=noise(16 << 20)))
    assert 16 << 20 < link.passed["up"] < (16 << 20) + 100_000


def test_the_progress_of_a_slow_request_shows_before_it_ends(bucket, link):
    backend = on_obstore.OnObstore(f"s3://{bucket.name}")
    with in_background(backend.put, "file", bytes(1_500_000)):
        wait_for(lambda: backend.bytes_sent("file") > 300_000)
        assert backend.bytes_sent("file") < link.passed["up"] + 100_000


def test_a_slow_download_is_fetched_once(bucket, link, tmp_path):
    bucket.put_object(Key="file", Body=(data := os.urandom(2_000_000)))
    assert on_obstore.OnObstore(f"s3://{bucket.name}").download("file", str(tmp_path / "file"))
    assert (tmp_path / "file").read_bytes() == data
    assert link.passed["down"] < len(data) + 10_000


@pytest.mark.parametrize("fault", ["stall", "reset"])
def test_a_download_that_breaks_late_goes_on_from_there(fault, bucket, link, tmp_path):
    bucket.put_object(Key="file", Body=(data := os.urandom(1_400_000)))
    link.fault = once(fault, "down", after=1_200_000)
    assert on_obstore.OnObstore(f"s3://{bucket.name}").download("file", str(tmp_path / "file"))
    assert (tmp_path / "file").read_bytes() == data
    assert link.passed["down"] < len(data) + 300_000


def test_an_upload_that_stalls_is_sent_again(bucket, link, wipe_disk):
    link.fault = once("stall", "up", after=50_000)
    with CheckpointManager(f"s3://{bucket.name}/run") as manager:
        manager.save(of(weights=(weights := noise(200_000))))
    wipe_disk()
    latest = CheckpointManager(f"s3://{bucket.name}/run").latest()
    np.testing.assert_equal(latest.to_dict()["weights"], weights)


def test_an_upload_that_stalls_is_cut_although_others_keep_the_link_busy(bucket, link):
    backend = on_obstore.OnObstore(f"s3://{bucket.name}")
    link.fault = once("stall", "up", after=50_000)
    with in_background(backend.put, "stalls", bytes(100_000)) as stalling:
        wait_for(lambda: link.passed["up"] >= 50_000)
        for _ in range(20):
            if not stalling.done():
                backend.put("moves", bytes(600_000))
        was_cut_meanwhile = stalling.done()
        with pytest.raises(on_obstore.StalledError) as caught:
            stalling.result()
    assert was_cut_meanwhile
    assert backend.explain(caught.value)[1]


def test_a_reset_late_in_a_long_upload_is_retried(bucket, link):
    link.fault = once("reset", "up", after=1_500_000)
    analysis = tune.run(
        lambda _: tune.report({}, checkpoint=of(weights=noise(1_600_000))),
        storage_path=f"s3://{bucket.name}",
        sync_config=tune.SyncConfig(sync_timeout=2),
    )
    assert len(analysis.trials[0].checkpoint.to_dict()["weights"]) == 1_600_000
    assert link.passed["up"] > 3_100_000


def test_a_slow_upload_outlasts_the_exit_deadline(bucket, link, tmp_path):
    (program := tmp_path / "search.py").write_text(f"""
import os, time
from waypost import tune
def train(config):
    tune.report({{}}, checkpoint=tune.Checkpoint.from_dict({{"data": os.urandom(700_000)}}))
    time.sleep(600)
tune.Tuner(train, run_config=tune.RunConfig("run", "s3://{bucket.name}")).fit()
""")
    link.bytes_per_second /= 4
    process = started(program, WAYPOST_EXIT_DEADLINE_S="0.1")
    wait_for(lambda: link.passed["up"] > 60_000)
    process.terminate()
    output = process.communicate(timeout=60)[0]
    link.bytes_per_second *= 100
    (result,) = waypost.open_experiment(f"s3://{bucket.name}/run").results()
    assert result.checkpoint, output
    assert len(result.checkpoint.to_dict()["data"]) == 700_000
