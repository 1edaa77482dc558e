"""How scripts for Ray 1.x and 2.0 read a trial's checkpoint."""

from typing import Protocol, TypeVar

_Self = TypeVar("_Self")


class _HasPath(Protocol):
    @property
    def path(self) -> str: ...


class OlderNames:
    """There, `trial.checkpoint` was a record that led to the checkpoint."""

    @property
    def value(self: _HasPath) -> str:
        """`path`, as Ray 1.x calls it."""
        return self.path

    @property
    def dir_or_data(self: _HasPath) -> str:
        """`path`, as Ray 2.0 calls it."""
        return self.path

    def to_air_checkpoint(self: _Self) -> _Self:
        """The checkpoint itself, for scripts written for Ray 2.0."""
        return self
