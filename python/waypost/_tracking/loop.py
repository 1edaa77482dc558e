"""`track` and `steps`, as a trial and a manager's run both have them."""

import contextlib
from abc import ABC, abstractmethod
from collections.abc import Iterator
from typing import Any

from waypost import _core
from waypost._checkpoint import Checkpoint
from waypost._tracking.tracked import SavedByFunction, Tracked
from waypost._tracking.watch import Watch
from waypost._util import torch_version
from waypost._util.errors import UsageError


class TrackedLoop(ABC):
    """Restores what is tracked and counts the steps. A subclass decides what a save point does."""

    def __init__(
        self, start: dict[str, Any], checkpoint: Checkpoint | None, cursor: dict[str, Any]
    ) -> None:
        self.start = start
        self._checkpoint = checkpoint
        self._stored_cursor = cursor
        self._loop = _core.StepLoop(cursor, is_saved=checkpoint is not None)
        self._restores_random_states = True  # False for a checkpoint that another run saved.
        self._cleanup = contextlib.ExitStack()
        self._tracked: Tracked | SavedByFunction | None = None
        self._fingerprint: list[str] | None = None  # Of the tracked objects, before any training.
        self._watch: Watch | None = None

    def track(self, objects: dict[str, Any]) -> None:
        self._check_caller()
        if self._loop.has_begun:
            raise UsageError("Call track before steps, so that all is restored in time.")
        torch_version.warn_if_unsupported()
        first = self._tracked is None
        if self._tracked is None:
            self._begin_tracking()
            self._tracked = Tracked(self._checkpoint, self.start, self._gather)
            self._cleanup.callback(self._tracked.close)
            self._watch = Watch(self._tracked, self.start, is_resumed=self._checkpoint is not None)
        # A SavedByFunction implies a begun loop.
        assert isinstance(self._tracked, Tracked) and self._watch
        self._tracked.add(objects)
        self._watch.on_track(objects)
        if self._loop.may_be_baseline():
            self._fingerprint = self._tracked.fingerprint()
        if first and self._restores_random_states and not self._loop.resumes:
            self._tracked.restore_random_states(self._loop.steps_done)
            self._begin_own_stream()

    @property
    def steps_done(self) -> int | None:
        """The number of finished steps, or None outside the `steps` loop."""
        return self._loop.steps_done if self._loop.is_inside else None

    def first_tracked(self, kind: type) -> Any:
        return self._tracked.first_of(kind) if self._tracked else None

    def begin_pass(self) -> int | None:
        """Return a ticket for `between_batches`, or None if the step cannot resume in mid-pass."""
        return self._loop.begin_pass()

    @abstractmethod
    def between_batches(self, ticket: int) -> None:
        """A save point in the middle of a step."""

    def _is_as_built(self) -> bool:
        """Whether this rank's tracked objects are as they were built or restored."""
        tracked = self._tracked
        return isinstance(tracked, Tracked) and tracked.fingerprint() == self._fingerprint

    def _run_loop(self, planned: int | None) -> Iterator[int]:
        """`planned` is the number of steps that the training was first meant to have."""
        loop = self._loop
        if self._tracked and loop.resumes:
            self._tracked.restore_random_states(loop.steps_done)
        self._begin_own_stream()
        if self._tracked:
            self._tracked.forget_saved()
        self._before_loop()
        try:
            while not self._is_over():
                if loop.steps_done == planned and isinstance(self._tracked, Tracked):
                    self._tracked.warn_if_schedule_is_spent()
                if self._watch:
                    self._watch.on_step(has_loop=True)
                self._before_step()
                yield loop.begin_step()
                loop.end_step()
                self._after_step(planned)
        finally:
            loop.leave()

    def _is_over(self) -> bool:
        return self._loop.is_over()

    def _begin_own_stream(self) -> None:  # noqa: B027
        """Called where the set-up code is over, and training begins to draw random numbers."""

    @abstractmethod
    def _check_caller(self) -> None: ...

    @abstractmethod
    def _begin_tracking(self) -> None: ...

    @abstractmethod
    def _gather(self, purpose: str, value: Any) -> list[Any]:
        """Every rank's `value`, in the order of the ranks."""

    @abstractmethod
    def _before_loop(self) -> None: ...

    @abstractmethod
    def _before_step(self) -> None: ...

    @abstractmethod
    def _after_step(self, planned: int | None) -> None: ...


# The loop of a manager that tracks objects in this process, while it trains.
of_manager: TrackedLoop | None = None
