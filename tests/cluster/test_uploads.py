"""Uploads that begin before the local write ends, and the notices of long ones."""

import os
import re
import threading

import numpy as np
import pytest

from support.background import in_background
from support.cli_helpers import as_json, complaint
from support.helpers import of, wait_for
from waypost import Checkpoint, CheckpointManager, StorageError, UsageError, _core, tune

PROGRESS = r"Uploading s3://\S+: [\d.]+ \w+ of ([\d.]+ MiB), at [\d.]+ \w+/s\."


def state(step=0):
    return {"frozen": np.arange(2_300_000.0), "weights": np.full(200_000, step + 0.5), "step": step}


def names_in(bucket, checkpoint):
    keys = (each.key.partition(f"{checkpoint}/")[2] for each in bucket.objects.all())
    return sorted(filter(None, keys))


def is_tensor_upload(request):
    return request.command == "PUT" and ".safetensors" in request.path


def test_each_file_is_sent_once_and_the_manifest_last(bucket, proxy, wipe_disk):
    uri = f"s3://{bucket.name}/run"
    with CheckpointManager(uri) as manager:
        for step in range(2):
            checkpoint = of(**state(step))
            checkpoint.set_metadata({"step": step})
            manager.save(checkpoint)
    puts = [each[1:] for each in proxy.passed if each[0] == "PUT" and "checkpoint_" in each[1]]
    assert 21_600_000 < sum(size for _, size in puts) < 21_650_000
    for name in ("checkpoint_000000", "checkpoint_000001"):
        assert [path for path, _ in puts if name in path][-1].endswith("manifest.json")
    wipe_disk()
    assert "waypost checkpoints" in complaint("inspect", uri)
    assert len(as_json("inspect", f"{uri}/checkpoint_000000")["entries"]) == 3
    latest = CheckpointManager(uri).latest()
    np.testing.assert_equal(dict(latest.to_dict()), state(1))
    assert latest.get_metadata() == {"step": 1}


def test_a_failure_on_either_side_leaves_nothing_in_the_bucket(bucket, proxy):
    with CheckpointManager(f"s3://{bucket.name}/run") as manager:
        proxy.fault = lambda request: "403" if "state-00001" in request.path else None
        manager.save(of(**state()))
        with pytest.raises(StorageError, match="state-00001"):
            manager.wait()
        proxy.reset()
        # The local commit refuses a sharded tensor that lacks its slices.
        lacking = _core.Tagged("$sharded", [{"dtype": "F32", "shape": [2]}, []])
        manager.save(of(**state(), lacking=lacking))
        with pytest.raises(UsageError, match="sharded"):
            manager.wait()
        assert not [each.key for each in bucket.objects.all() if "checkpoint_" in each.key]
        kept = manager.save(of(**state()))
    assert len(names_in(bucket, os.path.basename(kept.path))) == 3


@pytest.mark.slow(seconds=4)
@pytest.mark.parametrize("waiter", ["manager", "search", "to_uri"])
def test_a_long_wait_shows_the_progress_of_its_upload(waiter, bucket, proxy, caplog, output_so_far):
    uri = f"s3://{bucket.name}/run"

    def save():
        with CheckpointManager(uri) as manager:
            manager.save(of(**state()))

    def search():
        tune.run(
            lambda _: tune.report({}, checkpoint=Checkpoint.from_dict(state())), storage_path=uri
        )

    released = threading.Event()

    def progress():
        return re.search(PROGRESS, " ".join(f"{output_so_far()} {caplog.text}".split()))

    proxy.fault = lambda request: is_tensor_upload(request) and released.wait() and None
    calls = {"manager": save, "search": search, "to_uri": lambda: of(**state()).to_uri(uri)}
    with in_background(calls[waiter]) as running:
        try:
            wait_for(progress)
            assert not [each for each in bucket.objects.all() if "manifest" in each.key]
        finally:
            released.set()
    running.result()
    assert progress()[1] == "19.1 MiB"
