"""`CheckpointManager`, the checkpoint store for a training loop outside a search."""

from __future__ import annotations

import atexit
import contextlib
import copy
import os
import signal
import sys
import threading
import weakref
from collections.abc import Iterator, Mapping
from datetime import timedelta
from typing import Any

from waypost import _buckets, _core
from waypost._checkpoint import Checkpoint
from waypost._checkpoint.archive import Files
from waypost._checkpoint.config import (
    CheckpointConfig,
    warn_of_manager_settings,
    warn_of_saving_settings,
)
from waypost._checkpoint.contents import InMemory, OnDisk
from waypost._single_run.following import follow
from waypost._single_run.labels import checkpoint_at, label_of
from waypost._single_run.ranks import Ranks
from waypost._single_run.run import Run
from waypost._util import checks, metric_values, rank_info
from waypost._util.environment import warn_of_ignored_variables
from waypost._util.errors import NotFoundError, UsageError, WaypostError
from waypost._util.log import logger
from waypost._util.paths import PathLike, local_path, removed_unless_taken

# The manager that last wrote to each directory. A later one in this process takes over from it,
# so that a notebook's cell can run twice.
_writers: weakref.WeakValueDictionary[str, CheckpointManager] = weakref.WeakValueDictionary()
os.register_at_fork(after_in_child=_writers.clear)


