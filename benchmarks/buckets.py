"""Saving into a bucket, beside the bare library and a local save, and over a slow link."""

import collections
import contextlib
import os
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from typing import Any
from unittest import mock

import numpy as np
import psutil

import waypost
from harness import SCRATCH, Row, compare
from waypost import tune
from waypost._buckets.on_obstore import OnObstore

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
        os.environ["WAYPOST_CACHE_DIR"] = os.path.join(data, ".cache")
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
            del os.environ["WAYPOST_CACHE_DIR"]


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


@contextlib.contextmanager
def loopback_at(megabits: int) -> Iterator[None]:
    """The kernel drops packets that would wait for more than 200 ms, as a full router does."""
    if socket.if_nameindex() != [(1, "lo")]:
        raise SystemExit("This slows down loopback, so run it under scripts/isolated.")
    limit = f"tbf rate {megabits}mbit burst 32kb latency 200ms"
    subprocess.run(
        f"ip link set lo mtu 1500; tc qdisc add dev lo root {limit}", shell=True, check=True
    )
    try:
        yield
    finally:
        subprocess.run("ip link set lo mtu 65536; tc qdisc del dev lo root", shell=True, check=True)


def slow_link() -> Iterator[Row]:
    for megabits, mebibytes in ((50, 512), (5, 128)):
        size = mebibytes << 20
        state = {str(i): np.full(size // 8, i, np.uint8) for i in range(8)}
        with minio(), loopback_at(megabits):
            began, before = time.monotonic(), psutil.net_io_counters().bytes_sent
            with waypost.CheckpointManager("s3://bench/slow") as manager:
                manager.save(waypost.Checkpoint.from_dict(state))
            seconds, sent = time.monotonic() - began, psutil.net_io_counters().bytes_sent - before
        least = size * 8 / (megabits * 1e6)
        work = f"{mebibytes} MiB at {megabits} Mbit/s"
        yield work, f"{seconds:.0f} s", f"Its bytes alone {least:.0f} s", f"{seconds / least:.2f}x"
        yield "The same, bytes on the link over bytes saved", f"{sent / size:.2f}", "", ""


def journal_in_bucket() -> Iterator[Row]:
    def train(config: dict[str, int]) -> None:
        for step in range(config["steps"]):
            time.sleep(0.02)
            tune.report({"step": step}, checkpoint=waypost.Checkpoint.from_dict({"step": step}))

    counts: collections.Counter[str] = collections.Counter()
    start = OnObstore.start

    def counted(backend: OnObstore, method: str, key: Any, *rest: Any) -> Any:
        if "/journal" in str(key):
            counts["requests"] += 1
            counts["bytes"] += len(rest[0]) if method == "put" else 0
        return start(backend, method, key, *rest)

    for steps in (500, 2000):
        counts.clear()
        with minio(), mock.patch.object(OnObstore, "start", counted):
            tune.run(train, config={"steps": steps}, storage_path="s3://bench", verbose=0)
        figures = f"{counts['bytes'] / 1e6:.1f} MB in {counts['requests']:,} requests"
        yield f"The journal of {steps:,} reports with checkpoints, in a bucket", figures, "", ""


GROUPS = (upload, slow_link, journal_in_bucket)
