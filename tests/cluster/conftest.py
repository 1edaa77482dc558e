import os
import shutil
import socket
import subprocess
import time
import uuid

import boto3
import pytest

import waypost
from faulty_proxy import FaultyProxy

KEY, SECRET = "testing-key", "testing-secret-of-some-length"


@pytest.fixture(scope="session")
def server(tmp_path_factory):
    if [name for _, name in socket.if_nameindex() if name.startswith(("eth", "en", "wl"))]:
        pytest.exit("Cloud clients may call outside addresses. Run: make test-cluster")
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_UPDATE": "off"}
    data = tmp_path_factory.mktemp("minio")
    process = subprocess.Popen(
        ["minio", "server", data, "--address", f"127.0.0.1:{port}", "--quiet"],
        env={**os.environ, **settings, "MINIO_BROWSER": "off"},
    )
    try:
        while True:
            assert process.poll() is None
            with socket.socket() as probe:
                if probe.connect_ex(("127.0.0.1", port)) == 0:
                    break
            time.sleep(0.05)
        yield port
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def s3(server):
    """Another library's view of the server, around the proxy."""
    return boto3.resource(
        "s3",
        endpoint_url=f"http://127.0.0.1:{server}",
        aws_access_key_id=KEY,
        aws_secret_access_key=SECRET,
        region_name="us-east-1",
    )


@pytest.fixture(autouse=True)
def proxy(server, monkeypatch, tmp_path):
    with FaultyProxy(server) as running:
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://127.0.0.1:{running.port}")
        monkeypatch.setenv("AWS_ACCESS_KEY_ID", KEY)
        monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", SECRET)
        monkeypatch.setenv("AWS_REGION", "us-east-1")
        monkeypatch.setenv("WAYPOST_CACHE_DIR", str(tmp_path / "cache"))
        waypost.init(num_cpus=2)
        yield running
        waypost.shutdown()


@pytest.fixture
def bucket(s3):
    return s3.create_bucket(Bucket=uuid.uuid4().hex)


@pytest.fixture
def wipe_disk(tmp_path):
    return lambda: shutil.rmtree(tmp_path / "cache")
