"""A rank's own copy of the checkpoint."""

import os
import shutil

from waypost import _core
from waypost._checkpoint import Checkpoint


class PrivateCopy(str):
    """A directory's path. It is removed when a `with` block ends, or else when the trial does."""

    __slots__ = ()

    def __enter__(self) -> str:
        return str(self)

    def __exit__(self, *exception: object) -> None:
        shutil.rmtree(os.path.dirname(self), ignore_errors=True)


def make_private_copy(checkpoint: Checkpoint | None, parent: str, rank: int) -> PrivateCopy:
    """Copy the checkpoint into a subdirectory of `parent`.

    `parent` is a staging directory, which a report would move. A report copies a subdirectory.
    """
    copy = PrivateCopy(os.path.join(parent, f"rank_{rank}"))
    os.mkdir(copy)
    if checkpoint:
        _core.relocate_tensorflow_states(checkpoint.to_directory(str(copy)))
    return copy
