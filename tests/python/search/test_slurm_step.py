"""How a step and its agent are stopped. Any program can stand in for srun here."""

import asyncio
import json
import os
import signal
import subprocess
import sys
import threading
from types import SimpleNamespace

import pytest

from waypost import _core
from waypost._cluster.slurm_job import Srun
from waypost._cluster.slurm_step import Step


async def launched(script):
    step = Step(Srun(["sh", "-c", script], dict(os.environ)))
    await step.launch({}, SimpleNamespace(search_path=[]))
    return step


def test_stopping_a_step_that_has_just_ended_keeps_its_exit_status(monkeypatch, caplog):
    may_collect, waitpid = threading.Event(), os.waitpid

    def late_waitpid(pid, flags):
        may_collect.wait(30)
        return waitpid(pid, flags)

    async def run():
        step = await launched("echo $$; read line; exit 0")
        step.socket.setblocking(True)
        pid = int(step.socket.recv(100))
        step.socket.sendall(b"\n")
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOWAIT)
        asyncio.get_running_loop().call_soon(may_collect.set)
        await step.stop()
        return await step.wait()

    # Before Python 3.12, asyncio collects the status on a thread, which a busy machine delays.
    monkeypatch.setattr(os, "waitpid", late_waitpid)
    assert asyncio.run(run()) is True
    assert caplog.messages == []


def test_stopping_a_running_step_sends_it_sigterm():
    async def run():
        step = await launched("trap 'echo stopped >&2; exit' TERM; echo; while :; do :; done")
        await asyncio.get_running_loop().sock_recv(step.socket, 1)
        await step.stop()
        return step.last_output()

    assert asyncio.run(run()) == "stopped"


@pytest.mark.parametrize(
    ("difference", "ended_by"),
    [
        ({}, signal.SIGKILL),
        ({"start_ticks": "0"}, signal.SIGTERM),
        ({"boot_id": "another"}, signal.SIGTERM),
        ({"pid_namespace": 1}, signal.SIGTERM),
    ],
)
def test_an_old_agent_is_killed_but_no_other_process_with_its_pid(difference, ended_by):
    code = (
        "import json, time; from waypost import _core; "
        "print(json.dumps(_core.process_identity()), flush=True); time.sleep(60)"
    )
    with subprocess.Popen([sys.executable, "-c", code], stdout=subprocess.PIPE) as process:
        _core.kill_if_alive({**json.loads(process.stdout.readline()), **difference})
        process.terminate()
    assert process.returncode == -ended_by
