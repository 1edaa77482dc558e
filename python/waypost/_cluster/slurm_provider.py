"""The providers for Slurm, which use the nodes of the present job or request jobs."""

import asyncio
import itertools
import math
import os
import shutil
import time
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from waypost._cluster import slurm_job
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
_SLOW_START_SECONDS = 60
_LONGEST_RESTART_PAUSE_SECONDS = 60
_SHORTEST_AGENT_LIFE_SECONDS = 10
# A search that cannot go on without a lost node waits this long for it.
_AWAIT_RETURN_SECONDS = 600


def slurm_provider(executor: "SlurmExecutor") -> Provider:
    if not shutil.which("srun"):
        raise UsageError(
            "executor='slurm' needs srun on the PATH. Run this on a login node or in a job."
        )
    return _InsideJob(executor) if slurm_job.job_id() else _FromLoginNode(executor)


class _OnSlurm(Provider):
    grants_nodes = True

    def __init__(self, executor: "SlurmExecutor") -> None:
        super().__init__(shared_storage=executor.shared_storage)
        self._executor = executor
        self._steps: set[Step] = set()
        self._names = map(str, itertools.count())

    @property
    def _warning_seconds(self) -> int:
        return math.ceil(exit_deadline_s() + _WRITING_SECONDS)

    async def _start_agent(self, step: Step, gpus: int = 0) -> str | None:
        """Start an agent. Return its node's name for the engine, or None if it did not start.

        `gpus` is how many the node is known to have.
        """
        self._steps.add(step)
        await step.launch(plain_numbers(self._executor.resources), self._setup)
        machine = await step.handshake(self._setup, self._payload)
        if machine is None:
            await self._wait_for_exit(step)
            return None
        if len(machine["gpus"]) < gpus:
            self._send(
                "notice",
                text=f"The job has {gpus} GPU(s) on {machine['host']}, and its agent finds only "
                f"{len(machine['gpus'])}. Check what sets CUDA_VISIBLE_DEVICES there.",
            )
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
    """Keeps an agent on each of the job's nodes."""

    def __init__(self, executor: "SlurmExecutor") -> None:
        self._job = os.environ["SLURM_JOB_ID"]
        self._shares = slurm_job.shares()
        self._awaited = {share.host for share in self._shares}
        self._serving: dict[str, tuple[slurm_job.Share, Step]] = {}
        self._restarted_at: dict[str, float] = {}
        super().__init__(executor)

    async def _open(self) -> None:
        self._send("status", text=f"the agents of job {self._job} are starting")
        for share in self._shares:
            self._spawn(self._start_first_on(share))
        # The search stops early, since at the limit itself srun is ended and kills its step at
        # once.
        while True:
            try:
                left = await asyncio.to_thread(slurm_job.seconds_left) - self._warning_seconds
            except WaypostError:
                left = 5  # Slurm is busy, so ask again soon.
            if left <= 0:
                self._send("notice", text=f"Job {self._job} is about to reach its time limit.")
                self.is_out_of_time = True
                return
            await asyncio.sleep(min(left, _TIME_POLL_SECONDS))

    async def _start_first_on(self, share: slurm_job.Share) -> None:
        await self._start_on(share)
        self._stop_awaiting(share)

    async def _start_on(
        self, share: slurm_job.Share, lost: Step | None = None, *, is_quiet: bool = False
    ) -> bool:
        has_gpus = any(each.gpus for each in self._shares)
        for by_step in (False, True):
            srun = share.srun(job_has_gpus=has_gpus, gpus_by_step=by_step)
            step = Step(srun, predecessor=lost.agent_process if lost else None)
            note = asyncio.get_running_loop().call_later(
                _SLOW_START_SECONDS, self._note_slow_start, share, step
            )
            name = await self._start_agent(step, share.gpus)
            note.cancel()
            if name or "Invalid generic resource" not in step.last_output():
                break
        if name:
            self._serving[name] = share, step
        elif not is_quiet:
            self._send("notice", text=f"No agent started on {share.host}:\n{step.last_output()}")
        return name is not None

    def _note_slow_start(self, share: slurm_job.Share, step: Step) -> None:
        text = f"The agent on {share.host} has not started after {_SLOW_START_SECONDS} s."
        self._send("notice", text=f"{text}\n{step.last_output()}".strip())

    def _stop_awaiting(self, share: slurm_job.Share) -> None:
        self._awaited.discard(share.host)
        if not self._awaited:
            self._send("status", text="")
            self._send("no_more_nodes")

    def _on_message(self, op: str, message: dict[str, Any]) -> None:
        self.is_out_of_time |= op == "leaving"
        if op == "lost" and not message["as_told"]:
            share, step = self._serving.pop(message["node"])
            self._awaited.add(share.host)
            self._spawn(self._restart_on(share, step))

    async def _restart_on(self, share: slurm_job.Share, lost: Step) -> None:
        """Keep trying while the node is the job's, since nobody else can use it."""
        host, lost_at = share.host, time.monotonic()
        self._send("status", text=f"the agent on {host} is starting again")
        await lost.stop()
        self._steps.discard(lost)
        self._send("notice", text=f"The agent on {host} has ended:\n{lost.last_output()}")
        # An agent that keeps dying is not started in a tight loop.
        previous = self._restarted_at.get(host, -math.inf)
        await asyncio.sleep(max(0, previous + _SHORTEST_AGENT_LIFE_SECONDS - time.monotonic()))
        for failures in itertools.count():
            if self.is_out_of_time or not await self._still_has(host):
                break
            if await self._start_on(share, lost, is_quiet=failures > 0):
                self._restarted_at[host] = time.monotonic()
                self._send("notice", text=f"Node {host} is in use again.")
                break
            if time.monotonic() - lost_at > _AWAIT_RETURN_SECONDS:
                self._stop_awaiting(share)
            await asyncio.sleep(min(2**failures, _LONGEST_RESTART_PAUSE_SECONDS))
        self._stop_awaiting(share)

    async def _still_has(self, host: str) -> bool:
        try:
            return any(each.host == host for each in await asyncio.to_thread(slurm_job.shares))
        except WaypostError:
            return True  # Slurm is out of reach, perhaps for the same reason as the node.

    def after_running_out_of_time(self, has_advanced: bool) -> None:
        if self._executor.requeue and not has_advanced:
            raise WaypostError(
                "The job is not requeued: no trial saved or finished in it, so the next would do "
                "the same. Call tune.track in the trainable, or ask for more time."
            )
        if self._executor.requeue:
            slurm_job.output_of("scontrol", "requeue", slurm_job.job_name_for_commands())


