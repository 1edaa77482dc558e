"""How an `srun` process is stopped. Any program can stand in for srun here."""

import asyncio
import os
import threading
from types import SimpleNamespace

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
