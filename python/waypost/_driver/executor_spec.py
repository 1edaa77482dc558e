"""Where a search's trials run, for as long as it does."""

import os
from typing import TYPE_CHECKING, Any

from waypost._cluster import machine
from waypost._cluster.executors import SlurmExecutor, _chosen
from waypost._util.paths import local_path
from waypost._worker import payload

if TYPE_CHECKING:
    from waypost._cluster.provider import Provider


class ExecutorSpec:
    def __init__(self, executor: Any) -> None:
        self._cluster = _chosen(machine.default_executor() if executor is None else executor)
        self._provider: Provider | None = None

    @property
    def is_requeued_job(self) -> bool:
        """Such a one is the same run again, so it continues its experiment."""
        restarts = os.environ.get("SLURM_RESTART_COUNT") or "0"
        return isinstance(self._cluster, SlurmExecutor) and restarts != "0"

    @property
    def is_out_of_time(self) -> bool:
        return self._provider is not None and self._provider.is_out_of_time

    def open(self, payload_descriptor: int) -> dict[str, Any]:
        """Gives the engine's options for it."""
        if self._cluster:
            from waypost._cluster.choice import provider_for

            provider = self._provider = provider_for(self._cluster)
            return {"provider": provider.engine_socket.fileno(), "provider_places": provider.places}
        environment = {**os.environ, "TUNE_ORIG_WORKING_DIR": os.getcwd()}
        if cache := environment.get("WAYPOST_CACHE_DIR"):
            environment["WAYPOST_CACHE_DIR"] = local_path(cache)  # Trials run elsewhere.
        return {
            "capacity": machine.declared_resources(),
            "command": payload.launch_command("template"),
            "environment": [f"{name}={value}" for name, value in environment.items()],
            "payload": payload_descriptor,
        }

    def start(self, path: str, settings: dict[str, Any], payload_descriptor: int) -> None:
        """Once the engine owns the experiment."""
        if self._cluster and self._provider:
            from waypost._cluster.agent import Setup

            setup = Setup.of(path, settings, self._cluster.shared_storage)
            self._provider.start(setup, payload_descriptor)

    def close(self) -> None:
        if self._provider:
            self._provider.close()

    def after_running_out_of_time(self, has_advanced: bool) -> None:
        if self._provider:
            self._provider.after_running_out_of_time(has_advanced)
