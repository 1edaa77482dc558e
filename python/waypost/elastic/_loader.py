"""A data loader whose place in the epoch means the same at any number of ranks."""

from __future__ import annotations

import dataclasses
import functools
import math
import random
import time
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import torch.utils.data

from waypost import _core
from waypost._tracking import loop
from waypost._util import checks, rank_info
from waypost._util.errors import UsageError
from waypost._util.log import warn_once
from waypost._worker import session
from waypost.elastic import _draws
from waypost.elastic._sampled_order import SampledOrder

# The first batches of a pass wait for workers to start and caches to fill.
_UNTIMED_BATCHES = 2
_PROFILE_SECONDS = 1
# The means weigh about this many recent passes, so that they follow a change of hardware.
_TIMING_WINDOW = 200
_MAX_TIMINGS = 64


class Timings:
    """The mean time of a pass over a batch, by the number of nodes and ranks and the batch size."""

    def __init__(self, entries: list[dict[str, Any]] | None = None) -> None:
        self._entries = {(e["nodes"], e["ranks"], e["local_batch"]): dict(e) for e in entries or ()}

    def entries(self) -> list[dict[str, Any]]:
        return [dict(entry) for entry in self._entries.values()]

    def add(self, local_batch: int, seconds: float, waiting: float | None) -> None:
        """Record a pass.

        `waiting` is the time spent on averaging the gradients, if that is known.
        """
        key = rank_info.nodes(), rank_info.place()[1], local_batch
        entry = self._entries.pop(key, None) or dict(
            zip(("nodes", "ranks", "local_batch"), key, strict=True)
        )
        entry["count"] = min(entry.get("count", 0) + 1, _TIMING_WINDOW)
        seen = {"seconds": seconds}
        if waiting is not None:
            seen["compute_seconds"] = max(seconds - waiting, seconds / 1000)
        for name, value in seen.items():
            mean = entry.get(name, value)
            entry[name] = mean + (value - mean) / entry["count"]
        self._entries[key] = entry
        if len(self._entries) > _MAX_TIMINGS:
            del self._entries[next(iter(self._entries))]


class _Optimizer(Protocol):
    """What a loader needs of the AdaptiveOptimizer that trains on its batches."""

    _adapts: bool  # Whether the optimizer chooses the batch size.
    _passes: int  # How many batches have accumulated since the last step.
    _waited: float  # The seconds that the last batch waited for gradients to be averaged.

    def _begin_pass(self, samples: int, is_last: bool) -> float: ...
    def _current_batching(self) -> tuple[int, int]: ...
    def _profile(self) -> dict[str, Any]: ...


@dataclasses.dataclass
class _Place:
    epoch: int = 0
    turn: int = 0  # With larger batches, an epoch may take several passes over the data.
    position: int = 0  # An index into this pass's order of samples.
    progress: float = 0  # The epoch's progress, counted in samples of an initial-size batch.


class _RankBatches:
    """One rank's batches of indexes from a position on. torch's loader may prefetch from them."""

    def __init__(self) -> None:
        self.indexes = torch.empty(0)
        self.size = 1
        self._seed = self._position = 0

    def seek(self, order: torch.Tensor, position: int, size: int, seed: int) -> None:
        rank, ranks = rank_info.place()
        self._seed, self._position = seed, position
        # Rank r takes every `ranks`-th sample from position + r, so one position serves any number
        # of ranks. A rank that ends one sample short gets the order's r-th sample again.
        self.indexes, self.size = order[position + rank :: ranks], size
        if len(self.indexes) < math.ceil((len(order) - position) / ranks):
            self.indexes = torch.cat([self.indexes, order[rank % len(order)].reshape(1)])

    def seed_of(self, batch: int) -> int:
        """A batch's seed, which depends on its place in the order and not on where `seek` began."""
        rank, ranks = rank_info.place()
        first = self._position + batch * self.size * ranks + rank
        return int(_core.hash_bytes(f"{self._seed} {first}".encode())[-8:], 16)

    def __iter__(self) -> Iterator[list[int]]:
        indexes, size = self.indexes, self.size
        for batch, first in enumerate(range(0, len(indexes), size)):
            yield _draws.SeededIndexes(indexes[first : first + size].tolist(), self.seed_of(batch))


