"""What this process declares the machine to have."""

from collections.abc import Mapping
from typing import Any

from waypost import _core
from waypost._errors import UsageError
from waypost._plain import plain_numbers

_WITHOUT_EFFECT = frozenset(
    {
        "configure_logging",
        "dashboard_host",
        "dashboard_port",
        "ignore_reinit_error",
        "include_dashboard",
        "log_to_driver",
        "logging_config",
        "logging_format",
        "logging_level",
        "namespace",
        "object_store_memory",
    }
)

_declared: dict[str, float] = {}
_initialized = False


def init(
    address: str | None = None,
    *,
    num_cpus: float | None = None,
    num_gpus: int | None = None,
    resources: Mapping[str, float] | None = None,
    **ray_options: Any,
) -> None:
    """Declare the resources that later searches share out. Calling it is optional.

    It starts nothing. What is left out is detected. More GPUs than the machine has are fake
    ones, for trying a schedule. Ray's logging and dashboard arguments are accepted and ignored.
    """
    global _initialized
    if address not in (None, "local"):
        raise UsageError(f"Waypost runs on this machine only. Remove address={address!r}.")
    for name, value in ray_options.items():
        if name not in _WITHOUT_EFFECT and value not in (None, False):
            hint = _core.did_you_mean(name, ["num_cpus", "num_gpus", "resources"])
            raise UsageError(f"waypost.init does not support {name}=.{hint or ' Remove it.'}")
    amounts = {"CPU": num_cpus, "GPU": num_gpus, **(resources or {})}
    zeros = {name: 0.0 for name, amount in amounts.items() if amount == 0}
    checked = _core.normalize_resources(plain_numbers(amounts))
    shutdown()
    _declared.update(checked | zeros)
    _initialized = True


def is_initialized() -> bool:
    """Whether `init` has been called since the last `shutdown`."""
    return _initialized


def shutdown() -> None:
    """Forget what `init` declared."""
    global _initialized
    _declared.clear()
    _initialized = False


def declared_resources() -> dict[str, float]:
    return dict(_declared)
