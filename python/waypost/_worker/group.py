"""Sets a worker up as one of a trial's ranks."""

import importlib
import os
import sys
import threading
from datetime import timedelta
from types import FrameType
from typing import Any

from waypost import _core
from waypost._checkpoint import sharding
from waypost._script import import_watch, rank_variables
from waypost._util import rank_info, torch_version

_INTERFACES = ("GLOO_SOCKET_IFNAME", "NCCL_SOCKET_IFNAME")
_HEARTBEAT_SECONDS = 0.5
_TIMEOUT_MARGIN_SECONDS = 60
_MAX_TIMEOUT_SECONDS = 20 * 24 * 3600  # Its milliseconds fit into 32 bits.
_LIBRARIES = (os.path.dirname(os.path.dirname(__file__)), os.path.dirname(os.__file__))
_COLLECTIVE_PATHS = ("/torch/distributed/", "/torch/autograd/", "/torch/nn/parallel/")
_LOST_PEER_MESSAGES = (
    "by peer",
    "Broken pipe",
    "Connection was likely closed",
    "Failed to recv",
    "remote process exited",
)


def node_of(start: dict[str, Any]) -> dict[str, Any]:
    """This node's rank and size among the trial's nodes."""
    alone = {"rank": 0, "nodes": 1, "first_rank": 0, "first_address": "127.0.0.1"}
    return start.get("node") or {**alone, "ranks": start.get("ranks", 1)}


class Group:
    """Sets torchrun's variables, and sends the agent this rank's heartbeats until `leave`."""

    def __init__(self, client: _core.TrialClient, start: dict[str, Any]) -> None:
        self._client = client
        self._rank, self._ranks = rank_info.of_trial = start["rank"], start["ranks"]
        self._rendezvous: Any = None
        self._left = threading.Event()
        self._heartbeat = threading.Thread(
            target=self._send_heartbeats, args=[threading.get_ident()], daemon=True
        )
        node = node_of(start)
        address = node["first_address"]
        rendezvous = self._open_rendezvous(address) if self._rank == 0 else None
        port, has_store = client.gather("has started", rendezvous)[0]
        self._own_interfaces = [
            name for name in _INTERFACES if address.startswith("127.") and name not in os.environ
        ]
        variables = {
            **dict.fromkeys(self._own_interfaces, "lo"),
            **dict.fromkeys(("RANK", "ROLE_RANK"), self._rank),
            **dict.fromkeys(("WORLD_SIZE", "ROLE_WORLD_SIZE"), self._ranks),
            "LOCAL_RANK": _local_rank(self._rank - node["first_rank"], start["gpus"]),
            "LOCAL_WORLD_SIZE": node["ranks"],
            "GROUP_RANK": node["rank"],
            "GROUP_WORLD_SIZE": node["nodes"],
            "MASTER_ADDR": address,
            "MASTER_PORT": port,
            "TORCHELASTIC_RUN_ID": start["trial"],
            "TORCHELASTIC_RESTART_COUNT": start.get("rescale_count", 0),
            "TORCHELASTIC_USE_AGENT_STORE": has_store,
        }
        os.environ.update({name: str(value) for name, value in variables.items()})
        rank_variables.tell_libraries(self._rank)
        if self._ranks > 1:
            self._heartbeat.start()

    def prepare_torch(self, timeout_s: float) -> None:
        """Have torch wait longer for a slow rank than the agent, whose error names that rank."""
        longer = timedelta(seconds=min(timeout_s + _TIMEOUT_MARGIN_SECONDS, _MAX_TIMEOUT_SECONDS))

        def extend(module: Any) -> None:
            torch_version.warn_if_unsupported()
            for name in ("default_pg_timeout", "default_pg_nccl_timeout"):
                setattr(module, name, max(getattr(module, name, None) or longer, longer))

        import_watch.once_imported("torch.distributed.distributed_c10d", extend)

    def agree_on_output(self, has_output: bool) -> bool:
        """Wait until every rank has returned, and return whether rank 0 returned metrics."""
        return bool(self._client.gather("has returned", has_output)[0])

    def leave(self, *, is_reused: bool) -> None:
        self._left.set()
        if self._heartbeat.is_alive():
            self._heartbeat.join()
        rank_info.of_trial = None
        for name in self._own_interfaces:
            os.environ.pop(name, None)
        if is_reused and (distributed := rank_info.distributed()):
            distributed.destroy_process_group()
            if package := sharding.tensor_package():
                debug = importlib.import_module(f"{package.__name__}.debug")
                # This cache refers to meshes, and so to the process groups just destroyed.
                getattr(debug, "_clear_sharding_prop_cache", bool)()

    def _open_rendezvous(self, address: str) -> tuple[int, bool]:
        """Open the rendezvous port, and return it with whether torch's store listens there.

        The store is started here because a rank that connects too early backs off for half a
        second.
        """
        import socket

        self._rendezvous = reserved = socket.socket()
        reserved.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
        reserved.bind((address, 0))
        port: int = reserved.getsockname()[1]
        store = getattr(sys.modules.get("torch.distributed"), "TCPStore", None)
        if store:
            # The default server takes no open socket before torch 2.8. Its clients are the same.
            is_old = torch_version.is_before(2, 8) and not torch_version.is_before(2, 4)
            self._rendezvous = store(
                address,
                port,
                is_master=True,
                wait_for_workers=False,
                master_listen_fd=reserved.detach(),
                **({"use_libuv": False} if is_old else {}),
            )
        return port, store is not None

    def _send_heartbeats(self, thread: int) -> None:
        while not self._left.wait(_HEARTBEAT_SECONDS):
            frame = sys._current_frames().get(thread)
            file = frame.f_code.co_filename if frame else ""
            blocked = any(part in file for part in _COLLECTIVE_PATHS)
            status = {"collectives": _collectives(), "blocked": blocked, "at": _user_line(frame)}
            self._client.notify({"op": "pulse", **status})


def _local_rank(place_on_node: int, gpus: str) -> int:
    """Code picks its device by LOCAL_RANK, so that has to name one that the rank sees."""
    return place_on_node % len(gpus.split(",")) if gpus else place_on_node


def _collectives() -> int:
    try:
        return int(rank_info.distributed().group.WORLD._get_sequence_number_for_group())
    except (AttributeError, RuntimeError):
        return 0  # There is no process group, or its backend does not count.


def _user_line(frame: FrameType | None) -> str:
    while frame:
        file = frame.f_code.co_filename
        if not (file.startswith(_LIBRARIES) or "-packages/" in file):
            return f"{os.path.basename(file)}:{frame.f_lineno}"
        frame = frame.f_back
    return ""


def explain_failure(error: dict[str, Any]) -> dict[str, Any]:
    """Add flags that tell whether the error merely follows from another rank's failure."""
    message = error["message"]
    return {
        **error,
        "lost_peer": any(words in message for words in _LOST_PEER_MESSAGES),
        "timed_out": "timed out" in message.lower(),
    }
