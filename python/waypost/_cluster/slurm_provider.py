"""Brings the engine Slurm's nodes: those of the present job, or of jobs that it requests."""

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

# After the trials' own deadline, for their last writes.
_WRITING_SECONDS = 10
_IDLE_SECONDS = 300
_MAX_FALSE_STARTS = 3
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

    async def _bring(self, step: Step, options: list[str]) -> str | None:
        """The node's name for the engine, or None if no agent came."""
        self._steps.add(step)
        await step.launch(options, plain_numbers(self._executor.resources), self._setup)
        machine = await step.greet(self._setup, self._payload)
        if machine is None:
            await self._see_out(step)
            return None
        name = next(self._names)
        self._say("agent", node=name, descriptor=step.socket.detach(), **machine)
        return name

    async def _see_out(self, step: Step) -> bool:
        went_well = await step.wait()
        step.socket.close()
        self._steps.discard(step)
        return went_well

    async def _give_back(self) -> None:
        await asyncio.gather(*(step.stop() for step in self._steps))


class _InsideJob(_OnSlurm):
    def __init__(self, executor: "SlurmExecutor") -> None:
        self._job = os.environ["SLURM_JOB_ID"]
        hosts = _output_of("scontrol", "show", "hostnames", os.environ["SLURM_JOB_NODELIST"])
        # Such as "8(x2),4".
        counts = re.findall(r"(\d+)(?:\(x(\d+)\))?", os.environ["SLURM_JOB_CPUS_PER_NODE"])
        cpus = [count for count, times in counts for _ in range(int(times or 1))]
        self._cpus = dict(zip(hosts.split(), cpus, strict=True))
        self._unheard = len(self._cpus)
        super().__init__(executor)

    async def _open(self) -> None:
        self._say("status", text=f"the agents of job {self._job} are starting")
        for host in self._cpus:
            self._spawn(self._use(host))
        # At the limit itself srun is ended too, and kills its step at once.
        while True:
            left = await asyncio.to_thread(self._seconds_left) - self._warning_seconds
            if left <= 0:
                self._say("notice", text=f"Job {self._job} is about to reach its time limit.")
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

    async def _use(self, host: str) -> None:
        options = [f"--nodelist={host}", f"--cpus-per-task={self._cpus[host]}", "--overlap"]
        name = await self._bring(step := Step(), [*options, "--job-name=waypost"])
        self._unheard -= 1
        if self._unheard == 0:
            self._say("status", text="")
            self._say("settled")
        if name is None or not await self._see_out(step):
            self._say("notice", text=f"The agent on {host} has ended:\n{step.last_words()}")

    def _hear(self, op: str, message: dict[str, Any]) -> None:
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
    """A job for each node, so that the search starts with the first and outlives any."""

    def __init__(self, executor: "SlurmExecutor") -> None:
        super().__init__(executor)
        self._is_wanted = False
        self._queued = 0
        self._serving: set[str] = set()
        self._false_starts = 0

    async def _open(self) -> None:
        self._say("terms", most_nodes=self._executor.nodes, idle_s=_IDLE_SECONDS)

    def _hear(self, op: str, message: dict[str, Any]) -> None:
        if op == "want":
            self._is_wanted = message["trials"] > 0
        else:
            self._serving.discard(message["node"])
        self._top_up()

    def _top_up(self) -> None:
        while self._is_wanted and self._queued + len(self._serving) < self._executor.nodes:
            self._queued += 1
            self._spawn(self._request())
        self._say("status", text=f"{self._queued} job(s) are in Slurm's queue" * (self._queued > 0))

    async def _request(self) -> None:
        name = await self._bring(step := Step(), self._options())
        if name is None:
            await self._after_false_start(step)
        else:
            self._serving.add(name)
            self._false_starts = 0
        self._queued -= 1
        self._top_up()
        if name is not None and not await self._see_out(step):
            self._say("notice", text=f"A job has ended:\n{step.last_words()}")

    async def _after_false_start(self, step: Step) -> None:
        self._false_starts += 1
        if self._false_starts >= _MAX_FALSE_STARTS and not self._serving:
            self._say("fail", text=f"Slurm started no agent:\n{step.last_words()}")
        elif self._serving:
            self._say("notice", text=f"A job did not start:\n{step.last_words()}")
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
