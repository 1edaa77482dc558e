"""One `srun` process, and the agent that it starts."""

import asyncio
import contextlib
import json
import os
import pickle
import re
import signal
import socket
import sys
from collections import deque
from collections.abc import Mapping
from typing import Any, BinaryIO

from waypost._cluster.agent import Setup
from waypost._cluster.slurm_agent import GREETING, LENGTHS
from waypost._cluster.slurm_job import Srun

# However the driver dies, srun gets SIGTERM, and so cancels its job even while that is queued.
_TIED_TO_PARENT = (
    "import ctypes, os, sys; ctypes.CDLL(None).prctl(1, 15); os.execvp(sys.argv[1], sys.argv[1:])"
)
_AGENT = (
    "import json, sys; sys.path[:] = sys.argv[2:]; "
    "from waypost._cluster.slurm_agent import main; main(**json.loads(sys.argv[1]))"
)
_STOP_SECONDS = 10
_LINES_KEPT = 20


class Step:
    def __init__(
        self,
        srun: Srun,
        *,
        is_exclusive_job: bool = False,
        predecessor: dict[str, Any] | None = None,
    ) -> None:
        """`predecessor` is the `agent_process` of the step that this one replaces."""
        self._srun = srun
        self._is_exclusive_job = is_exclusive_job
        self._predecessor = predecessor
        self.agent_process: dict[str, Any] | None = None
        self._messages: deque[str] = deque(maxlen=_LINES_KEPT)
        self._process: asyncio.subprocess.Process | None = None
        self.socket, self._srun_socket = socket.socketpair()
        self.socket.setblocking(False)

    async def launch(self, resources: Mapping[str, float], setup: Setup) -> None:
        python = [sys.executable, *["-O"] * sys.flags.optimize]
        arguments = {
            "resources": resources,
            "is_exclusive_job": self._is_exclusive_job,
            "predecessor": self._predecessor,
        }
        agent = [*python, "-c", _AGENT, json.dumps(arguments), *setup.search_path]
        with self._srun_socket:
            self._process = await asyncio.create_subprocess_exec(
                *[sys.executable, "-ISc", _TIED_TO_PARENT, *self._srun.arguments, *agent],
                stdin=self._srun_socket.fileno(),
                stdout=self._srun_socket.fileno(),
                stderr=asyncio.subprocess.PIPE,
                env=self._srun.environment,
                start_new_session=True,  # Ctrl-C is for the driver, which saves the trials first.
            )
        self._ended = asyncio.create_task(self._follow(self._process))

    async def handshake(self, setup: Setup, payload: BinaryIO) -> dict[str, Any] | None:
        """Wait for the agent and set it up. Return its machine, or None if srun ends first."""
        loop, received = asyncio.get_running_loop(), b""
        with contextlib.suppress(ConnectionError):
            # A site's prolog may print something first.
            while not (found := re.search(b"\n" + GREETING + b"(.*)\n", received)):
                if not (more := await loop.sock_recv(self.socket, 1 << 16)):
                    return None
                received += more
            pickled, size = pickle.dumps(setup), os.fstat(payload.fileno()).st_size
            await loop.sock_sendall(self.socket, LENGTHS.pack(len(pickled), size) + pickled)
            for done in range(0, size, 1 << 20):
                await loop.sock_sendall(self.socket, os.pread(payload.fileno(), 1 << 20, done))
            if await loop.sock_recv(self.socket, 1):
                greeting = json.loads(found[1])
                self.agent_process = greeting["process"]
                return dict(greeting["machine"])
        return None

    async def wait(self) -> bool:
        """Wait for srun to end, and return whether it succeeded."""
        return await asyncio.shield(self._ended) == 0

    async def stop(self) -> None:
        self.socket.close()
        if self._process is None:
            return
        for number in (signal.SIGTERM, signal.SIGKILL):
            # terminate() would collect an ended srun behind asyncio's back, and lose its status.
            if self._process.returncode is None:
                with contextlib.suppress(ProcessLookupError):
                    os.kill(self._process.pid, number)
            if (await asyncio.wait([self._ended], timeout=_STOP_SECONDS))[0]:
                return

    def last_output(self) -> str:
        return "\n".join(self._messages)

    async def _follow(self, process: asyncio.subprocess.Process) -> int:
        while process.stderr and (data := await process.stderr.read(1 << 16)):
            self._messages.extend(data.decode(errors="replace").splitlines())
        return await process.wait()
