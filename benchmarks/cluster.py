"""Searches on a cluster."""

import json
import subprocess
import tempfile
from collections.abc import Iterator

from harness import SCRATCH, Row
from search import rate, rate_row


def on_ray() -> Iterator[Row]:
    for slots in (4, 8):
        cluster = {"reuse": True, "nodes": 2, "slots": slots}
        ours = rate("waypost", "empty_trials", trials=8000, **cluster)
        ray = rate("ray", "empty_trials", trials=600, **cluster)
        yield rate_row(f"Empty trials with reuse, {slots} slots on 2 Ray nodes", ours, "Ray", ray)


def slots() -> Iterator[Row]:
    with tempfile.TemporaryDirectory(dir=SCRATCH) as journal:
        options = json.dumps({"slots": 10_000, "seconds": 60, "journal": journal})
        figures = json.loads(subprocess.check_output(["cluster_simulation", options]))
    outcome = f"slots train {figures['busy']:.1%}, on {figures['cpu']:.0%} of a core"
    yield f"10,000 simulated slots, {figures['trials']:,} trials", outcome, "", ""


GROUPS = (on_ray, slots)
