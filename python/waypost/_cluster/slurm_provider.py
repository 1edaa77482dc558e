"""The providers for Slurm, which use the nodes of the present job or request jobs."""

import asyncio
import itertools
import math
import os
import re
import shutil
import subprocess
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from waypost._cluster.provider import Provider
from waypost._cluster.slurm_step import Step
from waypost._util.errors import UsageError, WaypostError
from waypost._util.scalars import plain_numbers
from waypost._worker.signals import exit_deadline_s

if TYPE_CHECKING:
    from waypost._cluster.executors import SlurmExecutor

# The time allowed for the last writes, after the trials' own deadline.
_WRITING_SECONDS = 10
_IDLE_SECONDS = 300
_MAX_FAILED_STARTS = 3
_TIME_POLL_SECONDS = 300


def slurm_provider(executor: "SlurmExecutor") -> Provider:
    if not shutil.which("srun"):
        raise UsageError(
            "executor='slurm' needs srun on the PATH. Run this on a login node or in a job."
        )
    return _InsideJob(executor) if os.environ.get("SLURM_JOB_ID") else _FromLoginNode(executor)


def _output_of(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, stdin=subprocess.DEVNULL)
    if done.returncode != 0:
        raise WaypostError(f"`{' '.join(command)}` failed: {done.stderr.strip()}")
    return done.stdout.strip()


class _OnSlurm(Provider):
    def __init__(self, executor: "SlurmExecutor") -> None:
        super().__init__(shared_storage=executor.shared_storage)
        self._executor = executor
        self._steps: set[Step] = set()
        self._names = map(str, itertools.count())

    @property
    def _warning_seconds(self) -> int:
        return math.ceil(exit_deadline_s() + _WRITING_SECONDS)

    async def _start_agent(self, step: Step, options: list[str]) -> str | None:
        """Start an agent. Return its node's name for the engine, or None if it did not start."""
        self._steps.add(step)
        await step.launch(options, plain_numbers(self._executor.resources), self._setup)
        machine = await step.handshake(self._setup, self._payload)
        if machine is None:
            await self._wait_for_exit(step)
            return None
        name = next(self._names)
        self._send("agent", node=name, descriptor=step.socket.detach(), **machine)
        return name

    async def _wait_for_exit(self, step: Step) -> bool:
        succeeded = await step.wait()
        step.socket.close()
        self._steps.discard(step)
        return succeeded

    async def _release(self) -> None:
        await asyncio.gather(*(step.stop() for step in self._steps))


class _InsideJob(_OnSlurm):
    def __init__(self, executor: "SlurmExecutor") -> None:
        self._job = os.environ["SLURM_JOB_ID"]
        hosts = _output_of("scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"])
        # The variable has a form such as "8(x2),4".
        counts = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_JOB_CPUS_PER_NODE"])
        cpus = [count for count, times in counts for _ in range(int(times or 1))]
        self._cpus = dict(zip(hosts.split(), cpus, strict=True))
        self._starting_agents = len(self._cpus)
        super().__init__(executor)

    async def _open(self) -> None:
        self._send("status", text=f"the agents of job {self._job} are starting")
        for host in self._cpus:
            self._spawn(self._serve_on(host))
        # The search stops early, since at the limit itself srun is ended and kills its step at
        # once.
        while True:
            left = await asyncio.to_thread(self._seconds_left) - self._warning_seconds
            if left <= 0:
                self._send("notice", text=f"Job {self._job} is about to reach its time limit.")
                self.is_out_of_time = True
                return
            await asyncio.sleep(min(left, _TIME_POLL_SECONDS))

    def _seconds_left(self) -> float:
        try:
            text = _output_of("squeue", "--noheader", f"--jobs={self._job}", "--format=%L")
        except WaypostError:
            return self._warning_seconds + 5  # Slurm is busy, so ask again soon.
        found = re.match(r"(?:(\d+)-)?(?:(\d+):)?(\d+):(\d+)", text)
        if not found:
            return 0 if text == "INVALID" else math.inf
        days, hours, minutes, seconds = (int(part or 0) for part in found.groups())
        return ((days * 24 + hours) * 60 + minutes) * 60 + seconds

    async def _serve_on(self, host: str) -> None:
        options = [f"--nodelist={host}", f"--cpus-per-task={self._cpus[host]}", "--overlap"]
        name = await self._start_agent(step := Step(), [*options, "--job-name=waypost"])
        self._starting_agents -= 1
        if self._starting_agents == 0:
            self._send("status", text="")
            self._send("no_more_nodes")
        if name is None or not await self._wait_for_exit(step):
            self._send("notice", text=f"The agent on {host} has ended:\n{step.last_output()}")

    def _on_message(self, op: str, message: dict[str, Any]) -> None:
        self.is_out_of_time |= op == "leaving"

    def after_running_out_of_time(self, has_advanced: bool) -> None:
        if self._executor.requeue and not has_advanced:
            raise WaypostError(
                "The job is not requeued: no trial saved or finished in it, so the next would do "
                "the same. Call tune.track in the trainable, or ask for more time."
            )
        if self._executor.requeue:
            _output_of("scontrol", "requeue", self._job)


class _FromLoginNode(_OnSlurm):
    """Requests a job for each node.

    The search can then start as soon as the first job does, and survives the end of any one.
    """

    def __init__(self, executor: "SlurmExecutor") -> None:
        super().__init__(executor)
        self._has_demand = False
        self._queued = 0
        self._serving: set[str] = set()
        self._failed_starts = 0

    async def _open(self) -> None:
        self._send("limits", max_nodes=self._executor.nodes, idle_s=_IDLE_SECONDS)

    def _on_message(self, op: str, message: dict[str, Any]) -> None:
        if op == "demand":
            self._has_demand = message["trials"] > 0
        else:
            self._serving.discard(message["node"])
        self._request_missing_jobs()

    def _request_missing_jobs(self) -> None:
        while self._has_demand and self._queued + len(self._serving) < self._executor.nodes:
            self._queued += 1
            self._spawn(self._request())
        self._send(
            "status", text=f"{self._queued} job(s) are in Slurm's queue" * (self._queued > 0)
        )

    async def _request(self) -> None:
        name = await self._start_agent(step := Step(), self._options())
        if name is None:
            await self._after_failed_start(step)
        else:
            self._serving.add(name)
            self._failed_starts = 0
        self._queued -= 1
        self._request_missing_jobs()
        if name is not None and not await self._wait_for_exit(step):
            self._send("notice", text=f"A job has ended:\n{step.last_output()}")

    async def _after_failed_start(self, step: Step) -> None:
        self._failed_starts += 1
        if self._failed_starts >= _MAX_FAILED_STARTS and not self._serving:
            self._send("fail", text=f"Slurm started no agent:\n{step.last_output()}")
        elif self._serving:
            self._send("notice", text=f"A job did not start:\n{step.last_output()}")
        await asyncio.sleep(60 if self._serving else 1)

    def _options(self) -> list[str]:
        executor = self._executor
        time = executor.time
        given = {
            "job-name": f"waypost-{os.path.basename(self._setup.path)}",
            "signal": f"USR1@{self._warning_seconds}",
            "partition": executor.partition,
            "account": executor.account,
            "time": math.ceil(time.total_seconds() / 60) if isinstance(time, timedelta) else time,
            "cpus-per-task": executor.cpus_per_node,
            "gpus-per-node": executor.gpus_per_node,
            "mem": executor.memory_per_node,
        }
        options = [f"--{name}={value}" for name, value in given.items() if value is not None]
        return [*options, *executor.options]
