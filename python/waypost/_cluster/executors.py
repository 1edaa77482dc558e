"""The executors, which say where a search's trials run."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import timedelta
from typing import TYPE_CHECKING, Any

from waypost import _core
from waypost._cluster import machine, slurm_job, slurm_warnings
from waypost._util import checks
from waypost._util.errors import UsageError
from waypost._util.scalars import plain_numbers

if TYPE_CHECKING:
    from waypost._cluster.provider import Provider


_OF_REQUESTED_JOBS = (
    "partition",
    "account",
    "time",
    "cpus_per_node",
    "gpus_per_node",
    "memory_per_node",
    "options",
)


class Executor:
    """Where a search's trials run. The driver uses only what this class declares."""

    def _provider(self) -> "Provider | None":
        """A new provider of a cluster's nodes, or None if the trials run on this machine."""
        return None

    def _warn_of_unused(self) -> None:
        """Warn of the arguments that have no effect on the search that is about to start."""
        if declared := machine.declared_resources():
            checks.ignored(
                "init",
                f"waypost.init declared {', '.join(declared)} for this machine, which has no "
                "effect on a cluster. Remove that, and set max_concurrent_trials if need be.",
            )


class LocalExecutor(Executor):
    """Runs trials on this machine."""

    def _warn_of_unused(self) -> None:
        slurm_warnings.warn_of_local_search()

    def __repr__(self) -> str:
        return "local"


@dataclass(frozen=True, kw_only=True)
class RayExecutor(Executor):
    """Runs each trial in a placement group of a Ray cluster.

    Unless Ray is initialised already, it calls `ray.init(address)`. A trial that no node can hold
    waits `wait_for_nodes_s` for the autoscaler. `shared_storage=False` keeps nodes from using the
    experiment's directory even if they can see it.
    """

    address: str | None = None
    wait_for_nodes_s: float | timedelta = 600
    shared_storage: bool = True

    def __post_init__(self) -> None:
        checks.instance("address", self.address, str, "an address such as 'auto'")
        checks.seconds("wait_for_nodes_s", self.wait_for_nodes_s)
        checks.flag("shared_storage", self.shared_storage)

    def _warn_of_unused(self) -> None:
        super()._warn_of_unused()
        if "ray" in sys.modules:
            machine.warn_if_connected_elsewhere(self.address)

    def _provider(self) -> "Provider":
        machine.import_ray()  # The error says what to install if Ray is missing.
        from waypost._cluster.ray_provider import RayProvider

        return RayProvider(self)


@dataclass(frozen=True, kw_only=True)
class SlurmExecutor(Executor):
    """Runs trials on the nodes of the present Slurm job, or else of jobs that it requests.

    From a login node it keeps up to `nodes` one-node jobs running. The arguments from `partition`
    to `memory_per_node` describe each job, and `options` are further arguments for srun.
    `resources` are the custom resources that each node has. In a batch job, `requeue` puts the job
    back in the queue when its time has run out.
    """

    nodes: int = 1
    partition: str | None = None
    account: str | None = None
    time: str | timedelta | None = None
    cpus_per_node: int | None = None
    gpus_per_node: int | str | None = None
    memory_per_node: str | None = None
    options: Sequence[str] = ()
    resources: Mapping[str, float] = field(default_factory=dict)
    requeue: bool = False
    shared_storage: bool = True

    def __post_init__(self) -> None:
        checks.whole("nodes", self.nodes, 1)
        checks.whole_or_none("cpus_per_node", self.cpus_per_node, 1)
        checks.instance("partition", self.partition, str, "a name")
        checks.instance("account", self.account, str, "a name")
        checks.instance("time", self.time, str | timedelta, "such as '12:00:00', or a timedelta")
        checks.instance("gpus_per_node", self.gpus_per_node, int | str, "such as 4 or 'a100:4'")
        checks.instance("memory_per_node", self.memory_per_node, str, "such as '64G'")
        if not isinstance(self.options, list | tuple) or not all(
            isinstance(each, str) and each.startswith("--") for each in self.options
        ):
            raise UsageError(
                f"options must be a list such as ['--qos=high'], not {self.options!r}."
            )
        _core.normalize_resources(plain_numbers(self.resources))
        checks.flag("requeue", self.requeue)
        checks.flag("shared_storage", self.shared_storage)

    def _warn_of_unused(self) -> None:
        super()._warn_of_unused()
        if not slurm_job.job_id():
            if self.requeue:
                checks.ignored(
                    "requeue",
                    "requeue=True has no effect outside a batch job. Submit this script with "
                    "sbatch, or leave requeue out.",
                )
            return
        slurm_warnings.warn_of_search_on_all_nodes()
        given = [name for name in _OF_REQUESTED_JOBS if getattr(self, name)]
        if given := ["nodes"] * (self.nodes != 1) + given:
            checks.ignored(
                "SlurmExecutor",
                f"Inside a job, the search uses that job's nodes, and ignores {', '.join(given)}. "
                "Give those to sbatch instead, or run this on a login node.",
            )

    def _provider(self) -> "Provider":
        from waypost._cluster.slurm_provider import slurm_provider

        return slurm_provider(self)


EXECUTORS: dict[str, type[Executor]] = {
    "local": LocalExecutor,
    "ray": RayExecutor,
    "slurm": SlurmExecutor,
}


def resolve_executor(given: Any) -> Executor:
    """The executor for a value of `executor=`. None takes the one that `waypost.init` implies."""
    if isinstance(given, Executor):
        return given
    name = machine.default_executor() if given is None else given
    if not isinstance(name, str) or name not in EXECUTORS:
        names = ", ".join(map(repr, EXECUTORS))
        raise UsageError(f"executor must be {names} or one of tune.executors, not {given!r}.")
    return EXECUTORS[name]()
