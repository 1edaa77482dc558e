"""Starts a search's agent on a cluster's node."""

import contextlib
import errno
import fcntl
import os
import shutil
import socket
import sys
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from waypost import _buckets, _core
from waypost._util.errors import StorageError, WaypostError
from waypost._worker import payload

# The settings that the engine reads on a node.
_SETTINGS = (
    "checkpoints",
    "class",
    "restore",
    "reuse_actors",
    "sync_files",
    "sync_on_checkpoint",
    "sync_period_s",
    "sync_timeout_s",
    "trial_timeout_s",
    "workers",
)
_FORWARDED_PREFIXES = ("TUNE_", "WAYPOST_EXIT_", "WAYPOST_SILENCE")


@dataclass
class Setup:
    """What the driver sends to every agent."""

    version: str
    settings: dict[str, Any]
    path: str
    probe: str | None  # A node that sees this file shares the experiment's directory.
    place: _buckets.Place | None
    cache_bytes: int
    variables: dict[str, str]
    search_path: list[str]

    @classmethod
    def of(cls, path: str, settings: dict[str, Any], may_share: bool) -> "Setup":
        place, probe = _buckets.place_for_nodes(path), None
        if may_share and place is None:
            # The engine sweeps this directory when it ends.
            os.makedirs(staging := os.path.join(path, _core.STAGING_NAME), exist_ok=True)
            os.mkdir(probe := os.path.join(staging, f"probe-{os.urandom(8).hex()}"))
        variables = {k: v for k, v in os.environ.items() if k.startswith(_FORWARDED_PREFIXES)}
        return cls(
            version=_core.VERSION,
            settings={key: settings.get(key) for key in _SETTINGS},
            path=path,
            probe=probe,
            place=place,
            cache_bytes=_buckets.cache_bytes(),
            variables={**variables, "TUNE_ORIG_WORKING_DIR": os.getcwd()},
            search_path=payload.search_path(),
        )


@contextlib.contextmanager
def opened(
    setup: Setup, trainable: int, stream: tuple[int, int], address: str
) -> Iterator[_core.AgentServer]:
    """Yield the agent's server.

    `trainable` is the payload's descriptor, and `stream` has the descriptors of the input and the
    output. `address` is the one by which other nodes reach this one.
    """
    if setup.version != _core.VERSION:
        raise WaypostError(
            f"This node has Waypost {_core.VERSION}, and the driver {setup.version}. "
            "Install the same on both."
        )
    sys.path += [entry for entry in setup.search_path if entry not in sys.path]
    is_shared = setup.probe is not None and _core.exists(setup.probe)
    with contextlib.ExitStack() as stack:
        path, outage = setup.path, ""
        if not is_shared:
            cache = os.environ["WAYPOST_CACHE_DIR"] = stack.enter_context(_own_cache())
            name = os.path.basename(path)
            path = _buckets.path_here(setup.place) if setup.place else os.path.join(cache, name)
            if setup.place:
                outage = _check_bucket(path)
        environment = {**_interface_for_gloo(address), **os.environ, **setup.variables}
        yield _core.AgentServer(
            {
                "input": stream[0],
                "output": stream[1],
                "settings": setup.settings,
                "path": path,
                "is_shared": is_shared,
                "outage": outage,
                "cache_bytes": setup.cache_bytes,
                "command": payload.launch_command("template", str(_core.users_descriptor_limit())),
                "environment": [f"{name}={value}" for name, value in environment.items()],
                "payload": trainable,
            }
        )


def _check_bucket(path: str) -> str:
    """Return why the bucket is out of reach for now, or an empty string. The agent waits for it."""
    try:
        if _core.holds_experiment(path):
            return ""
    except StorageError as error:
        if error.errno != errno.EAGAIN:
            raise
        return str(error)
    raise WaypostError(
        f"This node finds no experiment in {_buckets.shown_path(path)}. Every node must reach the "
        "same storage as the driver."
    )


def _interface_for_gloo(address: str) -> dict[str, str]:
    """gloo listens at the host name's address, which on many systems is a loopback one."""
    with contextlib.suppress(OSError):
        if not socket.gethostbyname(socket.gethostname()).startswith("127."):
            return {}
    interface = _core.interface_with(address)
    return {"GLOO_SOCKET_IFNAME": interface} if interface else {}


@contextlib.contextmanager
def _own_cache() -> Iterator[str]:
    """Yield a cache directory for this agent alone, since nodes often share a home directory."""
    parent = os.path.join(os.path.dirname(_buckets.cache_root()), "agents", socket.gethostname())
    os.makedirs(parent, exist_ok=True)
    for name in os.listdir(parent):
        if _is_abandoned(other := os.path.join(parent, name)):
            shutil.rmtree(other, ignore_errors=True)
    own = tempfile.mkdtemp(prefix="", dir=parent)
    try:
        with open(os.path.join(own, "new-lock"), "w") as file:
            with contextlib.suppress(OSError):
                fcntl.flock(file, fcntl.LOCK_EX)
                os.rename(file.name, os.path.join(own, "lock"))
            yield os.path.join(own, "cache")
    finally:
        shutil.rmtree(own, ignore_errors=True)


def _is_abandoned(directory: str) -> bool:
    """An agent's directory is in use while its lock is held, and wherever locks fail."""
    try:
        # The lock is made before the cache, so only an unfinished removal leaves the cache alone.
        if os.listdir(directory) != ["cache"]:
            with open(os.path.join(directory, "lock"), "r+") as file:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except OSError:
        return False
    return True
