"""Stands between a client and an S3 server, and fails as `fault` says."""

import http.client
import http.server
import socket
import struct
import threading
import time

SLOW_DOWN = b'<?xml version="1.0"?><Error><Code>SlowDown</Code></Error>'
ACCESS_DENIED = b'<?xml version="1.0"?><Error><Code>AccessDenied</Code></Error>'
EXPIRED_TOKEN = b'<?xml version="1.0"?><Error><Code>ExpiredToken</Code></Error>'


class FaultyProxy(http.server.ThreadingHTTPServer):
    request_queue_size = 128

    def __init__(self, server_port):
        super().__init__(("127.0.0.1", 0), Handler)
        self.port, self.upstream = self.server_address[1], server_port
        self.reset()

    def reset(self):
        # From a request to "503", "403", "expired", "reset", "lose reply", "delay" or None.
        self.fault = lambda request: None
        self.passed = []

    def __enter__(self):
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()
        return self

    def __exit__(self, *exception):
        self.shutdown()
        self.server_close()

    def handle_error(self, request, client_address):
        """Clients get killed."""


class Handler(http.server.BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def relay(self):
        body = self.read_body()
        fault = self.server.fault(self)
        if fault == "503":
            return self.answer(503, [("Content-Length", len(SLOW_DOWN))], SLOW_DOWN)
        if fault == "403":
            return self.answer(403, [("Content-Length", len(ACCESS_DENIED))], ACCESS_DENIED)
        if fault == "expired":
            return self.answer(400, [("Content-Length", len(EXPIRED_TOKEN))], EXPIRED_TOKEN)
        if fault == "reset":
            return self.reset()
        time.sleep(0.2 * (fault == "delay"))
        upstream = http.client.HTTPConnection("127.0.0.1", self.server.upstream)
        upstream.request(self.command, self.path, body, dict(self.headers))
        reply = upstream.getresponse()
        data = reply.read()
        upstream.close()
        self.server.passed.append((self.command, self.path, len(body)))
        if fault == "lose reply":
            return self.reset()
        headers = {name.lower(): value for name, value in reply.getheaders()}
        if headers.pop("transfer-encoding", None):
            headers["content-length"] = len(data)
        return self.answer(reply.status, headers.items(), data)

    do_GET = do_PUT = do_POST = do_HEAD = do_DELETE = relay

    def read_body(self):
        if self.headers["Transfer-Encoding"] != "chunked":
            return self.rfile.read(int(self.headers["Content-Length"] or 0))
        body = b""
        while True:
            body += (line := self.rfile.readline())
            body += self.rfile.read((size := int(line, 16)) + 2)
            if size == 0:
                return body

    def answer(self, status, headers, data):
        self.send_response_only(status)
        for name, value in headers:
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(b"" if self.command == "HEAD" else data)

    def reset(self):
        self.connection.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 0))
        self.close_connection = True

    def log_message(self, *arguments):
        pass
