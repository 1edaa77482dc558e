"""Warns of work that spans the end of a step in objects that no checkpoint holds."""

import gc
import sys
from typing import Any

from waypost._util.user_warnings import warn

_ITERATORS = ("_SingleProcessDataLoaderIter", "_MultiProcessingDataLoaderIter")


class LoaderPasses:
    """Finds a pass over torch's own DataLoader that goes on from one step to the next."""

    def __init__(self) -> None:
        self._earlier: dict[int, int] = {}
        self._references_when_none: list[int] = []

    def look(self, tracked: set[int], *, tracks_loader: bool) -> None:
        """A tracked loader may have such an iterator inside it, and then saves its place."""
        module = sys.modules.get("torch.utils.data.dataloader")
        if not module or tracks_loader:
            return
        # `zip` and generators hold an iterator where no variable shows it.
        kinds = tuple(getattr(module, name) for name in _ITERATORS)
        earlier, self._earlier = self._earlier, {}
        # Each iterator refers to its class, so the slow search is skipped while there is none.
        references = list(map(sys.getrefcount, kinds))
        if references == self._references_when_none:
            return
        found = [each for each in gc.get_referrers(*kinds) if type(each) in kinds]
        self._references_when_none = [] if found else references
        for each in found:
            if id(each) in tracked:
                continue
            batches = self._earlier[id(each)] = getattr(each, "_num_yielded", 0)
            if 0 < earlier.get(id(each), 0) < batches:
                warn(
                    "batches",
                    "A pass over a torch DataLoader goes on from step to step, and a resume would "
                    "start it over. Track an elastic.DataLoader or torchdata's StatefulDataLoader "
                    "in its place.",
                )


def warn_of_accelerator(found: dict[str, Any], tracked: set[int]) -> None:
    """An Accelerator counts the batches whose gradients have accumulated."""
    kind = getattr(sys.modules.get("accelerate.accelerator"), "Accelerator", ())
    for name, value in found.items():
        if (
            isinstance(value, kind)
            and id(value) not in tracked
            and value.step % value.gradient_accumulation_steps
        ):
            warn(
                "untracked",
                f"The Accelerator '{name}' is accumulating gradients when the step ends, and a "
                f"resume would reset its count. Add {name}={name} to track().",
                name,
            )
