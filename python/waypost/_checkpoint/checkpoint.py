"""The `Checkpoint` class.

Every worker imports this module, so modules that few workers need are imported where they are used.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from waypost import _buckets, _core
from waypost._checkpoint import archive, dict_form, loading
from waypost._checkpoint.contents import Contents, InMemory, OnDisk, OneFile, require_directory
from waypost._checkpoint.older_names import OlderNames
from waypost._util.errors import NotFoundError, UsageError
from waypost._util.paths import PathLike, local_filesystem, local_path

if TYPE_CHECKING:
    from waypost._checkpoint.load_report import LoadReport
    from waypost._checkpoint.object_refs import Origin

_Tree = TypeVar("_Tree")
_Rename = Mapping[str, str | None] | Callable[[str], str | None] | None

_RAY_MARKER = ".is_checkpoint"


class Checkpoint(OlderNames):
    """A directory of files, or a dict that becomes one when it is saved.

    Each `from_` method has a `to_` method, and any chain of them gives back the dict or the tree
    of files that it began with. The path may also be a file of torch.save or safetensors, for
    `load_into` to read.
    """

    __module__ = "waypost"

    _contents: Contents
    _origin: Origin | None = None

    def __init__(self, path: PathLike, filesystem: Any = None) -> None:
        directory = _buckets.stored_path(path, filesystem)
        if _buckets.is_cached(directory) and not (directory == path and os.path.isdir(directory)):
            _fetch(directory)
        if os.path.isfile(directory):
            self._contents = OneFile(directory)
            return
        require_directory(directory)
        self._contents = OnDisk(directory)

    @classmethod
    def from_directory(cls, path: PathLike) -> Checkpoint:
        """Refer to a directory, whoever wrote it. Saving it copies it before it returns."""
        checkpoint = cls(path)
        require_directory(checkpoint.path)
        return checkpoint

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
        return cls._of(dict_form.contents_of(data))

    @classmethod
    def from_bytes(cls, data: bytes | bytearray | memoryview) -> Checkpoint:
        """Read an uncompressed tar of a checkpoint's directory. Nothing is written to disk."""
        return cls._of(InMemory(None, dict_form.files_in(data, "Checkpoint.from_bytes")))

    @classmethod
    def from_object_ref(cls, ref: Any) -> Checkpoint:
        """Wait for a dict in Ray's object store, and refer to it. Ray must be running."""
        from waypost._checkpoint import object_refs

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
    def average(
        cls,
        checkpoints: Iterable[Checkpoint],
        key: Any = None,
        weights: Iterable[float] | None = None,
    ) -> Checkpoint:
        """The mean of the floating-point tensors, or the part of it under `key`, such as "model".

        Every other value is the last checkpoint's. `weights` need not add up to 1. The result is
        in a temporary directory, which is deleted with it.
        """
        from waypost._checkpoint import averaging

        is_many = isinstance(checkpoints, Iterable) and not isinstance(checkpoints, str)
        given = list(checkpoints) if is_many else []
        if not given:
            raise UsageError(f"average takes a list of checkpoints, not {checkpoints!r}.")
        for each in given:
            if not isinstance(each, Checkpoint):
                raise UsageError(
                    f"average takes a list of checkpoints, and this one has a "
                    f"{type(each).__name__}. Checkpoint(path) and Checkpoint.from_dict make one."
                )
        return cls._of(averaging.average([each._contents for each in given], key, weights))

    @classmethod
    def _of(cls, contents: Contents) -> Checkpoint:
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
    def step(self) -> int | None:
        """The step that a manager saved it at, or a trial's iteration. Otherwise it is None."""
        return self._contents.step()

    @property
    def filesystem(self) -> Any:
        return local_filesystem()

    def to_dict(self, device: Any = None) -> dict[Any, Any]:
        """The dict that was saved, verified, in private memory on the CPU or on `device`.

        Any other files come along as a tar under the key "__waypost_files__".
        With metadata or a preprocessor, it is an OrderedDict that carries them to `from_dict`.
        """
        return dict_form.dict_of(self._contents, device)

    @overload
    def load_into(
        self, tree: _Tree, strict: Literal[True] = True, rename: _Rename = None
    ) -> _Tree: ...
    @overload
    def load_into(
        self, tree: Any, strict: Literal[False], rename: _Rename = None
    ) -> LoadReport: ...
    @overload
    def load_into(self, tree: Any, strict: bool, rename: _Rename = None) -> Any: ...
    def load_into(self, tree: Any, strict: bool = True, rename: _Rename = None) -> Any:
        """Load the keys that `tree` has into its own tensors, arrays and stateful objects.

        Checksums, names and shapes are checked before anything changes, and it returns `tree`.
        With `strict=False` it loads what fits, and returns a `LoadReport` of the rest. `rename`
        maps the checkpoint's prefixes to the tree's, or is a function of each name.
        It also reads what torch.save, safetensors and DCP wrote.
        """
        from waypost._checkpoint import load_into

        load_into.check_arguments(tree, strict, rename)
        if isinstance(self._contents, OneFile):
            report = load_into.load_foreign(self.path, tree, strict, rename)
        elif snapshot := self._contents.open_snapshot():
            report = load_into.load_into(snapshot, tree, strict, rename)
        else:
            with self._contents.open() as reader:
                if reader and reader.has_dict():
                    report = load_into.load_into(reader, tree, strict, rename)
                else:
                    with self.as_directory() as directory:
                        report = load_into.load_foreign(directory, tree, strict, rename)
        return tree if strict else report

    def to_safetensors(self, path: PathLike, key: Any = None) -> str:
        """Write the tensors under `key`, such as "model", into one file, and return its path.

        A `path` that does not end in .safetensors is a directory for model.safetensors.
        Tied tensors appear under each of their names, and plain values are left out. For a
        Transformers or PEFT model, that directory is one that `from_pretrained` loads.
        """
        from waypost._checkpoint import exporting

        target = local_path(path)
        if not target.endswith(".safetensors"):
            if weights := exporting.export_pretrained(self._contents, target, key):
                return weights
            target = os.path.join(target, exporting.WEIGHTS_NAME)
        exporting.export_file(self._contents, target, key)
        return target

    def to_bytes(self) -> bytes:
        """An uncompressed tar of its directory."""
        with self._contents.verified():
            return archive.pack(self._contents.files())

    def to_object_ref(self) -> Any:
        """A `ray.ObjectRef` to its dict form. Ray must be running.

        A checkpoint that came from a reference gives that one, until its metadata or preprocessor
        changes.
        """
        from waypost._checkpoint import object_refs

        return object_refs.put(self.to_bytes, self._origin)

    def to_directory(self, path: PathLike | None = None) -> str:
        """Make a verified, writable copy in `path`, or in a new temporary directory.

        Files in `path` that have other names stay.
        """
        import tempfile

        contents = self._contents
        with contents.verified() if isinstance(contents, OnDisk) else contents.source() as source:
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
            with self._contents.verified():
                yield self.path
            return
        import tempfile

        with tempfile.TemporaryDirectory(prefix="checkpoint_") as directory:
            yield self.to_directory(directory)

    def get_metadata(self) -> dict[str, Any]:
        if not (stored := self._contents.read_file(_core.METADATA_NAME)):
            return {}
        from waypost._checkpoint import attachments

        return attachments.decode_metadata(stored, self)

    def set_metadata(self, metadata: Mapping[str, Any]) -> None:
        """Replace the metadata, which must be JSON. It is outside the checksums."""
        from waypost._checkpoint import attachments

        self._write_file(_core.METADATA_NAME, attachments.encode_metadata(metadata))

    def update_metadata(self, metadata: Mapping[str, Any]) -> None:
        self.set_metadata({**self.get_metadata(), **metadata})

    def get_preprocessor(self) -> Any:
        """The dict's "_preprocessor", else the one that was attached, else None. It unpickles."""
        if self._has_preprocessor_key():
            return self.load_into({_core.PREPROCESSOR_NAME: None})[_core.PREPROCESSOR_NAME]
        stored = self._contents.read_file(_core.PREPROCESSOR_NAME)
        if stored is None:
            return None
        from waypost._checkpoint import attachments

        return attachments.decode_preprocessor(stored, self)

    def set_preprocessor(self, preprocessor: Any) -> None:
        """Attach any object that can be pickled, in place of the last one."""
        if self._has_preprocessor_key():
            raise UsageError("This checkpoint's dict has a '_preprocessor' key. Change that one.")
        from waypost._checkpoint import attachments

        self._write_file(_core.PREPROCESSOR_NAME, attachments.encode_preprocessor(preprocessor))

    def __repr__(self) -> str:
        return f"Checkpoint({self._contents})"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Checkpoint):
            return NotImplemented
        return self._contents.identity() == other._contents.identity()

    def __hash__(self) -> int:
        return hash(self._contents.identity())

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the contents, but only the path of a checkpoint in a search's results."""
        contents = self._contents
        if isinstance(contents, InMemory):
            return _unpickle, (self.to_bytes(), None)
        if contents.experiment is None:
            return _unpickle, (self.to_bytes(), self.path)
        return Checkpoint._from_store, (self.path, contents.experiment)

    @contextlib.contextmanager
    def _open_dict(self) -> Iterator[_core.Reader]:
        if snapshot := self._contents.open_snapshot():
            yield snapshot
            return
        with self._contents.open() as reader:
            if not (reader and reader.has_dict()):
                raise UsageError(f"{self} holds files, not a dict. Read it with as_directory().")
            yield reader

    def _source(self, rank: int = 0) -> contextlib.AbstractContextManager[_core.Source]:
        """Open the contents for the engine to save."""
        return self._contents.source(rank)

    def _is_committed(self) -> bool:
        return isinstance(self._contents, OnDisk) and self._contents.committed

    def _holds_dict(self) -> bool:
        if self._contents.open_snapshot():
            return True
        with self._contents.open() as reader:
            return bool(reader and reader.has_dict())

    def _is_dict_in_memory(self) -> bool:
        return isinstance(self._contents, InMemory) and self._contents.data is not None

    def _given_dict(self) -> Mapping[Any, Any] | None:
        """The user's own dict, if the checkpoint refers to one."""
        data = self._contents.data if isinstance(self._contents, InMemory) else None
        return data if isinstance(data, Mapping) else None

    def _stored_keys(self) -> list[Any]:
        """The top-level keys of its dict, if it has one. No value is loaded."""
        with self._contents.open() as reader:
            return list(loading.outline(reader)) if reader and reader.has_dict() else []

    def _files_in_memory(self) -> archive.Files:
        return dict(self._contents.loose_files) if isinstance(self._contents, InMemory) else {}

    def _follow_move(self, saved: Checkpoint) -> None:
        """Refer to `saved` from here on, if saving moved this checkpoint's staging directory."""
        contents = self._contents
        if isinstance(contents, OnDisk) and not (
            contents.committed or os.path.isdir(contents.path)
        ):
            self._contents = saved._contents

    def _write_file(self, name: str, contents: bytes) -> None:
        self._contents.write_file(name, contents)
        self._origin = None

    def _has_preprocessor_key(self) -> bool:
        return dict_form.has_key(self._contents, _core.PREPROCESSOR_NAME)


def _unpickle(data: bytes, origin: str | None) -> Checkpoint:
    return Checkpoint._of(InMemory(None, archive.unpack(data), origin))


def _fetch(directory: str) -> None:
    _buckets.require_replaceable(directory)
    if not _core.fetch_checkpoint(directory, allow_plain=True):
        raise UsageError(
            f"A checkpoint is a directory, and {_buckets.shown_path(directory)} does not exist."
        )
