"""The functions that a trainable written for Ray 1.x or 2.0 calls."""

import contextlib
import inspect
from collections.abc import Iterator
from typing import Any

from waypost._worker import session
from waypost._worker.resources import PlacementGroupFactory
from waypost._worker.trial_api import get_context, staging_dir


@contextlib.contextmanager
def checkpoint_dir(step: Any) -> Iterator[str]:
    """As in Ray 1.x, a directory to fill. It is saved with the next report, or at the return.

    Until then, the same `step` gives the same directory, and another replaces it.
    """
    import shutil

    current = session.current
    if current is None:
        with staging_dir() as directory:
            yield directory
        return
    earlier = current.filled_directory
    is_same = earlier is not None and earlier.step == step
    path = earlier.path if earlier and is_same else current.new_staging_directory()
    # A report inside the block must not save a directory that is half written.
    current.filled_directory = None if is_same else earlier
    try:
        yield path
    except BaseException:
        shutil.rmtree(path, ignore_errors=True)
        raise
    if current.filled_directory:
        shutil.rmtree(current.filled_directory.path, ignore_errors=True)
    current.filled_directory = session.FilledDirectory(step, path)


def takes_checkpoint_dir(function: Any) -> bool:
    """Whether it has Ray 1.x's argument. One that has another default is the script's own."""
    try:
        parameter = inspect.signature(function).parameters.get("checkpoint_dir")
    except (TypeError, ValueError):
        return False
    return parameter is not None and (
        parameter.default is None or parameter.default is parameter.empty
    )


def checkpoint_argument() -> dict[str, str | None]:
    """The keyword for a function that `takes_checkpoint_dir`."""
    has_checkpoint = session.current and session.current.checkpoint
    return {"checkpoint_dir": str(get_context().private_copy()) if has_checkpoint else None}


def is_session_enabled() -> bool:
    """Whether this code runs in a trial."""
    return session.current is not None


def get_experiment_name() -> str:
    return get_context().get_experiment_name()


def get_local_rank() -> int:
    return get_context().get_local_rank()


def get_local_world_size() -> int:
    return get_context().get_local_world_size()


def get_node_rank() -> int:
    return get_context().get_node_rank()


def get_trial_dir() -> str:
    return get_context().get_trial_dir()


def get_trial_id() -> str:
    return get_context().get_trial_id()


def get_trial_name() -> str:
    return get_context().get_trial_name()


def get_trial_resources() -> PlacementGroupFactory:
    return get_context().get_trial_resources()


def get_world_rank() -> int:
    return get_context().get_world_rank()


def get_world_size() -> int:
    return get_context().get_world_size()