class DataLoader:
    """Like torch's DataLoader, with `batch_size` the total over all ranks, for `tune.track`.

    Iterating gives the rest of the present epoch. `seed` and the epoch fix the order of samples,
    and the random draws of the dataset and of a `sampler`, which covers the data of all ranks.
    A trial may leave after every `leave_every` batches, or with 0 only after its step.
    `options` are for torch's DataLoader, such as `num_workers` and `collate_fn`.
    """

    _waypost_measured_keys = ("timings",)

    # A loader that release 0.1 pickled lacks these.
    _sampled: SampledOrder | None = None
    _own_generators: Sequence[Any] = ()

    def __init__(
        self,
        dataset: Any,
        batch_size: int = 1,
        shuffle: bool = False,
        *,
        sampler: Any = None,
        seed: int = 0,
        drop_last: bool = False,
        leave_every: int = 1,
        **options: Any,
    ) -> None:
        if options.get("generator") is not None:
            raise UsageError("An elastic DataLoader takes no generator. Use seed=.")
        if options.get("batch_sampler") is not None:
            raise UsageError(
                "An elastic DataLoader cannot divide a batch_sampler's batches among the ranks. "
                "Use sampler= and batch_size=."
            )
        if shuffle and sampler is not None:
            raise UsageError("A sampler chooses the order of samples. Leave out shuffle=True.")
        if options.get("in_order") is False:
            raise UsageError(
                "An elastic DataLoader cannot resume with in_order=False. Leave it out."
            )
        if isinstance(dataset, torch.utils.data.IterableDataset) or not hasattr(dataset, "__len__"):
            raise UsageError(
                "An elastic DataLoader needs a dataset with a length and indexes. For a stream, "
                "track torchdata's StatefulDataLoader."
            )
        self.dataset = dataset
        self.batch_size = checks.whole("batch_size", batch_size, 1)
        self._shuffle, self._seed = checks.flag("shuffle", shuffle), checks.whole("seed", seed, 0)
        self._leave_every = checks.whole("leave_every", leave_every, 0)
        self._sampled = None if sampler is None else SampledOrder(sampler)
        self._samples = len(dataset if sampler is None else sampler)
        self._drop_last = checks.flag("drop_last", drop_last)
        if self._samples < (self.batch_size if drop_last else 1):
            raise UsageError(f"A dataset of {self._samples} samples gives no batch.")
        self._batches = _RankBatches()
        # Without its own generator, torch's loader would draw from the global one at each pass.
        self._generator = torch.Generator()
        collate = options.get("collate_fn")
        self._own_generators = _draws.generators_in(dataset, collate)
        options["worker_init_fn"] = functools.partial(
            _draws.start_worker, collate, options.get("worker_init_fn")
        )
        self._inner = torch.utils.data.DataLoader(
            dataset, **{**options, "batch_sampler": self._batches, "generator": self._generator}
        )
        self._place = _Place()
        self._place_before_step = _Place()
        self._timings = Timings()
        self._profile_due = 0.0
        self._optimizer: _Optimizer | None = None
        self._passes_begun = 0
        self._pass_began_at_step: int | None = None
        self._has_handed_out = False  # Whether a batch was yielded since the last restore.

    @property
    def epoch(self) -> int:
        """How many epochs are done."""
        return self._place.epoch

    @property
    def local_batch_size(self) -> int:
        """This rank's share of a batch."""
        if self._optimizer and self._optimizer._adapts:
            return self._optimizer._current_batching()[0]
        return math.ceil(self.batch_size / rank_info.place()[1])

    def __len__(self) -> int:
        """The batches in a whole pass, at the present size."""
        batches = self._samples / (self.local_batch_size * rank_info.place()[1])
        return math.floor(batches) if self._drop_last else math.ceil(batches)

    def __iter__(self) -> Iterator[Any]:
        # A loader restored at its last batch gives nothing, so that the code after the loop runs.
        if self._has_handed_out:
            self._end_epoch_if_over()
        self._passes_begun += 1
        run, ticket = _running_loop(), None
        self._pass_began_at_step = run.steps_done if run else None
        if run and self._is_training_loader() and self._leave_every:
            ticket = run.begin_pass()
        elif (
            run
            and (self._shuffle or self._sampled)
            and ("rank" in run.start or run is loop.of_manager)
            and not run.first_tracked(DataLoader)
        ):
            warn_once("This elastic DataLoader is not tracked, so a resume starts it at epoch 0.")
        return self._rest_of_epoch(self._passes_begun, ticket)

    def state_dict(self) -> dict[str, Any]:
        """The place in the epoch, which holds at any number of ranks."""
        # Gradients that are still being accumulated are not saved, so their batches come again.
        place = self._place_before_step if self._is_accumulating() else self._place
        run, step = _running_loop(), self._pass_began_at_step
        if self._is_epoch_over() and run and step is not None and run.steps_done == step + 1:
            place = _Place(place.epoch + 1)  # The step is over, though its iterator lives on.
        return {
            **dataclasses.asdict(place),
            **self._identity(),
            **(self._sampled.state(place.epoch, place.turn) if self._sampled else {}),
            "timings": self._timings.entries(),
        }

    def load_state_dict(self, state: dict[str, Any]) -> None:
        """Go on from that place."""
        self._place = _Place(*(state[field.name] for field in dataclasses.fields(_Place)))
        self._timings = Timings(state["timings"])
        self._has_handed_out = False
        for name, own in self._identity().items():
            if self._place.position and state.get(name) != own:
                raise UsageError(
                    f"The checkpoint is in the middle of an epoch with {name}={state.get(name)}, "
                    f"and this loader has {own}. Build it as it was."
                )
        if self._sampled and state.get("sampler") == self._sampled.name:
            self._sampled.restore(state, self._place.epoch, self._place.turn)
            if state["order"] is not None:
                self._samples = len(state["order"])

    def _identity(self) -> dict[str, Any]:
        return {
            "length": len(self.dataset),
            "shuffle": self._shuffle,
            "seed": self._seed,
            "sampler": self._sampled.name if self._sampled else None,
        }

    def _is_accumulating(self) -> bool:
        return bool(self._optimizer and self._optimizer._passes)

    def _is_epoch_over(self) -> bool:
        return self._place.progress >= self._samples - 1e-6 and not self._is_accumulating()

    def _is_training_loader(self) -> bool:
        """Whether this is the first tracked loader, which is taken to be the one that trains."""
        return bool((run := _running_loop()) and run.first_tracked(DataLoader) is self)

    def _end_epoch_if_over(self) -> None:
        if self._is_epoch_over():
            self._place = _Place(self._place.epoch + 1)

    def _rest_of_epoch(self, number: int, ticket: int | None) -> Iterator[Any]:
        handed_out = 0
        try:
            while not self._is_epoch_over():
                for batch, samples, dropped in self._batches_of_one_size():
                    self._advance(samples, dropped)
                    handed_out += 1
                    yield batch
                    if number != self._passes_begun:
                        raise UsageError(
                            "Two loops over one elastic DataLoader share its position. "
                            "Give each loop its own loader."
                        )
                    # Save before the next batch is loaded, which may change tracked state.
                    if ticket is not None and handed_out % self._leave_every == 0:
                        self._save_point(ticket)
        finally:
            # zip and islice drop an iterator without asking past its last batch.
            if number == self._passes_begun:
                self._end_epoch_if_over()

    def _save_point(self, ticket: int) -> None:
        if (run := _running_loop()) and not (self._is_accumulating() or self._is_epoch_over()):
            run.between_batches(ticket)

    def _batches_of_one_size(self) -> Iterator[tuple[Any, int, int]]:
        """Yield batches until the size changes, each with how many samples it takes and drops."""
        place, size, (rank, ranks) = self._place, self.local_batch_size, rank_info.place()
        if place.position >= self._samples:
            place.turn, place.position = place.turn + 1, 0
        order = self._order()
        self._samples = len(order)  # A sampler's length may change between epochs.
        dropped = (self._samples - place.position) % (size * ranks) if self._drop_last else 0
        end = self._samples - dropped
        if end == 0:
            raise UsageError(
                f"With drop_last, {self._samples} samples give {ranks} ranks no batch."
            )
        if end == place.position:
            place.position, place.progress = self._samples, place.progress + dropped
            return
        self._batches.seek(order[:end], place.position, size, self._seed_for("batches"))
        self._generator.manual_seed(self._seed_for("workers", rank, place.position))
        began = 0.0
        for count, batch in enumerate(self._loaded()):
            now = time.perf_counter()
            if count > _UNTIMED_BATCHES and not self._is_accumulating():
                self._note_time(size, now - began, now)
            began = now
            samples = min(size * ranks, end - place.position)
            yield batch, samples, dropped if place.position + samples == end else 0
            if self._is_epoch_over() or self.local_batch_size != size:
                return

    def _loaded(self) -> Iterator[Any]:
        """torch's batches, each loaded with its own seed, whether by a worker or here."""
        batches = iter(self._inner)
        if self._inner.num_workers:
            yield from batches
            return
        for number in range(math.ceil(len(self._batches.indexes) / self._batches.size)):
            with _draws.seeded(self._own_generators, self._batches.seed_of(number)):
                batch = next(batches)
            yield batch

    def _advance(self, samples: int, dropped: int) -> None:
        place, self._has_handed_out = self._place, True
        if not self._is_accumulating():
            self._place_before_step = dataclasses.replace(place)
        place.position += samples + dropped
        is_last = place.position >= self._samples
        worth = self._optimizer._begin_pass(samples, is_last) if self._optimizer else 1
        place.progress += (samples + dropped) * worth

    def _order(self) -> torch.Tensor:
        if self._sampled:
            place = self._place
            return self._sampled.of_pass(place.epoch, place.turn, self._seed_for("order"))
        if not self._shuffle:
            return torch.arange(self._samples, device="cpu")
        generator = torch.Generator().manual_seed(self._seed_for("order"))
        return torch.randperm(self._samples, generator=generator, device="cpu")

    def _seed_for(self, *purpose: Any) -> int:
        return random.Random(
            repr((self._seed, self._place.epoch, self._place.turn, *purpose))
        ).getrandbits(63)

    def _note_time(self, size: int, seconds: float, now: float) -> None:
        self._timings.add(size, seconds, self._optimizer._waited if self._optimizer else None)
        if now >= self._profile_due and session.current:
            self._profile_due = now + _PROFILE_SECONDS
            if self._optimizer or self._is_training_loader():
                session.current.send_profile(self._profile())

    def _profile(self) -> dict[str, Any]:
        own = {"batch": self.batch_size, "timings": self._timings.entries()}
        return own | (self._optimizer._profile() if self._optimizer else {})


def _running_loop() -> loop.TrackedLoop | None:
    return loop.of_manager or session.current
