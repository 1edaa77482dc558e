"""`waypost.init`: the resources declared for this machine, or the Ray cluster to use."""

import os
import sys
from collections.abc import Mapping
from typing import Any

from waypost import _core, _ray_alias
from waypost._util import checks
from waypost._util.errors import UsageError
from waypost._util.scalars import plain_numbers

_IGNORED_RAY_OPTIONS = frozenset(
    {
        "_driver_object_store_memory",
        "_enable_object_reconstruction",
        "_memory",
        "_metrics_export_port",
        "_node_ip_address",
        "_node_name",
        "_plasma_directory",
        "_redis_max_memory",
        "_redis_password",
        "_redis_username",
        "_system_config",
        "_temp_dir",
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
        "object_spilling_directory",
        "object_store_memory",
    }
)

_declared: dict[str, float] = {}
_variables: dict[str, str] = {}  # The `env_vars` of a `runtime_env`.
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
    ones, for trying a schedule. Arguments that only concern Ray's own processes are ignored. Trials
    get the `env_vars` of a `runtime_env`.

    With an `address`, all the arguments go to `ray.init`, and searches run on that cluster.
    """
    global _initialized
    checks.instance("address", address, str, "text such as 'auto'. Pass num_cpus= by keyword")
    checks.instance("resources", resources, Mapping, "a dict such as {'disk': 2}")
    if address not in (None, "local"):
        given = {"num_cpus": num_cpus, "num_gpus": num_gpus, "resources": resources}
        _connect(address, {k: v for k, v in given.items() if v is not None} | ray_options)
        return
    variables, import_paths = _read_runtime_env(ray_options.pop("runtime_env", None))
    if ray_options.pop("local_mode", False):
        checks.ignored(
            "local_mode",
            "local_mode has no effect: each trial has a process of its own. To debug a trainable, "
            "call it with a config.",
        )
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
    _variables.update(variables)
    sys.path.extend(path for path in import_paths if path not in sys.path)  # Trials get it too.
    _initialized = True


def _read_runtime_env(given: Any) -> tuple[dict[str, str], list[str]]:
    """Its variables, and the directories from which trials are to import."""
    checks.instance("runtime_env", given, Mapping, "a dict such as {'env_vars': {'NAME': '1'}}")
    given = given or {}
    variables = given.get("env_vars") or {}
    if not isinstance(variables, Mapping) or not all(
        isinstance(each, str) for each in (*variables, *variables.values())
    ):
        raise UsageError(f"env_vars must be a dict of names and texts, not {variables!r}.")
    paths = [os.path.abspath(given["working_dir"])] if given.get("working_dir") else []
    if paths and not os.path.isdir(paths[0]):
        raise UsageError(f"working_dir={given['working_dir']!r} must be a local directory.")
    # `excludes` only limits what Ray uploads.
    if unused := sorted(given.keys() - {"env_vars", "working_dir", "excludes"}):
        checks.ignored(
            "runtime_env",
            f"On one machine, the {', '.join(unused)} of runtime_env has no effect: trials use "
            "this script's packages and sys.path. Install what they need here, and remove it.",
        )
    return dict(variables), paths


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
    _variables.clear()
    if _connected_ray:
        import_ray().shutdown()
    _initialized = _uses_ray = _connected_ray = False


def declared_resources() -> dict[str, float]:
    return dict(_declared)


def declared_variables() -> dict[str, str]:
    return dict(_variables)


def cluster_resources() -> dict[str, float]:
    """What searches share out: this machine's "CPU", "GPU", "memory" and what `init` declared.

    After `init` with an address, it is Ray's answer.
    """
    if _uses_ray:
        return dict(import_ray().cluster_resources())
    amounts = _core.describe_machine(declared_resources())["resources"]
    return {name: amount for name, amount in amounts.items() if amount}


def available_resources() -> dict[str, float]:
    """On one machine the same as `cluster_resources`, since each search may use all of that."""
    return dict(import_ray().available_resources()) if _uses_ray else cluster_resources()
