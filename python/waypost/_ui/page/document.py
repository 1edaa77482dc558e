"""Joins the page's assets and an experiment's data into one HTML document."""

import base64
import hashlib
import json
import os
from importlib import resources
from typing import Any

from waypost._buckets import shown_path
from waypost._charts.binder import load_templates

_SHARED_SCRIPTS = "dom format address data binder plot run_curves table controls frame"
_SCRIPTS = {
    "experiment": "model filter trials chart timeline lineage checkpoints detail header main",
    "run": "run",
    "storage": "storage",
}
_PLOTLY = "plotly/plotly.min.js"


def render(page: str, path: str, data: bytes, **about: Any) -> bytes:
    """Build the page of an "experiment", a manager's "run" or a "storage" path.

    `about` has the `texts` and `importances` for a file, or a `version` for a server.
    """
    style, plotly = _asset("page.css"), _asset(_PLOTLY)
    names = f"{_SHARED_SCRIPTS} {_SCRIPTS[page]}".split()
    script = b'"use strict";\n' + b"".join(_asset(f"{name}.js") for name in names)
    # The policy forbids a report any request, and lets a served page ask only its own server.
    # Plotly makes styles of its own, and a blob when a chart is saved as a picture.
    policy = (
        f"default-src 'none'; script-src {_hash(plotly)} {_hash(script)}; "
        "style-src 'unsafe-inline'; img-src data: blob:; base-uri 'none'; form-action 'none'"
    ) + "; connect-src 'self'" * ("version" in about)
    about.update(name=os.path.basename(path), path=shown_path(path))
    return b"".join(
        [
            b'<!doctype html>\n<html lang="en"><head><meta charset="utf-8">\n',
            b'<meta http-equiv="Content-Security-Policy" content="%s">\n' % policy.encode(),
            b'<meta name="viewport" content="width=device-width, initial-scale=1">\n',
            b'<link rel="icon" href="data:,"><title>Waypost</title>\n',
            b"<style>%s</style></head><body>\n" % style,
            _asset(f"{page}.html"),
            _data_block(b"about", json.dumps(about).encode()),
            _data_block(b"data", data),
            _data_block(b"templates", json.dumps(load_templates()).encode()),
            b'<script type="text/plain" id="plotly">%s</script>\n' % plotly,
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