class _FromLoginNode(_OnSlurm):
    """Requests a job for each node.

    The search can then start as soon as the first job does, and survives the end of any one.
    """

    def __init__(self, executor: "SlurmExecutor") -> None:
        super().__init__(executor)
        self._has_demand = False
        self._has_noted_gpus = False
        self._queued = 0
        self._serving: set[str] = set()
        self._failed_starts = 0

    async def _open(self) -> None:
        self._send("limits", max_nodes=self._executor.nodes, idle_s=_IDLE_SECONDS)

    def _on_message(self, op: str, message: dict[str, Any]) -> None:
        if op == "demand":
            self._has_demand = message["trials"] > 0
            if self._has_demand and "GPU" in message["resources"]:
                self._note_if_no_gpus_are_requested()
        else:
            self._serving.discard(message["node"])
        self._request_missing_jobs()

    def _note_if_no_gpus_are_requested(self) -> None:
        executor = self._executor
        if not (self._has_noted_gpus or executor.gpus_per_node or executor.options):
            self._has_noted_gpus = True
            text = (
                "Trials need a GPU, and the jobs request none. Set SlurmExecutor(gpus_per_node=)."
            )
            self._send("notice", text=text)

    def _request_missing_jobs(self) -> None:
        while self._has_demand and self._queued + len(self._serving) < self._executor.nodes:
            self._queued += 1
            self._spawn(self._request())
        self._send(
            "status", text=f"{self._queued} job(s) are in Slurm's queue" * (self._queued > 0)
        )

    async def _request(self) -> None:
        is_exclusive = "--exclusive" in self._executor.options
        step = Step(slurm_job.Srun.of(self._options()), is_exclusive_job=is_exclusive)
        name = await self._start_agent(step)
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
        limit: object = executor.time
        if isinstance(limit, timedelta):
            limit = math.ceil(limit.total_seconds() / 60)
        given = {
            "job-name": f"waypost-{os.path.basename(self._setup.path)}",
            "signal": f"USR1@{self._warning_seconds}",
            "partition": executor.partition,
            "account": executor.account,
            "time": limit,
            "cpus-per-task": executor.cpus_per_node,
            "gpus-per-node": executor.gpus_per_node,
            "mem": executor.memory_per_node,
        }
        options = [f"--{name}={value}" for name, value in given.items() if value is not None]
        return [*options, *executor.options]
