"""The user's handle on a checkpoint."""

from __future__ import annotations

import contextlib
import copy
import os
import pickle
from collections import OrderedDict
from collections.abc import Iterator, Mapping
from typing import Any, TypeVar

import cloudpickle

from waypost import _buckets, _core
from waypost._checkpoint import archive, loading, object_refs
from waypost._checkpoint.archive import FILES_KEY
from waypost._checkpoint.contents import InMemory, OnDisk, require_directory
from waypost._checkpoint.load_into import load_into
from waypost._errors import DamagedError, NotFoundError, UsageError
from waypost._paths import PathLike, local_filesystem, local_path

_Tree = TypeVar("_Tree")

_RAY_MARKER = ".is_checkpoint"
# pickle ignores what follows its end, so the file is still an ordinary one.
_CHECKSUM_MARK = b"\nxxh3:"


class Checkpoint:
    """A directory of files, or a dict that becomes one when it is saved.

    Each `from_` method has a `to_` method, and any chain of them gives back the dict or the tree
    of files that it began with.
    """

    __module__ = "waypost"

    _contents: OnDisk | InMemory
    _origin: object_refs.Origin | None = None

    def __init__(self, path: PathLike, filesystem: Any = None) -> None:
        directory = _buckets.stored_path(path, filesystem)
        if _buckets.is_cached(directory) and not (directory == path and os.path.isdir(directory)):
            _fetch(directory)
        require_directory(directory)
        self._contents = OnDisk(directory)

    @classmethod
    def from_directory(cls, path: PathLike) -> Checkpoint:
        """Refer to a directory, whoever wrote it. Saving it copies it before it returns."""
        return cls(path)

    @classmethod
    def from_uri(cls, uri: str) -> Checkpoint:
        """Refer to the directory of a file:// URI, or download that of an s3://, gs:// or az://."""
        return cls(uri)

    @classmethod
    def from_dict(cls, data: Mapping[Any, Any]) -> Checkpoint:
        """Refer to nested dicts, lists and tuples of tensors, arrays and plain values.

        Nothing is copied until the checkpoint is saved. Other objects are pickled.
        """
        if not isinstance(data, Mapping) or not data:
            got = "an empty one" if isinstance(data, Mapping) else f"a {type(data).__name__}"
            raise UsageError(f"Checkpoint.from_dict needs a dict with something in it, not {got}.")
        was_ordered, attached = getattr(data, "__dict__", {}).get(FILES_KEY, (True, {}))
        files = {name: archive.File(*file) for name, file in attached.items()}
        data = data if was_ordered else dict(data)
        if FILES_KEY not in data:
            return cls._of(InMemory(data, files))
        rest = copy.copy(data) if type(data) is OrderedDict else dict(data)
        files.update(archive.unpack(_as_bytes(rest.pop(FILES_KEY), f"The key {FILES_KEY}")))
        return cls._of(InMemory(rest or None, files))

    @classmethod
    def from_bytes(cls, data: bytes | bytearray | memoryview) -> Checkpoint:
        """Read an uncompressed tar of a checkpoint's directory. Nothing is written to disk."""
        return cls._of(InMemory(None, archive.unpack(_as_bytes(data, "Checkpoint.from_bytes"))))

    @classmethod
    def from_object_ref(cls, ref: Any) -> Checkpoint:
        """Wait for a dict in Ray's object store, and refer to it. Ray must be running."""
        data, origin = object_refs.fetch(ref)
        checkpoint = cls.from_dict(data)
        checkpoint._origin = origin
        return checkpoint

    @classmethod
    def find(cls, path: PathLike) -> Checkpoint:
        """The nearest checkpoint that is `path` or contains it, whether Waypost's or Ray's."""
        start = directory = local_path(path)
        if not os.path.exists(start):
            raise NotFoundError(f"{start} does not exist, so no checkpoint contains it.")
        markers = (_core.MANIFEST_NAME, _RAY_MARKER)
        while not any(os.path.isfile(os.path.join(directory, name)) for name in markers):
            if directory == (directory := os.path.dirname(directory)):
                raise NotFoundError(f"Neither {start} nor a directory above it is a checkpoint.")
        return cls(directory)

    @classmethod
    def _of(cls, contents: OnDisk | InMemory) -> Checkpoint:
        checkpoint = cls.__new__(cls)
        checkpoint._contents = contents
        return checkpoint

    @classmethod
    def _from_store(cls, directory: str, experiment: str | None = None) -> Checkpoint:
        return cls._of(OnDisk(directory, committed=True, experiment=experiment))

    @property
    def path(self) -> str:
        """Its directory. For one that was just saved, this waits until it is durable."""
        return self._contents.path

    @property
    def filesystem(self) -> Any:
        return local_filesystem()

    def to_dict(self, device: Any = None) -> dict[Any, Any]:
        """The dict that was saved, verified, in private memory on the CPU or on `device`.

        Any other files come along as a tar under the key "__waypost_files__".
        """
        if snapshot := self._snapshot():
            data = loading.load_all(snapshot, device)
            data.pop(loading.RANDOM_STATES_KEY, None)
            return data
        with self._contents.open() as reader:
            has_dict = reader is not None and reader.has_dict()
            data = loading.load_all(reader, device) if reader and has_dict else {}
            if reader and not has_dict:
                reader.read({}, True)
            files = self._contents.files(set(reader.state_files() if reader else ()))
        data.pop(loading.RANDOM_STATES_KEY, None)
        if not has_dict or files.keys() - {_core.METADATA_NAME, _core.PREPROCESSOR_NAME}:
            data[FILES_KEY] = archive.pack(files)
        elif files:
            # A dict takes no attribute, and torch and JAX know no other subclass.
            was_ordered = type(data) is OrderedDict
            data = data if was_ordered else OrderedDict(data)
            attached = {name: (mode, bytes(part or b"")) for name, (mode, part) in files.items()}
            setattr(data, FILES_KEY, (was_ordered, attached))
        return data

    def load_into(self, tree: _Tree) -> _Tree:
        """Load the keys that `tree` has into its own tensors, arrays and stateful objects.

        Checksums and shapes are checked before anything changes. Returns `tree`.
        """
        with self._open_dict() as reader:
            load_into(reader, tree)
        return tree

    def to_safetensors(self, path: PathLike, key: Any = None) -> str:
        """Write the tensors under `key`, such as "model", into one file, and return its path.

        A `path` that does not end in .safetensors is a directory for model.safetensors.
        """
        target = local_path(path)
        if not target.endswith(".safetensors"):
            target = os.path.join(target, "model.safetensors")
        with self._open_dict() as reader:
            loading.export_tensors(reader, target, key)
        return target

    def to_bytes(self) -> bytes:
        """An uncompressed tar of its directory."""
        with self._verified():
            return archive.pack(self._contents.files())

    def to_object_ref(self) -> Any:
        """A `ray.ObjectRef` to its dict form. Ray must be running."""
        ray = object_refs.connected_ray("to_object_ref")
        if self._origin and self._origin.connection == object_refs.connection_of(ray):
            return self._origin.ref
        return ray.put(_UnpickledAsDict(self.to_bytes()))

    def to_directory(self, path: PathLike | None = None) -> str:
        """Make a verified, writable copy in `path`, or in a new temporary directory.

        Files in `path` that have other names stay.
        """
        import tempfile

        contents = self._contents
        with self._verified() if isinstance(contents, OnDisk) else contents.source() as source:
            target = tempfile.mkdtemp(prefix="checkpoint_") if path is None else local_path(path)
            if source:
                source.export_to(target)
            elif os.path.realpath(target) != os.path.realpath(self.path):
                _core.Source.of_directory(self.path).export_to(target)
        return target

    def to_uri(self, uri: str) -> str:
        """Like `to_directory`, for a URI, which it returns.

        A bucket cannot replace a checkpoint all at once, so one that is there already is an error.
        """
        target = _buckets.stored_path(uri)
        if not _buckets.is_cached(target):
            self.to_directory(target)
            return uri
        import shutil

        source = self.path if isinstance(self._contents, OnDisk) else ""
        if source != target:
            _buckets.require_replaceable(target, source)
            _core.require_no_checkpoint(target)
            shutil.rmtree(target, ignore_errors=True)
        _core.send_checkpoint(self.to_directory(target))
        return uri

    @contextlib.contextmanager
    def as_directory(self) -> Iterator[str]:
        """Yield a verified directory, which retention leaves alone meanwhile. Only read from it."""
        if isinstance(self._contents, OnDisk):
            with self._verified():
                yield self.path
            return
        import tempfile

        with tempfile.TemporaryDirectory(prefix="checkpoint_") as directory:
            yield self.to_directory(directory)

    def get_metadata(self) -> dict[str, Any]:
        import json

        try:
            return dict(json.loads(self._contents.read_file(_core.METADATA_NAME) or "{}"))
        except (TypeError, ValueError, RecursionError) as error:
            if isinstance(error, UsageError):
                raise
            raise DamagedError(f"The metadata of {self} is not a JSON object: {error}.") from None

    def set_metadata(self, metadata: Mapping[str, Any]) -> None:
        """Replace the metadata, which must be JSON. It is outside the checksums."""
        import json

        try:
            text = json.dumps(dict(metadata))
        except (TypeError, ValueError, RecursionError) as error:
            raise UsageError(f"Metadata must be a dict of JSON values: {error}.") from None
        self._write_file(_core.METADATA_NAME, text.encode())

    def update_metadata(self, metadata: Mapping[str, Any]) -> None:
        self.set_metadata({**self.get_metadata(), **metadata})

    def get_preprocessor(self) -> Any:
        """The dict's "_preprocessor", else the one that was attached, else None. It unpickles."""
        if self._has_preprocessor_key():
            return self.load_into({_core.PREPROCESSOR_NAME: None})[_core.PREPROCESSOR_NAME]
        stored = self._contents.read_file(_core.PREPROCESSOR_NAME)
        if stored is None:
            return None
        pickled, mark, checksum = stored.rpartition(_CHECKSUM_MARK)
        has_checksum = mark and len(checksum) == 32
        if checksum != _core.hash_bytes(pickled).encode() if has_checksum else stored[-1:] != b".":
            raise DamagedError(f"The preprocessor of {self} is damaged.")
        return pickle.loads(stored)

    def set_preprocessor(self, preprocessor: Any) -> None:
        """Attach any object that can be pickled, in place of the last one."""
        if self._has_preprocessor_key():
            raise UsageError("This checkpoint's dict has a '_preprocessor' key. Change that one.")
        try:
            pickled = cloudpickle.dumps(preprocessor)
        except Exception as error:
            raise UsageError(f"The preprocessor cannot be pickled: {error}.") from error
        checksum = _CHECKSUM_MARK + _core.hash_bytes(pickled).encode()
        self._write_file(_core.PREPROCESSOR_NAME, pickled + checksum)

    def __repr__(self) -> str:
        return f"Checkpoint({self._contents})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Checkpoint):
            return NotImplemented
        return self._contents.identity() == other._contents.identity()

    def __hash__(self) -> int:
        return hash(self._contents.identity())

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the contents, except for a search's results, which would be too many."""
        contents = self._contents
        if isinstance(contents, InMemory):
            return _unpickle, (self.to_bytes(), None)
        if contents.experiment is None:
            return _unpickle, (self.to_bytes(), self.path)
        return Checkpoint._from_store, (self.path, contents.experiment)

    @contextlib.contextmanager
    def _verified(self) -> Iterator[None]:
        if isinstance(self._contents, InMemory) and self._contents.data is not None:
            yield
            return
        with self._contents.open() as reader:
            if reader:
                reader.read({}, True)
            yield

    @contextlib.contextmanager
    def _open_dict(self) -> Iterator[_core.Reader]:
        if snapshot := self._snapshot():
            yield snapshot
            return
        with self._contents.open() as reader:
            if not (reader and reader.has_dict()):
                raise UsageError(f"{self} holds files, not a dict. Read it with as_directory().")
            yield reader

    def _write_file(self, name: str, contents: bytes) -> None:
        self._contents.write_file(name, contents)
        self._origin = None

    def _snapshot(self) -> _core.Reader | None:
        contents = self._contents
        if isinstance(contents, OnDisk) and contents.snapshot and contents.pid == os.getpid():
            return _core.Reader.of_source(contents.snapshot)
        return None

    def _has_preprocessor_key(self) -> bool:
        if isinstance(self._contents, InMemory) and isinstance(self._contents.data, Mapping):
            return _core.PREPROCESSOR_NAME in self._contents.data
        with self._contents.open() as reader:
            has_dict = reader is not None and reader.has_dict()
            return bool(reader and has_dict and _core.PREPROCESSOR_NAME in loading.outline(reader))


class _UnpickledAsDict:
    """Carries a dict as its files, since torch cannot unpickle some dtypes, such as float8."""

    def __init__(self, tar: bytes) -> None:
        self._tar = tar

    def __reduce__(self) -> tuple[Any, ...]:
        return _dict_in, (self._tar,)


def _dict_in(tar: bytes) -> dict[Any, Any]:
    return Checkpoint.from_bytes(tar).to_dict()


def _as_bytes(data: Any, taker: str) -> bytes:
    if not isinstance(data, bytes | bytearray | memoryview):
        raise UsageError(f"{taker} takes bytes, not a {type(data).__name__}.")
    return bytes(data)


def _unpickle(data: bytes, origin: str | None) -> Checkpoint:
    return Checkpoint._of(InMemory(None, archive.unpack(data), origin))


def _fetch(directory: str) -> None:
    _buckets.require_replaceable(directory)
    if not _core.fetch_checkpoint(directory, True):
        raise UsageError(
            f"A checkpoint is a directory, and {_buckets.shown_path(directory)} does not exist."
        )
