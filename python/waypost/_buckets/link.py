"""Tells a slow transfer from a stalled one, by the kernel's counters for TCP connections.

obstore says nothing of a request until it has ended, and on a slow link that takes minutes.
"""

import contextlib
import ctypes
import dataclasses
import math
import os
import socket
import stat
import struct
import threading
import time
from collections.abc import Callable, Collection, Iterator
from typing import ClassVar

_SAMPLE_SECONDS = 0.15
# Of Linux's tcp_info: tcpi_last_data_sent, tcpi_last_data_recv, tcpi_bytes_acked and
# tcpi_bytes_received.
_TCP_INFO = struct.Struct("44x I 4x I 64x Q Q")
# A Python socket around another library's descriptor could change its blocking mode.
_libc = ctypes.CDLL(None)


@dataclasses.dataclass
class Connection:
    """Its times are those of `time.monotonic`. It carries one request at a time."""

    last_send: float
    last_receive: float  # A request that is being sent began no earlier than this.
    acknowledged: int
    received: int
    # The way that its bytes last went, as (out, in), and when they last went that way again.
    direction: tuple[bool, bool] = (False, False)
    moved_at: float = -math.inf

    def follow(self, earlier: "Connection", now: float) -> None:
        """Small requests and their answers go both ways, so they do not count as a transfer."""
        grown = self.acknowledged > earlier.acknowledged, self.received > earlier.received
        self.direction = grown if any(grown) else earlier.direction
        is_transfer = grown[0] != grown[1] and grown == earlier.direction
        self.moved_at = now if is_transfer else earlier.moved_at


class Link:
    """This process's connections to the given ports. Any thread may use it."""

    # The long transfers of all links, since they share the machine's network.
    _transfers: ClassVar[set[object]] = set()

    def __init__(self, ports: Callable[[], Collection[int]]) -> None:
        self._ports = ports
        self._lock = threading.Lock()
        self._connections: dict[int, Connection] = {}
        self._sampled_at = -math.inf
        self._uploads = 0
        self.sent_by_each = 0.0  # It grows as a running upload does, if all get an equal share.

    @contextlib.contextmanager
    def transfer(self) -> Iterator[None]:
        self._transfers.add(token := object())
        try:
            yield
        finally:
            self._transfers.discard(token)

    @contextlib.contextmanager
    def upload(self, stall_seconds: float) -> Iterator["UploadWatch"]:
        with self._lock:
            self._uploads += 1
        try:
            with self.transfer():
                yield UploadWatch(self, stall_seconds)
        finally:
            with self._lock:
                self._uploads -= 1

    def connections(self) -> list[Connection]:
        with self._lock:
            if (now := time.monotonic()) - self._sampled_at >= _SAMPLE_SECONDS:
                earlier, self._connections = self._connections, dict(self._sample())
                for inode in earlier.keys() & self._connections.keys():
                    (later := self._connections[inode]).follow(earlier[inode], now)
                    if later.moved_at == now and self._uploads:
                        sent = later.acknowledged - earlier[inode].acknowledged
                        self.sent_by_each += sent / self._uploads
                self._sampled_at = now
            return list(self._connections.values())

    def is_moving(self) -> bool:
        """Whether a long transfer, up or down, has moved within the last second."""
        if not self._transfers:
            return False  # Whatever moves is the user's, such as a dataset that is streamed.
        return any(time.monotonic() - each.moved_at < 1 for each in self.connections())

    def _sample(self) -> Iterator[tuple[int, Connection]]:
        ports = self._ports()
        for descriptor, inode in _open_sockets():
            if _peer_port(descriptor) in ports and (found := _counters(descriptor)):
                yield inode, found


class UploadWatch:
    """Decides whether one upload has stalled. Which connections carry it is not known."""

    def __init__(self, link: Link, stall_seconds: float) -> None:
        self._link, self._stall_seconds = link, stall_seconds
        self._began = self._last_request = self._own_moved = self._any_moved = time.monotonic()
        self._sent_before = link.sent_by_each

    def estimate_sent(self) -> int:
        return int(self._link.sent_by_each - self._sent_before)

    def note_request(self) -> None:
        """Call this when the upload begins another request."""
        self._last_request = self._own_moved = time.monotonic()

    def has_stalled(self) -> bool:
        connections, now = self._link.connections(), time.monotonic()
        if not connections:  # The kernel does not tell, as under gVisor.
            self._own_moved = now
        for each in connections:
            self._any_moved = max(self._any_moved, each.moved_at)
            # A request that began well after this upload's last is another's, or a retry.
            if each.last_receive <= self._last_request + self._stall_seconds / 4:
                self._own_moved = max(self._own_moved, each.moved_at)
        long_ago = now - self._stall_seconds
        has_silent_request = any(
            max(each.last_receive, self._began - 1) < each.last_send < long_ago
            for each in connections
        )
        return self._own_moved < long_ago and (has_silent_request or self._any_moved < long_ago)


def _open_sockets() -> Iterator[tuple[int, int]]:
    """The descriptor and the inode of each."""
    with contextlib.suppress(OSError):
        for descriptor in map(int, os.listdir("/proc/self/fd")):
            with contextlib.suppress(OSError):
                if stat.S_ISSOCK((info := os.fstat(descriptor)).st_mode):
                    yield descriptor, info.st_ino


def _peer_port(descriptor: int) -> int | None:
    address, size = ctypes.create_string_buffer(128), ctypes.c_uint32(128)
    if _libc.getpeername(descriptor, address, ctypes.byref(size)):
        return None
    family, port = struct.unpack_from("HH", address)
    return socket.ntohs(port) if family in (socket.AF_INET, socket.AF_INET6) else None


def _counters(descriptor: int) -> Connection | None:
    info, size = ctypes.create_string_buffer(_TCP_INFO.size), ctypes.c_uint32(_TCP_INFO.size)
    if _libc.getsockopt(descriptor, socket.SOL_TCP, socket.TCP_INFO, info, ctypes.byref(size)):
        return None
    sent_ms_ago, received_ms_ago, acknowledged, received = _TCP_INFO.unpack(info.raw)
    now = time.monotonic()
    connection = Connection(
        now - sent_ms_ago / 1e3, now - received_ms_ago / 1e3, acknowledged, received
    )
    return connection if acknowledged else None
