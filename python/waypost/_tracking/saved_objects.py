"""The checkpoint that a run resumes from, of which each object is read as it is tracked."""

import contextlib
from typing import Any

from waypost._checkpoint import Checkpoint, loading, placement
from waypost._checkpoint.contents import Resumed
from waypost._checkpoint.reading import Reading
from waypost._tracking import devices, rank_state
from waypost._util.errors import UsageError


class SavedObjects:
    """Keeps the checkpoint open until all its objects have been read."""

    def __init__(self, checkpoint: Checkpoint) -> None:
        self._checkpoint = checkpoint
        with contextlib.ExitStack() as opened:
            reader = opened.enter_context(checkpoint._open_dict())
            root, records = loading.outline_and_records(reader)
            self._unread: dict[Any, Any] = loading.unwrap(root)
            self._reading = Reading(reader)
            on_devices = self._reading.load(records.get("devices", {}))
            devices.mark({**self._unread, loading.RANDOM_STATES_KEY: records}, on_devices)
            self.records: dict[str, Any] = self._reading.load(records)
            rank_state.require_same_size(self.records.get("per_rank", {}))
            self._records_outline = records
            if isinstance(contents := checkpoint._contents, Resumed):
                contents.before_release = self.read_rest
                opened.callback(setattr, contents, "before_release", None)
            self._opened = opened.pop_all()

    def take(self, objects: dict[str, Any], others: list[Any]) -> dict[str, Any]:
        """The objects' saved states, whose tensors are already in the objects where they can be.

        `others` are the objects that were restored before.
        """
        for name in (name for name in objects if name not in self._unread):
            raise UsageError(
                f"The run resumes from {self._checkpoint}, which has no '{name}'. Track the same "
                "names as before, or start again under another name."
            )
        nodes = {name: self._unread.pop(name) for name in objects}
        elsewhere = [self._unread, self._records_outline]
        nodes = placement.place(objects, nodes, unread=elsewhere, others=others, is_new=True)
        states: dict[str, Any] = self._reading.load(nodes)
        if self.is_all_taken:
            self._reading.forget()
            self.close()
        return states

    @property
    def is_all_taken(self) -> bool:
        return not self._unread

    def read_rest(self) -> None:
        """Read the objects that may yet be tracked, and let go of the checkpoint."""
        self._reading.read_ahead(self._unread)
        self.close()

    def close(self) -> None:
        self._opened.close()
