"""`waypost.init`: the resources declared for this machine, or the Ray cluster to use."""

from collections.abc import Mapping
from typing import Any

from waypost import _core, _ray_alias
from waypost._util import checks
from waypost._util.errors import UsageError
from waypost._util.scalars import plain_numbers

_IGNORED_RAY_OPTIONS = frozenset(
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
_uses_ray = False
_connected_ray = False  # Whether `init` connected to Ray, so that `shutdown` disconnects.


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

    With an `address`, all the arguments go to `ray.init`, and searches run on that cluster.
    """
    global _initialized
    checks.instance("address", address, str, "text such as 'auto'. Pass num_cpus= by keyword")
    checks.instance("resources", resources, Mapping, "a dict such as {'disk': 2}")
    if address not in (None, "local"):
        given = {"num_cpus": num_cpus, "num_gpus": num_gpus, "resources": resources}
        _connect(address, {k: v for k, v in given.items() if v is not None} | ray_options)
        return
    for name, value in ray_options.items():
        hint = _core.did_you_mean(name, ["num_cpus", "num_gpus", "resources"])
        hint = hint or _core.did_you_mean(f"num_{name}", ["num_cpus", "num_gpus"])
        if name not in _IGNORED_RAY_OPTIONS and value not in (None, False):
            raise UsageError(f"waypost.init does not support {name}=.{hint or ' Remove it.'}")
        if hint:
            checks.ignored(name, f"waypost.init ignores {name}=.{hint}")
    amounts = {"CPU": num_cpus, "GPU": num_gpus}
    for key, amount in (resources or {}).items():
        name = key.upper() if key in ("cpu", "gpu") else key
        if amounts.get(name) not in (None, amount):
            keyword = f"num_{name.lower()}s"
            checks.ignored(keyword, f"resources[{key!r}] replaces {keyword}. Give only one.")
        amounts[name] = amount
    zeros = {name: 0.0 for name, amount in amounts.items() if amount == 0}
    checked = _core.normalize_resources(plain_numbers(amounts))
    shutdown()
    _declared.update(checked | zeros)
    _initialized = True


def _connect(address: str | None, options: dict[str, Any]) -> None:
    global _initialized, _uses_ray, _connected_ray
    ray = import_ray()
    shutdown()
    if not ray.is_initialized():
        ray.init(address, **options)
        _connected_ray = True
    else:
        warn_if_connected_elsewhere(address)
        if unused := sorted(options.keys() - _IGNORED_RAY_OPTIONS):
            checks.ignored(
                "init",
                f"Ray is initialised already, so waypost.init ignores {', '.join(unused)}. Give "
                "that to the earlier ray.init.",
            )
    _initialized = _uses_ray = True


def warn_if_connected_elsewhere(address: str | None) -> None:
    ray = import_ray()
    if address in (None, "auto") or not ray.is_initialized() or "://" in str(address):
        return
    present = ray.get_runtime_context().gcs_address
    host, _, port = str(address).rpartition(":")
    # A machine has many names, so only another port or another number shows another cluster.
    is_number = host.replace(".", "").isdecimal() and not host.startswith("127.")
    if not present.endswith(f":{port}") or (is_number and present != address):
        checks.ignored(
            "address",
            f"Ray is connected to {present} already, so address={address!r} has no effect. Call "
            "ray.shutdown() first.",
        )


def import_ray() -> Any:
    _ray_alias.require_real_ray("A Ray cluster", "Run on this machine or on Slurm")
    try:
        import ray
    except ImportError:
        raise UsageError("A Ray cluster needs Ray: pip install 'waypost[ray]'.") from None
    return ray


def default_executor() -> str:
    return "ray" if _uses_ray else "local"


def is_initialized() -> bool:
    """Whether `init` has been called since the last `shutdown`."""
    return _initialized


def shutdown() -> None:
    """Forget what `init` declared, and leave the cluster that it connected to."""
    global _initialized, _uses_ray, _connected_ray
    _declared.clear()
    if _connected_ray:
        import_ray().shutdown()
    _initialized = _uses_ray = _connected_ray = False


def declared_resources() -> dict[str, float]:
    return dict(_declared)
