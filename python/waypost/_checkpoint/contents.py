"""The two places that a checkpoint's contents can be: a directory, or this process's memory."""

import contextlib
import errno
import math
import os
import re
import time
from collections import OrderedDict
from collections.abc import Callable, Collection, Hashable, Iterator, Mapping
from typing import Any, NoReturn

from waypost import _core
from waypost._checkpoint.archive import File, Files
from waypost._checkpoint.describe import source_of
from waypost._util.errors import DamagedError, StorageError, UsageError
from waypost._util.log import logger

_QUIET_SECONDS = 5


class OnDisk:
    """Contents in a directory. A `committed` one belongs to a store, and must have a manifest."""

    def __init__(
        self,
        directory: str | _core.CommitHandle,
        *,
        committed: bool = False,
        experiment: str | None = None,
        hold: object = None,
        is_current: bool = False,
        step: int | None = None,
    ) -> None:
        self._step = step  # If it is known, asking for it does not wait for a write or a download.
        self._directory = directory
        self.committed = committed
        self.experiment = experiment
        # The hold keeps the directory from being deleted. A lease lasts only until the first load.
        self._hold = hold
        # Until the directory is known to be current, its bucket may hold a newer checkpoint.
        self._is_current = is_current or not isinstance(directory, str)
        self._pid = os.getpid()

    @property
    def path(self) -> str:
        while isinstance(pending := self._directory, _core.CommitHandle):
            if not pending.path(0):
                _check_same_process(self._pid)
            self._directory = pending.path(0.1) or pending
        if self.committed and not (self._is_current and _core.exists(pending)):
            _core.fetch_checkpoint(pending, allow_plain=False)
            self._is_current = True
        return pending

    def step(self) -> int | None:
        if self._step is not None:
            return self._step
        return _step_in(_core.Reader.of_directory(self.path, required=self.committed))

    def identity(self) -> Hashable:
        return self._directory if isinstance(self._directory, str) else self.path

    def __str__(self) -> str:
        return f"path={self._directory!r}" if isinstance(self._directory, str) else "<just saved>"

    @contextlib.contextmanager
    def open(self) -> Iterator[_core.Reader | None]:
        """Yield a reader, or None for plain files. A lease keeps retention away meanwhile."""
        lease = _core.Lease.take(os.path.realpath(self.path))
        if isinstance(self._hold, _core.Lease):
            self._hold = None
        try:
            if not self.committed:
                require_directory(self.path)
            reader = _core.Reader.of_directory(self.path, required=self.committed)
            if reader and self.experiment not in (None, reader.about("experiment")):
                raise UsageError(
                    f"{self.path} now belongs to a later run of the same name. This checkpoint's "
                    "experiment was renamed aside; open it with Tuner.restore."
                )
            yield reader
        finally:
            lease.end()

    def open_snapshot(self) -> _core.Reader | None:
        """A reader of the dict that need not wait for the disk, if there is one."""
        return None

    @contextlib.contextmanager
    def verified(self) -> Iterator[None]:
        """Verify the directory, and keep retention away from it until the block ends."""
        with self.open() as reader:
            _verify(reader)
            yield

    @contextlib.contextmanager
    def source(self, rank: int = 0) -> Iterator[_core.Source]:
        with self.open() as reader:
            # An uncommitted directory is not verified, since the user may have edited it.
            if self.committed:
                _verify(reader)
            yield _core.Source.of_directory(self.path)

    def files(self, without: Collection[str] = ()) -> Files:
        return {
            path: File(mode, None if is_directory else self._read(path))
            for path, mode, is_directory in _core.list_tree(self.path)
            if path not in without
        }

    def read_file(self, name: str) -> bytes | None:
        if _core.exists(path := os.path.join(self.path, name)) and os.path.isfile(path):
            return self._read(name)
        if self.committed and not _core.exists(self.path):
            raise DamagedError(f"The checkpoint {self.path} has been deleted.")
        return None

    def write_file(self, name: str, contents: bytes) -> None:
        _core.replace_file(path := os.path.join(self.path, name), contents)
        _core.send_file(path)

    def _read(self, name: str, tries: int = 8) -> bytes:
        try:
            with open(os.path.join(self.path, name), "rb") as file:
                return file.read()
        except OSError as error:
            # On NFS, a file that another host replaces is gone even for those who have it open.
            if error.errno in (errno.ESTALE, errno.ENOENT) and tries > 1:
                return self._read(name, tries - 1)
            raise StorageError(error.errno, error.strerror, error.filename) from None


class OneFile(OnDisk):
    """A file that another library wrote, which only `load_into` reads."""

    def step(self) -> None:
        return None

    def open(self) -> NoReturn:
        raise UsageError(
            f"{self.path} is a file, which only load_into reads. To save it as it is, give the "
            "directory that holds it."
        )

    def write_file(self, name: str, contents: bytes) -> None:
        self.open()


