"""Saving into a bucket, beside the bare library and a local save."""

import contextlib
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator

from harness import SCRATCH, Row, compare

PORT = 9000  # In a network namespace of our own.


@contextlib.contextmanager
def minio() -> Iterator[None]:
    key, secret = "benchmark", "benchmark-secret"
    os.environ.update(
        AWS_ENDPOINT_URL=f"http://127.0.0.1:{PORT}",
        AWS_ACCESS_KEY_ID=key,
        AWS_SECRET_ACCESS_KEY=secret,
    )
    settings = {"MINIO_ROOT_USER": key, "MINIO_ROOT_PASSWORD": secret, "MINIO_UPDATE": "off"}
    with tempfile.TemporaryDirectory(dir=SCRATCH) as data:
        os.mkdir(os.path.join(data, "bench"))
        command = ["minio", "server", data, "--address", f"127.0.0.1:{PORT}", "--quiet"]
        server = subprocess.Popen(command, env={**os.environ, **settings, "MINIO_BROWSER": "off"})
        try:
            while server.poll() is None:
                with socket.socket() as probe:
                    if probe.connect_ex(("127.0.0.1", PORT)) == 0:
                        break
                time.sleep(0.05)
            yield
        finally:
            server.kill()
            server.wait()


def upload() -> Iterator[Row]:
    with minio():
        systems = ["waypost in a bucket", "waypost", "obstore"]
        ours, local, bare = compare("checkpoint_workloads.py", systems, "saving", saves=4).values()
    for work, figure, peer, theirs in (
        ("500 MB into a bucket, blocked", "blocked", "A local save", local["blocked"]),
        ("The same, durable", "durable", "obstore, from memory", bare["durable"]),
    ):
        own = ours[figure]
        yield work, f"{own * 1e3:,.0f} ms", f"{peer} {theirs * 1e3:,.0f} ms", f"{own / theirs:.2f}x"
    yield (
        "The same, as a share of obstore's rate",
        f"{bare['durable'] / ours['durable']:.2f}",
        "",
        "",
    )


GROUPS = (upload,)
