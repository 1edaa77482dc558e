"""One contract, for every kind of storage."""

import os
import uuid
from pathlib import Path

import fsspec
import gcp_storage_emulator.server
import gcsfs
import numpy as np
import pyarrow.fs
import pytest
import s3fs
from fsspec.implementations.dirfs import DirFileSystem

import waypost
from support.helpers import free_port
from waypost import _buckets, tune


@pytest.fixture(scope="module")
def google_emulator():
    port = free_port()
    server = gcp_storage_emulator.server.create_server("127.0.0.1", port, in_memory=True)
    server.start()
    yield f"http://127.0.0.1:{port}"
    server.stop()


@pytest.fixture(
    params=[
        "obstore s3",
        "pyarrow s3",
        "pyarrow subtree",
        "s3fs",
        "gcsfs",
        "fsspec memory",
        "fsspec dir",
    ]
)
def storage(request, bucket, tmp_path):
    """A path and a filesystem."""
    (remote := tmp_path / "remote").mkdir()
    if request.param == "s3fs":
        url = bucket.meta.client.meta.endpoint_url
        return f"{bucket.name}/runs", s3fs.S3FileSystem(endpoint_url=url)
    if request.param == "gcsfs":
        url = request.getfixturevalue("google_emulator")
        # Its subclass would ask Google's own servers for the kind of the bucket.
        filesystem = gcsfs.core.GCSFileSystem(project="tests", token="anon", endpoint_url=url)
        filesystem.mkdir(bucket.name)
        return f"{bucket.name}/runs", filesystem
    if request.param == "pyarrow s3":
        return f"{bucket.name}/runs", pyarrow.fs.S3FileSystem(
            access_key=os.environ["AWS_ACCESS_KEY_ID"],
            secret_key=os.environ["AWS_SECRET_ACCESS_KEY"],
            endpoint_override=bucket.meta.client.meta.endpoint_url,
            region="us-east-1",
        )
    return {
        "obstore s3": (f"s3://{bucket.name}/runs", None),
        "pyarrow subtree": (
            "runs",
            pyarrow.fs.SubTreeFileSystem(str(remote), pyarrow.fs.LocalFileSystem()),
        ),
        "fsspec memory": (f"/{uuid.uuid4().hex}/runs", fsspec.filesystem("memory")),
        "fsspec dir": ("runs", DirFileSystem(str(remote), fsspec.filesystem("file"))),
    }[request.param]


def test_the_operations_of_an_object_store(storage, tmp_path):
    path = _buckets.stored_path(*storage)
    backend, cache, _ = _buckets.backend_behind(path)
    top = os.path.relpath(path, cache)

    def listed(directory):
        return sorted((key, size) for key, size, _ in backend.list(directory))

    first, second, odd = f"{top}/a/1", f"{top}/a/b/2", f"{top}/a b+é=#%41"
    assert (backend.get(first), list(backend.list(top)), backend.copy(first, second)) == (
        None,
        [],
        False,
    )
    assert not backend.download(first, str(tmp_path / "absent"))
    assert [backend.put_if_absent(first, data) for data in (b"one", b"two")] == [True, False]
    assert backend.copy(first, second)
    backend.put(first, b"")
    (tmp_path / "large").write_bytes(large := os.urandom(17 << 20))
    backend.upload(odd, str(tmp_path / "large"))
    assert listed(top) == [(odd, len(large)), (first, 0), (second, 3)]
    assert listed(f"{top}/a") == [(first, 0), (second, 3)]
    assert backend.download(odd, str(tmp_path / "back"))
    assert ((tmp_path / "back").read_bytes(), backend.get(second)) == (large, b"one")
    backend.remove([f"{top}/never", first, odd])
    assert listed(top) == [(second, 3)]


def test_a_search_goes_on_from_the_storage_alone(storage, wipe_disk):
    def train(config):
        tune.track(weights=(weights := np.zeros(3)))
        for step in tune.steps(3):
            weights += config["rate"]
            print("step", step)
            tune.report({"sum": weights.sum()})

    path, filesystem = storage
    first = tune.Tuner(
        train,
        param_space={"rate": tune.grid_search([1, 2])},
        tune_config=tune.TuneConfig("max", "sum"),
        run_config=tune.RunConfig("run", path, filesystem),
    ).fit()
    assert first.experiment_path == f"{path}/run"
    wipe_disk()
    waypost.open_experiment(first.experiment_path, storage_filesystem=filesystem).extend(
        iterations=5
    )
    wipe_disk()
    assert tune.Tuner.can_restore(first.experiment_path, filesystem)
    best = (
        tune.Tuner.restore(first.experiment_path, train, storage_filesystem=filesystem)
        .fit()
        .get_best_result()
    )
    assert best.metrics_dataframe["sum"].tolist() == [6, 12, 18, 24, 30]
    assert Path(best.path, "stdout").read_text().split()[1::2] == list("01234")
    wipe_disk()
    analysis = tune.ExperimentAnalysis(first.experiment_path, storage_filesystem=filesystem)
    assert analysis.best_checkpoint.to_dict()["weights"].tolist() == [10] * 3


def test_a_manager_keeps_its_best_and_goes_on_from_the_storage_alone(storage, wipe_disk):
    path, filesystem = storage
    config = waypost.CheckpointConfig(num_to_keep=1, checkpoint_score_attribute="score")
    for scores in ([1, 9, 2], [3, 4]):
        with waypost.CheckpointManager(path, config, storage_filesystem=filesystem) as manager:
            for score in scores:
                manager.save(waypost.Checkpoint.from_dict({"score": score, "weights": np.ones(9)}))
                manager.wait()
        wipe_disk()
    reader = waypost.CheckpointManager(path, storage_filesystem=filesystem)
    assert [each.to_dict()["score"] for each in (reader.best(), reader.latest())] == [9, 4]
    backend, cache, _ = _buckets.backend_behind(cached := _buckets.stored_path(*storage))
    keys = [key for key, *_ in backend.list(os.path.relpath(cached, cache))]
    assert {key.split("/")[-2] for key in keys} == {
        "journal",
        "checkpoint_000001",
        "checkpoint_000004",
    }
