"""A real S3 server."""

import contextlib
import os
import socket
import subprocess

from support.helpers import free_port, wait_for

KEY, SECRET = "testing-key", "testing-secret-of-some-length"


@contextlib.contextmanager
def minio(data, address="127.0.0.1"):
    """Yields the server's port."""
    port = free_port()
    settings = {"MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET, "MINIO_UPDATE": "off"}
    process = subprocess.Popen(
        ["minio", "server", data, "--address", f"{address}:{port}", "--quiet"],
        env={**os.environ, **settings, "MINIO_BROWSER": "off"},
    )
    try:

        def is_listening():
            assert process.poll() is None
            with socket.socket() as probe:
                return probe.connect_ex((address, port)) == 0

        wait_for(is_listening)
        yield port
    finally:
        process.kill()
        process.wait()
