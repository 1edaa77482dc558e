"""Warns where a resumed Trainer would see other batches than an unbroken one."""

from collections.abc import Mapping
from typing import Any

import torch

from waypost import _core
from waypost._util import random_state, user_warnings


def warn_if_batches_are_random(loader: Any) -> None:
    """Call this at a resume in mid-epoch, where the Trainer restores random states late."""
    loader = getattr(loader, "base_dataloader", loader)
    with random_state.seeded(0):
        before = random_state.plain_global_states()
        first, second = (_digest(loader.collate_fn([loader.dataset[0]])) for _ in range(2))
        is_random = first != second or before != random_state.plain_global_states()
    if is_random:
        user_warnings.warn(
            "batches",
            "The train_dataset or the data_collator draws random numbers, and draws others after "
            "this resume in mid-epoch than in an unbroken run. Save and evaluate by epoch.",
        )


class Stream:
    """Stands in for the training loader's `collate_fn`.

    The Trainer reads a stream again up to its place, so this sees the skipped batches too.
    """

    def __init__(self, loader: Any) -> None:
        loader = getattr(loader, "base_dataloader", loader)
        self._name = type(getattr(loader.dataset, "dataset", loader.dataset)).__name__
        self._has_length = hasattr(getattr(loader.dataset, "dataset", loader.dataset), "__len__")
        self._has_workers = loader.num_workers > 0
        self._collate = loader.collate_fn
        self._count = 0
        self._last: Any = None
        self._expected: tuple[int, str] | None = None
        self._states_at_first: Any = None
        if not self._has_workers:
            loader.collate_fn = self

    def __call__(self, samples: Any) -> Any:
        batch = self._collate(samples)
        # A shallow copy, since the Trainer takes entries such as the labels out of a batch.
        self._count, self._last = self._count + 1, dict(batch) if _is_dict(batch) else batch
        if self._expected and self._count == 1:
            self._states_at_first = random_state.plain_global_states()
        if self._expected and self._count == self._expected[0]:
            if self._states_at_first != random_state.plain_global_states():
                self._warn("it or its collator draws from the global random generators")
            elif self.place() != self._expected:
                self._warn("it gave other samples when it was read again")
            self._expected = None
        return batch

    def place(self) -> tuple[int, str]:
        """How many batches this pass has read, and a digest of the last."""
        return self._count, _digest(self._last)

    def begin_pass(self) -> None:
        if self._expected and self._count:
            self._warn("it ended sooner when it was read again")
            self._expected = None
        self._count = 0

    def check_resume(self, place: tuple[int, str] | None, args: Any, epoch: float) -> None:
        """Warn now, or once the stream has been read up to `place`, if it does not go on there."""
        if self._has_length and epoch % 1 == 0:
            return
        if args.ignore_data_skip:
            self._warn("ignore_data_skip starts it again")
        elif not self._has_length and epoch >= 1:
            self._warn("the Trainer does not know its place after the first pass or max_steps")
        elif self._has_workers:
            self._warn("what it gives in dataloader_num_workers processes cannot be checked")
        elif place and place[0]:
            self._expected = place

    def _warn(self, reason: str) -> None:
        user_warnings.warn(
            "stream",
            f"The train_dataset {self._name} may give other samples after this resume than in an "
            f"unbroken run, because {reason}. A dataset with a length and indexes keeps its place.",
            self._name,
        )


def _is_dict(value: Any) -> bool:
    return isinstance(value, Mapping)


def _digest(value: Any) -> str:
    if _is_dict(value):
        value = list(value.values())
    if isinstance(value, list | tuple):
        data = "".join(map(_digest, value)).encode()
    elif isinstance(value, torch.Tensor) and value.layout == torch.strided:
        data = value.detach().cpu().flatten().contiguous().view(torch.uint8).numpy().tobytes()
    else:
        data = repr(value).encode() if isinstance(value, str | int | float) else b""
    return _core.hash_bytes(data)
