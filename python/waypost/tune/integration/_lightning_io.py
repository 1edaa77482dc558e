"""A Lightning plugin that writes checkpoints in the background, through the checkpoint store."""

import collections
import inspect
import json
import os
import shutil
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any

from waypost import _core
from waypost._checkpoint import Checkpoint
from waypost._single_run.manager import CheckpointManager
from waypost._util.errors import UsageError
from waypost._util.paths import PathLike
from waypost.tune import CheckpointConfig
from waypost.tune.integration._lightning_packages import CheckpointIO, TorchCheckpointIO

# A save waits while this many are unwritten.
# Each unwritten save holds a snapshot in memory. ModelCheckpoint makes two at once: best and last.
_MAX_UNWRITTEN = 2


class WaypostCheckpointIO(CheckpointIO):
    """A Trainer plugin whose saves return after one copy in memory, and are written behind.

    Each path that Lightning saves to becomes a `CheckpointManager`'s directory that keeps one
    checkpoint. Ordinary checkpoint files load too.
    """

    __module__ = "waypost.tune.integration.pytorch_lightning"

    def __init__(self) -> None:
        super().__init__()
        self._thread: ThreadPoolExecutor | None = None
        self._jobs: collections.deque[tuple[str, Future[object]]] = collections.deque()
        self._writes: collections.deque[Future[object]] = collections.deque(maxlen=_MAX_UNWRITTEN)
        # A path that is saved to repeatedly keeps its manager open, so that its buffers are reused.
        self._open: dict[str, CheckpointManager] = {}

    def save_checkpoint(
        self, checkpoint: dict[str, Any], path: PathLike, storage_options: Any = None
    ) -> None:
        if storage_options is not None:
            raise UsageError("WaypostCheckpointIO takes no storage_options. Leave them out.")
        path = _local(path)
        self._finish_jobs(on=path)
        if len(self._writes) == _MAX_UNWRITTEN:
            self._writes[0].exception()  # Wait for the oldest write without raising.
        replaced = None
        if os.path.islink(path) or os.path.isfile(path):
            os.replace(path, replaced := f"{path}.replaced")
        is_repeated = os.path.isdir(path)
        manager = self._open.get(path) or CheckpointManager(path, CheckpointConfig(num_to_keep=1))
        manager.save(Checkpoint.from_dict(checkpoint))
        if is_repeated:
            self._open[path] = manager
        self._writes.append(self._submit(path, manager.wait if is_repeated else manager.close))
        if replaced:
            self.remove_checkpoint(replaced)

    def load_checkpoint(
        self, path: PathLike, map_location: Any = None, weights_only: bool | None = None
    ) -> dict[str, Any]:
        self._finish_jobs()
        if not os.path.isdir(path):
            return _load_file(path, map_location, weights_only)
        latest = CheckpointManager(os.path.realpath(path)).latest()
        if latest is None:
            raise FileNotFoundError(
                f"{path} holds no sound checkpoint: its first write was cut short, or it is "
                "damaged. Remove it, and resume from another."
            )
        if weights_only and _has_pickles(latest):
            raise UsageError(
                f"{path} holds pickled objects. If you trust it, pass weights_only=False."
            )
        if callable(map_location) or isinstance(map_location, dict):
            # A function or a dict maps torch's storages, which this format lacks.
            map_location = None
        return latest.to_dict(map_location)

    def remove_checkpoint(self, path: PathLike) -> None:
        """Remove the checkpoint once everything that was saved before this call is durable."""
        path = _local(path)
        manager, replacements = self._open.pop(path, None), list(self._writes)

        def remove() -> None:
            if manager:
                manager.close()
            if not any(write.exception() for write in replacements):
                _remove(path)

        self._submit(path, remove)

    def teardown(self) -> None:
        """Wait until every save is durable, or raise why one is not. The Trainer calls it."""
        while self._open:
            path, manager = self._open.popitem()
            self._submit(path, manager.close)
        if self._thread:
            self._thread.shutdown()
            self._thread = None
        self._finish_jobs()

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), ()

    def _submit(self, path: str, job: Callable[[], object]) -> Future[object]:
        self._thread = self._thread or ThreadPoolExecutor(1, "waypost-lightning")
        future = self._thread.submit(job)
        self._jobs.append((path, future))
        return future

    def _finish_jobs(self, on: str | None = None) -> None:
        """Wait for the jobs on one path, or for all jobs, and raise the first failure so far."""
        while self._jobs and (
            self._jobs[0][1].done() or any(on in (None, path) for path, _ in self._jobs)
        ):
            self._jobs.popleft()[1].result()


def _local(path: PathLike) -> str:
    if "://" in (text := os.fspath(path).removeprefix("file://")):
        raise UsageError(
            f"WaypostCheckpointIO saves to a filesystem, not to {text}. Give ModelCheckpoint a "
            "local dirpath, or use a CheckpointManager on the bucket."
        )
    return os.path.abspath(text)


def _load_file(path: PathLike, map_location: Any, weights_only: bool | None) -> dict[str, Any]:
    load = TorchCheckpointIO().load_checkpoint
    options = {} if map_location is None else {"map_location": map_location}
    if "weights_only" in inspect.signature(load).parameters:
        options["weights_only"] = weights_only
    loaded: dict[str, Any] = load(path, **options)
    return loaded


def _has_pickles(checkpoint: Checkpoint) -> bool:
    with open(os.path.join(checkpoint.path, _core.MANIFEST_NAME), "rb") as manifest:
        return "pickle" in json.load(manifest)["features"]


def _remove(path: str) -> None:
    if os.path.islink(path) or os.path.isfile(path):
        os.remove(path)
    elif os.path.isdir(path):
        shutil.rmtree(path)
