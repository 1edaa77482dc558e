"""The program that srun starts on a node. Its standard input and output lead to the driver."""

import json
import os
import pickle
import signal
import socket
import struct
import sys
import threading
from typing import Any, BinaryIO

from waypost import _core
from waypost._cluster import agent, slurm_job

GREETING = b"waypost-agent "
# The sizes of the pickled Setup and of the payload, which follow this header.
LENGTHS = struct.Struct("<QQ")

_CHUNK_BYTES = 1 << 20


def main(
    resources: dict[str, float], is_exclusive_job: bool, predecessor: dict[str, Any] | None
) -> None:
    if is_exclusive_job and os.environ["SLURM_STEP_ID"] == "0":
        # srun --exclusive takes a whole node, and gives its own step one core and no GPU.
        (share,) = slurm_job.shares()
        srun = share.srun(job_has_gpus=share.gpus > 0)
        os.execvpe("srun", [*srun.arguments, *sys.orig_argv], srun.environment)
    stream = os.dup(0), os.dup(1)
    os.dup2(2, 1)  # What a library prints must not reach the engine.
    if predecessor:
        # Slurm cannot cancel a step on a node that is cut off, and its trials still hold the GPUs.
        _core.kill_if_alive(predecessor)
    machine = _core.describe_machine(resources)
    machine["host"] = os.environ.get("SLURMD_NODENAME") or machine["host"]
    machine["address"] = _address_facing_the_driver() or machine["address"]
    greeting = json.dumps({"machine": machine, "process": _core.process_identity()})
    os.write(stream[1], b"\n" + GREETING + greeting.encode() + b"\n")

    with (
        open(stream[0], "rb", buffering=0, closefd=False) as source,
        open(_core.new_payload_descriptor(), "wb") as trainable,
    ):
        setup_bytes, payload_bytes = LENGTHS.unpack(_read(source, LENGTHS.size))
        setup = pickle.loads(_read(source, setup_bytes))
        for done in range(0, payload_bytes, _CHUNK_BYTES):
            trainable.write(_read(source, min(_CHUNK_BYTES, payload_bytes - done)))
        trainable.flush()
        with agent.opened(setup, trainable.fileno(), stream, machine["address"]) as server:
            for number in (signal.SIGUSR1, signal.SIGTERM, signal.SIGHUP):
                if number != signal.SIGHUP or signal.getsignal(number) != signal.SIG_IGN:
                    signal.signal(number, lambda *_: server.leave())
            os.write(stream[1], b"\n")  # This tells the driver that the agent is ready.
            # The server runs on another thread, so that this one can handle signals.
            (serving := threading.Thread(target=server.run)).start()
            serving.join()


def _read(source: BinaryIO, count: int) -> bytes:
    data = bytearray()
    while len(data) < count:
        data += source.read(count - len(data)) or sys.exit("The driver has gone.")
    return bytes(data)


def _address_facing_the_driver() -> str | None:
    try:
        with socket.socket(socket.AF_INET, socket.SOCK_DGRAM) as probe:
            probe.connect((os.environ["SLURM_LAUNCH_NODE_IPADDR"], 9))  # No packet is sent.
            address: str = probe.getsockname()[0]
    except (KeyError, OSError):
        return None
    return None if address.startswith("127.") else address
