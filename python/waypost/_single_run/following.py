"""Waits for the checkpoints that another process saves into a manager's directory."""

import math
import os
import time
from collections.abc import Iterator
from typing import Any

from waypost import _buckets, _core
from waypost._checkpoint import Checkpoint
from waypost._single_run.labels import OpenEngine, checkpoint_at

_POLL_SECONDS = 0.2
_BUCKET_POLL_SECONDS = 5


def follow(
    reading: OpenEngine, directory: str, after: int | None, timeout: float | None
) -> Iterator[Checkpoint]:
    def is_wanted(fields: dict[str, Any]) -> bool:
        return after is None or bool(fields.get("step", math.inf) > after)

    pause = _BUCKET_POLL_SECONDS if _buckets.is_cached(directory) else _POLL_SECONDS
    next_id, waiting_since = 0, time.monotonic()
    with reading() as engine:
        history = engine.read_history(with_reports=False)
        # Those that are not wanted need not be verified.
        for _, fields in engine.entries(only_best=False):
            if is_wanted(fields):
                break
            next_id = fields["checkpoint"] + 1
    while True:
        with reading() as engine:
            # A run ends after its last commit, so the end is looked for first.
            is_finished = history.is_finished()
            choice = engine.choose_from(next_id)
        if choice is None:
            left = math.inf if timeout is None else waiting_since + timeout - time.monotonic()
            if is_finished or left <= 0:
                return
            time.sleep(min(pause, left))
            continue
        path, fields, chosen = choice
        next_id = fields["checkpoint"] + 1
        lease = _core.Lease.take(os.path.realpath(path))
        chosen.end()
        try:
            if is_wanted(fields):
                yield checkpoint_at(path, fields, chosen)
                waiting_since = time.monotonic()
        finally:
            lease.end()
