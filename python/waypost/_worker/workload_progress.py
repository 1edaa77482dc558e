"""What `tune.workloads` adds to a trial's loop."""

import contextlib
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any

from waypost._checkpoint import Checkpoint
from waypost._util.paths import removed_unless_taken


@dataclass
class WorkloadProgress:
    """How things will stand once the present step is over."""

    place: dict[str, Any]
    is_done: bool
    saves_best: bool
    is_due: bool = False  # A checkpoint is.


class SavedByFunction:
    """Takes the place of `Tracked` in a trial that writes its state as files, and loads them."""

    def __init__(self, save: Callable[[str], object] | None, lend: Callable[[], str]) -> None:
        self._save = save
        self._lend = lend

    @contextlib.contextmanager
    def checkpoint(self) -> Iterator[Checkpoint]:
        with removed_unless_taken(self._lend()) as directory:
            if self._save:
                self._save(directory)
            yield Checkpoint.from_directory(directory)

    def first_of(self, kind: type) -> None:
        """It has no objects, nor random states."""

    def restore_random_states(self, steps_done: int) -> None: ...

    def forget_saved(self) -> None: ...
