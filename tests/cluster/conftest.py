import os
import shutil
import socket
import sys
import uuid
from pathlib import Path

import boto3
import pytest

import waypost
from faulty_proxy import FaultyProxy
from servers import KEY, SECRET, minio


@pytest.fixture(scope="session", autouse=True)
def only_loopback():
    if [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))]:
        pytest.exit("Ray and cloud clients may call outside addresses. Run: make test-cluster")


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    """Each xdist worker has a server of its own, behind a proxy whose faults are its own too."""
    with minio(tmp_path_factory.mktemp("minio")) as port:
        yield port


@pytest.fixture
def s3(server):
    """Another library's view of the server, which bypasses the proxy."""
    return boto3.resource(
        "s3",
        endpoint_url=f"http://127.0.0.1:{server}",
        aws_access_key_id=KEY,
        aws_secret_access_key=SECRET,
        region_name="us-east-1",
    )


@pytest.fixture(scope="session")
def endpoint(server):
    """One for all tests, since a cluster's nodes keep the environment that they started with."""
    with FaultyProxy(server) as running, pytest.MonkeyPatch.context() as patch:
        patch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{running.port}")
        patch.setenv("AWS_ACCESS_KEY_ID", KEY)
        patch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        patch.setenv("AWS_REGION", "us-east-1")
        for directory in (Path(__file__).parent, Path(__file__).parents[1] / "python"):
            patch.setenv("PYTHONPATH", str(directory), prepend=os.pathsep)
        yield running


@pytest.fixture(autouse=True)
def proxy(endpoint, monkeypatch, tmp_path):
    endpoint.reset()
    monkeypatch.setenv("WAYPOST_CACHE_DIR", str(tmp_path / "cache"))
    waypost.init(num_cpus=2)
    yield endpoint
    endpoint.reset()
    waypost.shutdown()


@pytest.fixture
def bucket(s3):
    return s3.create_bucket(Bucket=uuid.uuid4().hex)


@pytest.fixture
def wipe_disk(tmp_path):
    return lambda: shutil.rmtree(tmp_path / "cache")


@pytest.fixture
def output_so_far(capsys):
    """Returns all output so far. readouterr would lose what a thread writes during the call."""
    return lambda: sys.stdout.getvalue() + sys.stderr.getvalue()
