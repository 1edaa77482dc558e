"""The driver's handle on the executor of one run."""

import os
from typing import TYPE_CHECKING, Any

from waypost import _core
from waypost._cluster import machine
from waypost._cluster.executors import resolve_executor
from waypost._util.paths import local_path
from waypost._worker import payload

if TYPE_CHECKING:
    from waypost._cluster.provider import Provider


class ExecutorSpec:
    """Gives the engine an executor's options, and owns its provider until `close`."""

    def __init__(self, executor: Any) -> None:
        self._executor = resolve_executor(executor)
        self._provider: Provider | None = None

    @property
    def is_out_of_time(self) -> bool:
        return self._provider is not None and self._provider.is_out_of_time

    def open(self, payload_descriptor: int) -> dict[str, Any]:
        """Create the provider, if any, and return the engine's options for the executor."""
        provider = self._provider = self._executor._provider()
        if provider:
            return {
                "provider": provider.engine_socket.fileno(),
                "provider_places": provider.places_trials,
                "provider_grants": provider.grants_nodes,
            }
        environment = {**os.environ, **machine.declared_variables()}
        environment["TUNE_ORIG_WORKING_DIR"] = os.getcwd()
        if cache := environment.get("WAYPOST_CACHE_DIR"):
            environment["WAYPOST_CACHE_DIR"] = local_path(cache)  # Trials change directory.
        return {
            "capacity": machine.declared_resources(),
            "command": payload.launch_command("template", str(_core.users_descriptor_limit())),
            "environment": [f"{name}={value}" for name, value in environment.items()],
            "payload": payload_descriptor,
        }

    def start(self, path: str, settings: dict[str, Any], payload_descriptor: int) -> None:
        """Start the provider. Call this once the engine owns the experiment."""
        if self._provider:
            self._provider.start(path, settings, payload_descriptor)

    def close(self) -> None:
        if self._provider:
            self._provider.close()

    def after_running_out_of_time(self, has_advanced: bool) -> None:
        if self._provider:
            self._provider.after_running_out_of_time(has_advanced)
