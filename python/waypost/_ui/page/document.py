"""Joins the page's assets and an experiment's data into one HTML document."""

import base64
import hashlib
import json
import os
from importlib import resources
from typing import Any

from waypost._buckets import shown_path

_SCRIPTS = (
    "dom",
    "format",
    "model",
    "filter",
    "table",
    "scales",
    "plot",
    "trials",
    "curves",
    "parallel",
    "timeline",
    "lineage",
    "checkpoints",
    "detail",
    "header",
    "main",
)


def render(path: str, data: bytes, **about: Any) -> bytes:
    """Build the page. `about` has the trials' `texts` for a file, or a `version` for a server."""
    style = _asset("page.css")
    script = b'"use strict";\n' + b"".join(_asset(f"{name}.js") for name in _SCRIPTS)
    # The policy forbids a report any request, and lets a served page ask only its own server.
    policy = (
        f"default-src 'none'; script-src {_hash(script)}; style-src {_hash(style)}; img-src data:; "
        "base-uri 'none'; form-action 'none'" + "; connect-src 'self'" * ("version" in about)
    )
    about.update(name=os.path.basename(path), path=shown_path(path))
    return b"".join(
        [
            b'<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n',
            b'<meta http-equiv="Content-Security-Policy" content="%s">\n' % policy.encode(),
            b'<meta name="viewport" content="width=device-width, initial-scale=1">\n',
            b'<link rel="icon" href="data:,"><title>Waypost</title>\n',
            b"<style>%s</style></head><body>\n" % style,
            _asset("body.html"),
            _data_block(b"about", json.dumps(about).encode()),
            _data_block(b"data", data),
            b"<script>%s</script></body></html>\n" % script,
        ]
    )


def _asset(name: str) -> bytes:
    # The asset is read as text, since a browser normalises line ends before it hashes a script.
    return (resources.files("waypost._ui.page") / "assets" / name).read_text("utf-8").encode()


def _hash(source: bytes) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source).digest()).decode()}'"


def _data_block(name: bytes, encoded: bytes) -> bytes:
    """Embed JSON with each "<" escaped, so that no text in it can close the element."""
    inert = encoded.replace(b"<", rb"\u003c")
    return b'<script type="application/json" id="%s">%s</script>\n' % (name, inert)
