import contextlib
import importlib.metadata
import socket
import time
from pathlib import Path

import psutil
import pytest
import xxhash

from waypost import Checkpoint

RESERVE = ".waypost-reserve"


def wait_for(condition, seconds=60):
    """Returns the condition's first true value."""
    deadline = time.monotonic() + seconds
    while True:
        began = time.monotonic()
        if outcome := condition():
            return outcome
        assert time.monotonic() < deadline, "Gave up waiting."
        # A costly condition is checked less often, to leave the processor to what it waits for.
        time.sleep(min(max(0.005, 5 * (time.monotonic() - began)), 0.1))


def free_port():
    """A port that refuses connections, and that only a server which asks for it by number gets.

    It stays bound until this process ends, or the kernel might hand it to another socket first.
    """
    holder = socket.socket()
    holder.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
    holder.bind(("127.0.0.1", 0))
    port = holder.getsockname()[1]
    holder.detach()
    return port


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def send(processes, number):
    """A process may end on an earlier one's signal, before its own turn."""
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            process.send_signal(number)


def output_of(process, returncode=0):
    output, _ = process.communicate(timeout=100)
    assert process.returncode == returncode, output
    return output


def history(result, key):
    return result.metrics_dataframe[key].tolist()


def flip_last_byte(path):
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)


def of(**data):
    return Checkpoint.from_dict(data)


def stored(directory):
    return sorted(path.name for path in Path(directory).glob("checkpoint_*"))


def leftovers(experiment):
    """The working files that a run has not cleaned up. The reserve is meant to stay."""
    return [path for path in experiment.glob(".waypost-*/*") if path.parent.name != RESERVE]


def bytes_on_disk(directory):
    paths = [path for path in Path(directory).rglob("*") if path.parent.name != RESERVE]
    files = [path.stat() for path in paths if path.is_file()]
    return sum({file.st_ino: file.st_size for file in files}.values())


def journal_lines(experiment):
    """Whole lines only, since a segment may end in part of one during a write or after a kill."""
    segments = sorted(experiment.glob("journal/*.jsonl"))
    return [line for path in segments for line in path.read_bytes().split(b"\n")[:-1]]


def reseal(path, old, new):
    """Edits a manifest or a journal, and gives each line the checksum that goes with it."""
    bodies = [line.rpartition(b',"xxh3":')[0] for line in path.read_bytes().splitlines()]
    assert any(old in body for body in bodies)
    edited = [body.replace(old, new) for body in bodies]
    seals = [xxhash.xxh3_128_hexdigest(body).encode() for body in edited]
    path.write_bytes(
        b"".join(b'%s,"xxh3":"%s"}\n' % pair for pair in zip(edited, seals, strict=True))
    )


def needs_torch(*release):
    """Skips a test under `make test-old-torch` if torch itself lacks what it uses."""
    installed = tuple(map(int, importlib.metadata.version("torch").split(".")[:2]))
    return pytest.mark.skipif(installed < release, reason=f"It needs torch {release}.")
