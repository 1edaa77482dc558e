"""Finds the experiments and the managers' runs in a storage path."""

import contextlib
import os

from waypost import _core
from waypost._buckets import cache_bytes, is_cached
from waypost._util.errors import UsageError, WaypostError

# A directory without one of these is not listed, since it might be a large set of other files.
_MARKS_OF_A_RUN = ("journal", ".waypost-leases")


def run_at(path: str) -> _core.RunDirectory | None:
    """The directory, if it is a CheckpointManager's."""
    # A training script may keep a file of its own that is named experiment.json.
    with contextlib.suppress(UsageError):
        if _core.holds_experiment(path):
            return None
    directory = _core.RunDirectory(path, cache_bytes())
    return directory if directory.exists() else None


def experiments_in(path: str) -> list[str]:
    """The names of both, in order. Neither holds any others, and a bucket is not searched."""
    if is_cached(path) or _is_listed(path) or not os.access(path, os.R_OK):
        return []
    names = os.listdir(path) if os.path.isdir(path) else []
    return sorted(name for name in names if _is_listed(os.path.join(path, name)))


def _is_listed(path: str) -> bool:
    if os.path.isfile(os.path.join(path, "experiment.json")):
        return True
    if not any(os.path.isdir(os.path.join(path, mark)) for mark in _MARKS_OF_A_RUN):
        return False
    try:
        return run_at(path) is not None
    except WaypostError:
        return False