class Resumed(OnDisk):
    """The checkpoint that a paused trial resumes from. Its dict is read from `snapshot`, if set."""

    def __init__(self, directory: str, snapshot: _core.Source, written: bool) -> None:
        super().__init__(directory, committed=True, is_current=True)
        self._snapshot: _core.Source | None = snapshot
        self._written = written
        # What a reader of the snapshot does before the snapshot's memory is taken back.
        self.before_release: Callable[[], None] | None = None

    @property
    def snapshot(self) -> _core.Source | None:
        return self._snapshot

    @snapshot.setter
    def snapshot(self, snapshot: _core.Source | None) -> None:
        finish, self.before_release = self.before_release, None
        if finish:
            finish()
        self._snapshot = snapshot

    @property
    def path(self) -> str:
        # If the write fails, the search ends this process.
        notice_due = time.monotonic() + _QUIET_SECONDS
        while not (self._written or self._is_write_over()):
            if time.monotonic() > notice_due:
                notice_due = math.inf
                logger.warning("Waiting for the checkpoint %s to be written.", self._directory)
            time.sleep(0.01)
        self._written = True
        return super().path

    def _is_write_over(self) -> bool:
        """Checkpoints are written in order, and a later one may have replaced this one already."""
        parent, name = os.path.split(str(self._directory))
        return _core.exists(parent) and any(
            _number_of(each) >= _number_of(name)
            and _core.exists(os.path.join(parent, each, _core.MANIFEST_NAME))
            for each in os.listdir(parent)
        )

    def open_snapshot(self) -> _core.Reader | None:
        if self.snapshot and self._pid == os.getpid():
            return _core.Reader.of_source(self.snapshot)
        return None


class InMemory:
    """Contents in memory: files, and perhaps a dict, which is the user's own or a snapshot."""

    def __init__(
        self,
        data: Mapping[Any, Any] | _core.MemoryCheckpointHandle | None,
        files: Files,
        origin: str | None = None,
        step: int | None = None,
    ) -> None:
        self._step = step
        self.data = data
        self.loose_files = files
        self._origin = origin  # The directory that the checkpoint was pickled from.
        self._pid = os.getpid()

    @property
    def path(self) -> str:
        if self._origin and _core.exists(self._origin):
            return self._origin
        raise UsageError("This checkpoint is only in memory. Use to_directory() to get a path.")

    def step(self) -> int | None:
        return _step_in(_core.Reader.of_source(self._source())) if self.data is None else self._step

    def identity(self) -> Hashable:
        return self._origin or id(self.data if isinstance(self.data, Mapping) else self.loose_files)

    def __str__(self) -> str:
        if isinstance(self.data, Mapping):
            return f"<dict of {len(self.data)} entries>"
        return "<in memory>"

    @contextlib.contextmanager
    def open(self) -> Iterator[_core.Reader | None]:
        yield _core.Reader.of_source(self._source())

    def open_snapshot(self) -> None:
        return None

    @contextlib.contextmanager
    def verified(self) -> Iterator[None]:
        if self.data is None:
            _verify(_core.Reader.of_source(self._source()))
        yield

    def source(self, rank: int = 0) -> contextlib.AbstractContextManager[_core.Source]:
        """Open the contents for saving.

        On ranks other than 0, only that rank's pieces are saved.
        """
        source = self._source(rank)
        if self.data is None:
            _verify(_core.Reader.of_source(source))
        return contextlib.nullcontext(source)

    def files(self, without: Collection[str] = ()) -> Files:
        files = dict(self.loose_files)
        if self.data is not None and _core.MANIFEST_NAME not in without:
            rendered = self._source().render_state()
            files.update((name, File(0o644, contents)) for name, contents in rendered.items())
        return {path: file for path, file in files.items() if path not in without}

    def read_file(self, name: str) -> bytes | None:
        contents = self.loose_files[name].contents if name in self.loose_files else None
        return None if contents is None else bytes(contents)

    def write_file(self, name: str, contents: bytes) -> None:
        self.loose_files[name] = File(0o644, contents)

    def _source(self, rank: int = 0) -> _core.Source:
        data = self.data
        if isinstance(data, _core.MemoryCheckpointHandle):
            _check_same_process(self._pid)
            return data.source(source_of(None, self.loose_files))
        tree = data if data is None or type(data) is OrderedDict else dict(data)
        return source_of(tree, self.loose_files, rank)


Contents = OnDisk | InMemory


def require_directory(path: str) -> None:
    if _core.exists(path) and os.path.isdir(path):
        return
    problem = "is a file" if os.path.exists(path) else "does not exist"
    if path.endswith(".lent"):
        problem += ". A staging directory can be saved once, inside its `with` block"
    raise UsageError(f"A checkpoint is a directory, and {path} {problem}.")


def _number_of(name: str) -> int:
    found = re.match(r"checkpoint_(\d+)", name)
    return int(found[1]) if found else -1


def _step_in(reader: _core.Reader | None) -> int | None:
    steps = (reader.about(key) for key in ("step", "iteration") if reader)
    return next((step for step in steps if step is not None), None)


def _verify(reader: _core.Reader | None) -> None:
    """Check every checksum. Plain files have no reader and no checksums."""
    if reader:
        reader.read({}, verify_all=True)


def _check_same_process(pid: int) -> None:
    if os.getpid() != pid:
        raise UsageError("This checkpoint is in the parent process's memory. Pass it by pickling.")
