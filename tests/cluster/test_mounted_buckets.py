"""Real mounts of a bucket, by rclone and s3fs-fuse."""

import contextlib
import os
import shutil
import subprocess

import numpy as np
import pytest

import waypost
from support.helpers import wait_for
from waypost import Checkpoint, CheckpointManager, tune


@contextlib.contextmanager
def mounted(point, command):
    if not shutil.which(command[0]) or not os.access("/dev/fuse", os.W_OK):
        pytest.skip(f"It needs /dev/fuse, and: sudo apt-get install fuse3 {command[0]}")
    point.mkdir()
    process = subprocess.Popen(command)
    try:
        wait_for(lambda: process.poll() is not None or os.path.ismount(point))
        if process.poll() is not None:
            pytest.skip(f"{command[0]} may not mount here.")
        yield point
    finally:
        subprocess.run(["fusermount", "-uz", point], check=False)
        process.kill()
        process.wait()


@pytest.fixture(params=["rclone", "s3fs"])
def mount(request, bucket, server, tmp_path, monkeypatch):
    """Returns a context manager that mounts the bucket, and the URI that a refusal gives."""
    point, url = tmp_path / "my mount", f"http://127.0.0.1:{server}"
    if request.param == "rclone":
        monkeypatch.delenv("AWS_CA_BUNDLE", raising=False)
        options = ["--s3-provider=Minio", "--s3-env-auth", f"--s3-endpoint={url}", "--config="]
        command = ["rclone", "mount", f":s3:{bucket.name}", point, *options]
        return mounted(point, command), f"s3://{bucket.name}"
    monkeypatch.setenv("AWSACCESSKEYID", os.environ["AWS_ACCESS_KEY_ID"])
    monkeypatch.setenv("AWSSECRETACCESSKEY", os.environ["AWS_SECRET_ACCESS_KEY"])
    command = ["s3fs", bucket.name, point, "-f", "-o", f"url={url},use_path_request_style"]
    return mounted(point, command), "s3://<bucket>"


def test_a_mount_is_read_but_refused_for_writing(mount, bucket, tmp_path):
    mounting, uri = mount
    has_trained = tmp_path / "trained"

    def train(config):
        has_trained.touch()
        tune.report({"loss": 1}, checkpoint=Checkpoint.from_dict({"weights": np.arange(4)}))

    def search(storage):
        run = tune.RunConfig(name="search", storage_path=storage)
        return tune.Tuner(train, run_config=run).fit()

    search(f"s3://{bucket.name}/runs")
    with CheckpointManager(f"s3://{bucket.name}/run") as manager:
        manager.save(Checkpoint.from_dict({"step": 7}))
    has_trained.unlink()
    keys = {each.key for each in bucket.objects.all()}

    with mounting as point:
        experiment = waypost.open_experiment(point / "runs/search")
        assert experiment.results()[0].checkpoint.to_dict()["weights"][3] == 3
        assert experiment.verify() == []
        reader = CheckpointManager(point / "run")
        assert reader.latest().to_dict() == {"step": 7}

        (tmp_path / "link").symlink_to(point)
        for key, write in [
            ("new/search", lambda: search(point / "new")),
            ("new/search", lambda: search(tmp_path / "link/new")),
            ("runs/search", experiment.gc),
            ("new-run", lambda: CheckpointManager(point / "new-run")),
            ("run", lambda: reader.track(state={})),
            ("run", lambda: reader.save(Checkpoint.from_dict({"step": 8}))),
        ]:
            with pytest.raises(waypost.UsageError, match=f"This directory is {uri}/{key},"):
                write()
        reader.close()
    assert not has_trained.exists()
    assert keys <= {each.key for each in bucket.objects.all()}


def test_another_fuse_filesystem_that_can_commit_is_accepted(tmp_path):
    (disk := tmp_path / "disk").mkdir()
    point = tmp_path / "mount"
    with mounted(point, ["bindfs", "-f", disk, point]), CheckpointManager(point / "run") as manager:
        manager.save(Checkpoint.from_dict({"step": 7}))
    assert os.listdir(disk) == ["run"]
    assert CheckpointManager(disk / "run").latest().to_dict() == {"step": 7}


def test_a_mount_that_the_user_trusts_is_written_to(mount, monkeypatch):
    with mount[0] as point:
        with pytest.raises(waypost.UsageError, match="WAYPOST_TRUST_MOUNT=1"):
            CheckpointManager(point / "run")
        monkeypatch.setenv("WAYPOST_TRUST_MOUNT", "1")
        with CheckpointManager(point / "run") as manager:
            manager.save(Checkpoint.from_dict({"step": 7}))
        assert CheckpointManager(point / "run").latest().to_dict() == {"step": 7}
