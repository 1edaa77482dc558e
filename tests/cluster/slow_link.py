"""A slow link between a client and a server on loopback, which all its connections share."""

import contextlib
import socket
import socketserver
import threading
import time

PACKET_BYTES = 4096


class SlowLink(socketserver.ThreadingTCPServer):
    daemon_threads = True
    request_queue_size = 128

    def __init__(self, server_port, megabits):
        self.upstream, self.bytes_per_second = server_port, megabits * 1e6 / 8
        # Takes "up" or "down" and the bytes that one connection has passed that way, and gives
        # "stall", "reset" or None.
        self.fault = lambda way, passed: None
        self.passed = {"up": 0, "down": 0}
        self.closed = threading.Event()
        self._lock, self._free_at = threading.Lock(), {"up": 0, "down": 0}
        super().__init__(("127.0.0.1", 0), Relay)
        self.url = f"http://127.0.0.1:{self.server_address[1]}"

    def server_bind(self):
        # A link holds few bytes, where the kernel would take megabytes for a slow reader.
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, PACKET_BYTES)
        self.socket.setsockopt(socket.SOL_TCP, socket.TCP_MAXSEG, 1400)
        super().server_bind()

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.closed.set()
        self.shutdown()
        self.server_close()

    def carry(self, way, count):
        with self._lock:
            self.passed[way] += count
            start = max(self._free_at[way], time.monotonic() - 0.05)
            due = self._free_at[way] = start + count / self.bytes_per_second
        time.sleep(max(0, due - time.monotonic()))


class Relay(socketserver.BaseRequestHandler):
    def handle(self):
        with socket.create_connection(("127.0.0.1", self.server.upstream)) as upstream:
            for each in (upstream, self.request):
                each.setsockopt(socket.SOL_TCP, socket.TCP_NODELAY, 1)
            down = threading.Thread(
                target=self.pump, args=["down", upstream, self.request], daemon=True
            )
            down.start()
            self.pump("up", self.request, upstream)
            down.join()

    def pump(self, way, source, target):
        passed = 0
        with contextlib.suppress(OSError):
            while data := source.recv(PACKET_BYTES):
                if fault := self.server.fault(way, passed):
                    self.server.closed.wait(None if fault == "stall" else 0)
                    break
                self.server.carry(way, len(data))
                target.sendall(data)
                passed += len(data)
        for each in (source, target):
            with contextlib.suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
