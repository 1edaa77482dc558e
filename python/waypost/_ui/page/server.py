"""Serves the page live and read-only, to this machine alone. No URL names a file."""

import contextlib
import functools
import json
import re
import urllib.parse
from collections.abc import Callable
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from typing import Any

from waypost._ui.page.document import render
from waypost._ui.page.feed import Feed
from waypost._ui.page.listing import Listing
from waypost._ui.page.texts import read_texts
from waypost._ui.storage_path import experiments_in
from waypost._util.errors import UsageError, WaypostError

# Any port, since a tunnel may forward from another.
_OWN_HOST = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_TEXTS_ROUTE = re.compile(r"/texts/([0-9]{1,9})")
_EXPERIMENT_ROUTE = re.compile(r"/experiments/([^/]+)(/.*)")
_MAX_TEXT_BYTES = 512 << 10
_HEADERS = {
    "Cache-Control": "no-store",
    "Content-Security-Policy": "frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",
    "X-Content-Type-Options": "nosniff",
}


def serve(path: str, port: int, on_ready: Callable[[str], None]) -> None:
    """Serve on 127.0.0.1 until a KeyboardInterrupt, which is passed on. Port 0 is any free one."""
    if not 0 <= port <= 65535:
        raise UsageError(f"The port must be from 0 to 65535, not {port}.")
    handler = functools.partial(_Handler, Listing(path) if experiments_in(path) else Feed(path))
    try:
        server = ThreadingHTTPServer(("127.0.0.1", port), handler)
    except OSError as error:
        raise UsageError(
            f"Cannot listen on port {port}: {error.strerror}. Choose another, or 0 for any."
        ) from None
    with server:
        on_ready(f"http://127.0.0.1:{server.server_port}/")
        server.serve_forever()


class _Handler(BaseHTTPRequestHandler):
    timeout = 60

    def __init__(self, source: Feed | Listing, *arguments: Any) -> None:
        self._source = source
        with contextlib.suppress(ConnectionError):  # The tab was closed.
            super().__init__(*arguments)

    def do_GET(self) -> None:
        # Another site can point its own name at 127.0.0.1, but cannot change this header.
        hosts = self.headers.get_all("Host") or []
        if len(hosts) != 1 or not _OWN_HOST.fullmatch(hosts[0]):
            self._refuse(HTTPStatus.FORBIDDEN, "Open this page as 127.0.0.1 or localhost.")
            return
        route = self.path.partition("?")[0]
        try:
            if isinstance(self._source, Listing):
                self._route_storage(self._source, route)
            else:
                self._route_experiment(self._source, route)
        except WaypostError as error:
            self._refuse(HTTPStatus.SERVICE_UNAVAILABLE, str(error))

    def log_message(self, format: str, *arguments: Any) -> None:
        """Log nothing, since the page polls every second and would fill the terminal."""

    def _route_storage(self, listing: Listing, route: str) -> None:
        inner = _EXPERIMENT_ROUTE.fullmatch(route)
        if route == "/":
            rows = json.dumps(listing.rows()).encode()
            self._send(
                HTTPStatus.OK, "text/html", render("storage", listing.path, rows, version="")
            )
        elif route == "/data":
            self._send_json(listing.rows())
        elif inner and (
            feed := listing.feed(urllib.parse.unquote(inner[1], errors="surrogateescape"))
        ):
            self._route_experiment(feed, inner[2])
        else:
            self._refuse(HTTPStatus.NOT_FOUND, "There is no such page.")

    def _route_experiment(self, feed: Feed, route: str) -> None:
        path, last = feed.path, feed.last
        texts = _TEXTS_ROUTE.fullmatch(route)
        if route == "/":
            page = render(feed.page, path, last.data, version=last.version)
            self._send(HTTPStatus.OK, "text/html", page)
        elif route == "/data":
            newest = feed.newest()
            tag = f'"{newest.version}"'
            if self.headers["If-None-Match"] == tag:
                self._send(HTTPStatus.NOT_MODIFIED, "application/json", b"", ETag=tag)
            else:
                self._send(HTTPStatus.OK, "application/json", newest.data, ETag=tag)
        elif route == "/importances":
            self._send_json(feed.importances())
        elif texts and int(texts[1]) < len(last.index["trials"]):
            self._send_json(read_texts(path, last.index, int(texts[1]), _MAX_TEXT_BYTES))
        else:
            self._refuse(HTTPStatus.NOT_FOUND, "There is no such page.")

    def _send_json(self, value: Any) -> None:
        self._send(HTTPStatus.OK, "application/json", json.dumps(value).encode())

    def _refuse(self, status: HTTPStatus, reason: str) -> None:
        self._send(status, "text/plain", reason.encode(errors="replace"))

    def _send(self, status: HTTPStatus, kind: str, body: bytes, **headers: str) -> None:
        self.send_response(status)
        self.send_header("Content-Type", f"{kind}; charset=utf-8")
        self.send_header("Content-Length", str(len(body)))
        for name, value in {**_HEADERS, **headers}.items():
            self.send_header(name, value)
        self.end_headers()
        self.wfile.write(body)
