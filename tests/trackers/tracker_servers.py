"""A real MLflow server, a proxy that adds faults to it, and readers of what the trackers hold."""

import contextlib
import http.client
import http.server
import json
import os
import socket
import struct
import subprocess
import sys
import threading
import time
from dataclasses import dataclass, field

import psutil

from support.helpers import free_port
from support.plugin import kill_tree


@contextlib.contextmanager
def mlflow_server(directory):
    port = free_port()
    options = f"--host 127.0.0.1 --port {port} --workers 1 --backend-store-uri sqlite:///mlflow.db"
    with open(directory / "log", "w") as log:
        process = subprocess.Popen(
            [sys.executable, "-m", "mlflow", "server", *options.split()],
            cwd=directory,
            env=os.environ | {"MLFLOW_SERVER_ENABLE_JOB_EXECUTION": "false"},
            stdout=log,
            stderr=log,
        )
    try:
        while not _is_listening(port):
            assert process.poll() is None, (directory / "log").read_text()
            time.sleep(0.2)
        yield port
    finally:
        kill_tree(psutil.Process(process.pid))
        process.wait()


def _is_listening(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


class Proxy(http.server.ThreadingHTTPServer):
    """`fault` is given a request's path, and returns None or a fault.

    The faults are "down", "hang", "refuse" and "lose the reply".
    """

    def __init__(self, upstream):
        super().__init__(("127.0.0.1", 0), _Forwarder)
        self.upstream, self.uri = upstream, f"http://127.0.0.1:{self.server_port}"
        self.fault = lambda path: None
        self.requests = []
        self.closing = threading.Event()
        threading.Thread(target=self.serve_forever, args=(0.05,), daemon=True).start()

    def __exit__(self, *error):
        self.closing.set()
        self.shutdown()
        self.server_close()


class _Forwarder(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        self.server.requests.append((self.path, self.headers.get("Authorization")))
        fault = self.server.fault(self.path)
        if fault == "hang":
            self.server.closing.wait()
        if fault == "refuse":
            self.send_error(401)
        if fault in ("down", "hang", "refuse"):
            return
        with contextlib.closing(
            http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        ) as to:
            kind = self.headers.get("Content-Type", "application/octet-stream")
            to.request(self.command, self.path, body, {"Content-Type": kind})
            response = to.getresponse()
            answer = response.read()
        if fault is None:
            with contextlib.suppress(ConnectionError):
                self.send_response(response.status)
                self.send_header("Content-Length", str(len(answer)))
                self.end_headers()
                self.wfile.write(answer)

    do_POST = do_PUT = do_GET

    def log_message(self, *arguments):
        pass


def mlflow_runs(client, name):
    runs = client.search_runs([client.get_experiment_by_name(name).experiment_id])
    return sorted(runs, key=lambda run: run.info.run_name)


def mlflow_curve(client, run, metric="score"):
    return sorted((m.step, m.value) for m in client.get_metric_history(run.info.run_id, metric))


@dataclass
class OfflineRun:
    info: object = None
    config: dict = field(default_factory=dict)
    rows: list = field(default_factory=list)
    artifacts: list = field(default_factory=list)
    exit_code: int | None = None

    def curve(self, metric="score"):
        return [(row["_step"], row[metric]) for row in self.rows]


def offline_runs(directory):
    """Reads the files that `wandb sync` would upload."""
    runs = []
    for path in sorted(directory.glob("**/offline-run-*/*.wandb")):
        runs.append(run := OfflineRun())
        for record in _records(path.read_bytes()):
            kind = record.WhichOneof("record_type")
            if kind == "run":
                run.info = record.run
                run.config |= _values(record.run.config.update)
            elif kind == "config":
                run.config |= _values(record.config.update)
            elif kind == "history":
                run.rows.append({"_step": record.history.step.num} | _values(record.history.item))
            elif kind == "artifact":
                run.artifacts.append(record.artifact)
            elif kind == "exit":
                run.exit_code = record.exit.exit_code
    return sorted(runs, key=lambda run: run.info.display_name)


def _values(items):
    return {item.key or "/".join(item.nested_key): json.loads(item.value_json) for item in items}


def _records(data):
    """The format is LevelDB's log, after a header of 7 bytes."""
    from wandb.proto.wandb_internal_pb2 import Record

    block, at, parts = 32768, 7, b""
    while at + 7 <= len(data):
        if block - at % block < 7:
            at += block - at % block
            continue
        _, length, kind = struct.unpack_from("<IHB", data, at)
        parts += data[at + 7 : at + 7 + length]
        at += 7 + length
        if kind in (1, 4):
            yield Record.FromString(parts)
            parts = b""


def files_with(text, directory):
    files = (path for path in directory.rglob("*") if path.is_file())
    return [path for path in files if text.encode() in path.read_bytes()]