class CheckpointManager:
    """Saves the checkpoints of one training run into the directory `path`, behind training.

    Opening `path` again brings its checkpoints back, and its settings too unless `config` is
    given. With `persist_memory`, a memory checkpoint is also written if it ranks among the best.
    One process saves there at a time, and any number may read. Tracked objects, and a dict with
    sharded tensors, are saved by all ranks together.
    """

    __module__ = "waypost"

    _memory_files: Files  # The memory checkpoint's other files, such as its metadata.
    _memory_step: int | None

    def __init__(
        self,
        path: PathLike,
        config: CheckpointConfig | None = None,
        persist_memory: bool = False,
        *,
        storage_filesystem: Any = None,
    ) -> None:
        checks.instance("config", config, CheckpointConfig, "a CheckpointConfig")
        warn_of_ignored_variables()
        self._path = _buckets.stored_path(path, storage_filesystem)
        self._real_path = os.path.realpath(self._path)
        self._config = copy.copy(config)
        self._persist_memory = checks.flag("persist_memory", persist_memory)
        self._closed = False
        self._run: Run | None = None
        self._has_given_checkpoint = False
        self._has_saved = False
        if config:
            warn_of_manager_settings(config._settings())
        self._open()

    def track(self, **objects: Any) -> None:
        """Have these objects saved as the run trains, and restore them now if it is resuming.

        It takes what `tune.track` takes. Under torchrun, every rank calls it.
        """
        self._begin_run().track(objects)

    def steps(self, n: int | None = None) -> Iterator[int]:
        """Like `range(n)`, continuing where the newest checkpoint left off. Without `n`, endless.

        Tracked objects are saved where this loop advances. After a SIGTERM or a SIGUSR1 it saves
        there, and raises SystemExit with 128 plus the signal.
        """
        count = checks.whole_or_none("The n of steps", n, 0)
        return self._begin_run().steps(count)

    def report(self, metrics: Mapping[str, Any]) -> None:
        """Record metrics of the present step. Under torchrun, rank 0's are kept."""
        if not isinstance(metrics, Mapping):
            raise UsageError(
                f"report takes a dict such as {{'loss': 0.3}}, not a {type(metrics).__name__}."
            )
        self._begin_run().report(metrics)

    def history(self) -> list[dict[str, Any]]:
        """Each report's metrics with its "step", oldest first. A resume repeats none.

        A reported "step" takes the place of that one.
        """
        with self._reading() as engine:
            reports = engine.read_history(with_reports=True).reports()
        return [{"step": step, **metrics} for step, metrics in reports]

    def save(
        self,
        checkpoint: Checkpoint,
        metrics: Mapping[str, Any] | None = None,
        storage: str = "persistent",
        *,
        step: int | None = None,
    ) -> Checkpoint:
        """Copy the checkpoint and return the saved one, which is written in the background.

        Without `metrics`, the score is read from the checkpoint's own dict. `storage="memory"`
        only replaces the last memory checkpoint, which `latest` gives while it is the newest.
        Inside `steps`, the default `step` is the number done once the present one is.
        """
        if not isinstance(checkpoint, Checkpoint):
            raise UsageError(
                f"save takes a Checkpoint, not a {type(checkpoint).__name__}. "
                "Wrap it in Checkpoint.from_dict or Checkpoint.from_directory."
            )
        checks.instance("metrics", metrics, Mapping, "a dict such as {'loss': 0.3}")
        checks.one_of("storage", storage, "persistent", "memory")
        in_memory = storage == "memory"
        if in_memory and not checkpoint._is_dict_in_memory():
            raise UsageError(
                "storage='memory' takes a dict's checkpoint. Use Checkpoint.from_dict."
            )
        step = checks.whole_or_none("step", step, 0)
        fields = self._fields_for_save(step, in_memory=in_memory)
        is_ranked = self._persist_memory or not in_memory
        with self._writing() as engine:
            attribute = engine.score_attribute() if is_ranked else None
            if metrics is None:
                metrics = dict(self._run.metrics_of_step) if self._run else {}
                if attribute and metric_values.find(metrics, attribute) is metric_values.ABSENT:
                    metrics[attribute] = _own_score(checkpoint, attribute)
            label = label_of(metrics, **fields)
            with checkpoint._source() as source:
                if not (source.has_pieces() and rank_info.distributed()):
                    saved = engine.save(
                        source, label, in_memory=in_memory, persist_memory=self._persist_memory
                    )
                elif in_memory:
                    raise UsageError(
                        "A checkpoint with sharded tensors cannot be kept in memory, because each "
                        "rank holds only a part of it. Leave out storage='memory'."
                    )
                else:
                    ranks = Ranks()
                    with checkpoint._source(ranks.rank) as part:
                        saved = ranks.save_together(engine, part, label)
        if attribute and metric_values.find(metrics, attribute) is metric_values.ABSENT:
            logger.error(
                "A checkpoint has no %r, the checkpoint_score_attribute, so it ranks last.%s",
                attribute,
                _core.did_you_mean(attribute, [str(name) for name in metrics]),
            )
        if isinstance(saved, _core.CommitHandle):
            result = Checkpoint._of(OnDisk(saved, committed=True, step=fields["step"]))
        else:
            self._memory_files, self._memory_step = checkpoint._files_in_memory(), fields["step"]
            result = self._from_memory(saved)
        checkpoint._follow_move(result)
        return result

    def save_after_step(self) -> None:
        """Have the tracked objects saved when the present step ends. One rank's call is enough."""
        if not (self._run and self._run.is_tracking):
            raise UsageError("save_after_step saves the tracked objects, so call track first.")
        self._run.request_save()

    def wait(self) -> None:
        """Return when every checkpoint saved so far is durable, or raise why one is not."""
        with self._reading() as engine:
            engine.wait()

    def latest(self) -> Checkpoint | None:
        """The newest sound checkpoint. A damaged one is passed over, with a warning."""
        with self._reading() as engine:
            if memory := engine.newest_in_memory():
                return self._from_memory(memory)
            return self._from_choice(engine.choose_newest())

    def best(self) -> Checkpoint | None:
        """The sound checkpoint with the best score, or the newest if nothing is scored."""
        with self._reading() as engine:
            return self._from_choice(engine.choose_best())

    def at(self, step: int) -> Checkpoint:
        """The sound checkpoint of that step. If there is none, it raises FileNotFoundError."""
        with self._reading() as engine:
            found = self._from_choice(engine.choose_step(checks.whole("step", step, 0)))
        if found:
            return found
        kept = sorted({each.step for each in self.checkpoints() if each.step is not None})
        nearest = sorted(sorted(kept, key=lambda each: abs(each - step))[:5])
        raise NotFoundError(
            f"{self} has no checkpoint of step {step}. "
            + (f"The nearest are {', '.join(map(str, nearest))}." if kept else "None has a step.")
        )

    def checkpoints(self) -> list[Checkpoint]:
        """All that are kept, oldest first. Only the sizes of their files are checked."""
        self._note_given()
        with self._reading() as engine:
            return [checkpoint_at(*each) for each in engine.entries(only_best=False)]

    def new_checkpoints(
        self, *, after: int | None = None, timeout: float | timedelta | None = None
    ) -> Iterator[Checkpoint]:
        """Yield the kept checkpoints past the step `after`, and then each new one, verified.

        Each is safe from retention until the next is asked for. It ends when the run has finished,
        or when none has come for `timeout` seconds.
        """
        after = checks.whole_or_none("after", after, 0)
        return follow(
            self._reading,
            self._path,
            after,
            0 if timeout == 0 else checks.seconds("timeout", timeout),
        )

    def best_checkpoints(self) -> list[tuple[Checkpoint, dict[str, Any]]]:
        """(checkpoint, metrics) for the best `num_to_keep` and the pinned, from worst to best.

        Only the sizes of their files are checked. Loading one verifies its checksums.
        """
        self._note_given()
        with self._reading() as engine:
            entries = engine.entries(only_best=True)
        return [(checkpoint_at(path, fields), fields["metrics"]) for path, fields in entries]

    def pin(self, checkpoint: Checkpoint | PathLike) -> None:
        """Keep one of this manager's checkpoints whatever the settings, now or later."""
        self._set_pinned(checkpoint, True)

    def unpin(self, checkpoint: Checkpoint | PathLike) -> None:
        """Leave the checkpoint to retention again, which may delete it at once."""
        self._set_pinned(checkpoint, False)

    def staging_dir(self) -> contextlib.AbstractContextManager[str]:
        """An empty directory to fill. Saving it inside the `with` block moves it, with no copy."""
        with self._writing() as engine:
            return removed_unless_taken(engine.new_staging_directory())

    def close(self) -> None:
        """Wait for the writes, and leave the directory to other processes. It can still be read.

        If `break` has ended a tracked loop, this saves its last state.
        """
        self._close(sys.exc_info()[1])

    def __enter__(self) -> CheckpointManager:
        return self

    def __exit__(self, *exception: Any) -> None:
        self._close(exception[1] if exception else None)

    def _close(self, error: BaseException | None) -> None:
        run, self._run = self._run, None
        try:
            if run:
                run.close(error)
        finally:
            self._closed = True
            with self._reading() as engine:
                _close(engine)

    def __repr__(self) -> str:
        return f"CheckpointManager({_buckets.shown_path(self._path)!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        """A copy opens the same directory, so it has every checkpoint but the one in memory."""
        self.wait()
        return CheckpointManager, (self._path, self._config, self._persist_memory)

    def _open(self) -> None:
        self._pid = os.getpid()
        self._memory_files = {}
        self._memory_step = None
        settings = dict(self._config._settings()) if self._config else None
        self._engine = _core.Manager(self._path, settings, _buckets.cache_bytes())
        close = weakref.finalize(self, _close_unattended, self._engine, self._pid, self._path)
        # A trial's process skips weakref's exit handler, and a child of multiprocessing skips all.
        atexit.register(close)
        if (
            multiprocessing := sys.modules.get("multiprocessing")
        ) and multiprocessing.parent_process():
            from multiprocessing.util import Finalize

            Finalize(None, close, exitpriority=0)
        _log_notices(self._engine)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[_core.Manager]:
        if os.getpid() != self._pid:
            self._open()
        # Wait for the other manager's writes, so that this one sees them.
        if (writer := _writers.get(self._real_path, self)) is not self:
            writer._engine.drain()
        try:
            yield self._engine
        finally:
            _log_notices(self._engine)

    def _writing(self) -> contextlib.AbstractContextManager[_core.Manager]:
        if self._closed:
            raise UsageError(f"{self} is closed. Open another to save more.")
        if (earlier := _writers.get(self._real_path, self)) is not self:
            if earlier._run:
                earlier._run.abandon()
            earlier._engine.release()
        _writers[self._real_path] = self
        return self._reading()

    def _begin_run(self) -> Run:
        if self._run is None:
            with self._writing():
                self._run = Run(self._reading, self._path, _buckets.shown_path(self._path))
            if self._has_given_checkpoint or self._has_saved:
                self._run.is_checkpoint_unread = False
        return self._run

    def _fields_for_save(self, step: int | None, *, in_memory: bool) -> dict[str, Any]:
        if self._run and self._run.is_tracking:
            if not in_memory or self._persist_memory:
                raise UsageError(
                    "This manager saves the tracked objects, and a run could not resume from "
                    "another checkpoint. Track what this one holds and call save_after_step(), or "
                    "save it with a manager of its own."
                )
        elif self._config and not self._has_saved:
            warn_of_saving_settings(self._config._settings())
        self._has_saved = True
        return self._run.fields_for_save(step) if self._run else {"step": step}

    def _note_given(self) -> None:
        """Whoever asks for a checkpoint is taken to load it."""
        self._has_given_checkpoint = True
        if self._run:
            self._run.is_checkpoint_unread = False

    def _from_choice(
        self, choice: tuple[str, dict[str, Any], _core.Lease] | None
    ) -> Checkpoint | None:
        self._note_given()
        return checkpoint_at(*choice) if choice else None

    def _set_pinned(self, checkpoint: Checkpoint | PathLike, pinned: bool) -> None:
        path = checkpoint.path if isinstance(checkpoint, Checkpoint) else local_path(checkpoint)
        directory, name = os.path.split(os.path.realpath(path))
        if directory != self._real_path:
            raise UsageError(f"{path} is not one of the checkpoints in {self._path}.")
        with self._writing() as engine:
            engine.set_pinned(name, pinned=pinned)

    def _from_memory(self, memory: _core.MemoryCheckpointHandle) -> Checkpoint:
        if directory := memory.directory():
            return Checkpoint._of(OnDisk(directory, hold=memory, step=self._memory_step))
        return Checkpoint._of(InMemory(memory, self._memory_files, step=self._memory_step))


def _own_score(checkpoint: Checkpoint, attribute: str) -> Any:
    data = checkpoint._given_dict()
    if data is None:
        names = checkpoint._stored_keys()
        wanted = dict.fromkeys(name for name in names if f"{attribute}/".startswith(f"{name}/"))
        data = dict.fromkeys(names) | (checkpoint.load_into(wanted) if wanted else {})
    score = metric_values.find(data, attribute)
    if score is metric_values.ABSENT:
        raise UsageError(
            f"The checkpoint has no '{attribute}', the checkpoint_score_attribute."
            f"{_core.did_you_mean(attribute, [str(name) for name in data])} Put it in the "
            f"checkpoint's dict, or pass metrics={{'{attribute}': ...}}."
        )
    return score


def _log_notices(engine: _core.Manager) -> None:
    for notice in engine.take_notices():
        logger.warning("%s", notice)


def _close(engine: _core.Manager) -> None:
    engine.release()
    if cuda := sys.modules.get("waypost._checkpoint.cuda"):
        cuda.release_discarded_buffers()
    engine.wait()


def _close_unattended(engine: _core.Manager, pid: int, path: str) -> None:
    """Close a manager that was garbage-collected, or is still open when the interpreter exits."""
    if os.getpid() != pid:
        return
    try:
        _close(engine)
    except WaypostError as error:
        logger.error("%s", error)
    except KeyboardInterrupt:
        # An upload's thread would abort the process if it ran after the interpreter shut down.
        if _buckets.is_cached(path) and not threading.main_thread().is_alive():
            os._exit(128 + signal.SIGINT)
        raise
    _log_notices(engine)
