"""The user's handle on a checkpoint."""

from __future__ import annotations

import contextlib
import os
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any

from waypost import _core, _tensors
from waypost._errors import DamagedError, UsageError

# Where a tracked trial keeps the global random states, beside the user's own names.
RANDOM_STATES_KEY = "__waypost_random__"


class Checkpoint:
    """A directory of files, or a dict that becomes one when it is reported."""

    __module__ = "waypost"

    _directory: str | None = None
    _data: Mapping[Any, Any] | None = None
    _metadata = ""  # JSON. A directory keeps its own.
    _committed = False
    _experiment: str | None = None

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self._directory = os.path.abspath(os.path.expanduser(os.fspath(path)))
        if not os.path.isdir(self._directory):
            problem = "is a file" if os.path.exists(self._directory) else "does not exist"
            raise UsageError(f"A checkpoint is a directory, and {self._directory} {problem}.")

    @classmethod
    def from_directory(cls, path: str | os.PathLike[str]) -> Checkpoint:
        """Refer to a directory. `report` copies it before it returns."""
        return cls(path)

    @classmethod
    def from_dict(cls, data: Mapping[Any, Any]) -> Checkpoint:
        """Refer to nested dicts, lists and tuples of tensors, arrays and plain values.

        Nothing is copied until the checkpoint is reported. Other objects are pickled.
        """
        if not isinstance(data, Mapping) or not data:
            got = "an empty one" if isinstance(data, Mapping) else f"a {type(data).__name__}"
            raise UsageError(f"Checkpoint.from_dict needs a dict with something in it, not {got}.")
        checkpoint = cls.__new__(cls)
        checkpoint._data = data
        return checkpoint

    @classmethod
    def _from_store(cls, directory: str, experiment: str | None = None) -> Checkpoint:
        checkpoint = cls.__new__(cls)
        checkpoint._directory = directory
        checkpoint._committed = True
        checkpoint._experiment = experiment
        return checkpoint

    @property
    def path(self) -> str:
        if self._directory is None:
            raise UsageError("This checkpoint is only a dict. Use to_directory() to get a path.")
        return self._directory

    def to_dict(self) -> dict[Any, Any]:
        """The dict that was saved, verified, in private memory on the CPU."""
        data = self._load()
        data.pop(RANDOM_STATES_KEY, None)
        return data

    def to_directory(self, path: str | os.PathLike[str] | None = None) -> str:
        """Make a verified, writable copy in `path`, or in a new temporary directory."""
        import tempfile

        self._verify()
        target = tempfile.mkdtemp(prefix="checkpoint_") if path is None else os.fspath(path)
        if not (self._directory and os.path.realpath(target) == os.path.realpath(self._directory)):
            self._source().export_to(os.path.abspath(target))
        return target

    @contextlib.contextmanager
    def as_directory(self) -> Iterator[str]:
        """Yield a verified directory to read from. Do not change what is in it."""
        if self._directory is not None:
            self._verify()
            yield self._directory
            return
        import tempfile

        with tempfile.TemporaryDirectory(prefix="checkpoint_") as directory:
            yield self.to_directory(directory)

    def get_metadata(self) -> dict[str, Any]:
        import json

        text = _core.read_metadata(self._directory) if self._directory else self._metadata
        try:
            return dict(json.loads(text.lstrip("\ufeff") or "{}"))
        except (TypeError, ValueError) as error:
            raise DamagedError(f"The metadata of {self} is not a JSON object: {error}.") from None

    def set_metadata(self, metadata: Mapping[str, Any]) -> None:
        """Replace the metadata, which must be JSON. It is outside the checksums."""
        import json

        try:
            text = json.dumps(dict(metadata))
        except (TypeError, ValueError) as error:
            raise UsageError(f"Metadata must be a dict of JSON values: {error}.") from None
        if self._directory is None:
            self._metadata = text
        else:
            _core.write_metadata(self._directory, text)

    def update_metadata(self, metadata: Mapping[str, Any]) -> None:
        self.set_metadata({**self.get_metadata(), **metadata})

    def __repr__(self) -> str:
        if self._data is not None:
            return f"Checkpoint(<dict of {len(self._data)} entries>)"
        return f"Checkpoint(path={self._directory!r})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Checkpoint):
            return NotImplemented
        return self._directory == other._directory and self._data is other._data

    def __hash__(self) -> int:
        return hash(self._directory)

    def _source(self) -> _core.Source:
        if self._data is None:
            return _core.Source.of_directory(self.path)
        data = self._data if type(self._data) is OrderedDict else dict(self._data)
        return _core.Source.of_dict(data, _tensors.describe, self._metadata)

    def _stored(self) -> _core.Stored | None:
        stored = _core.Stored.open(self._directory, self._committed) if self._directory else None
        if stored and self._experiment not in (None, stored.experiment):
            raise UsageError(
                f"{self.path} now belongs to a later run of the same name. This checkpoint's "
                "experiment was renamed aside; open it with Tuner.restore."
            )
        return stored

    def _verify(self) -> None:
        if stored := self._stored():
            stored.verify()

    def _load(self) -> dict[Any, Any]:
        if self._data is not None:
            return dict(self._data)
        stored = self._stored()
        data = stored.load(_tensors.allocate, _tensors.decoder) if stored else None
        if not isinstance(data, dict):
            raise UsageError(f"{self} holds files, not a dict. Read it with as_directory().")
        return data
