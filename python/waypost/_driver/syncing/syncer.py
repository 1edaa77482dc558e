"""The public classes that say where, when and how an experiment is uploaded."""

import abc
import math
import os
import threading
import time
from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, fields
from numbers import Real
from typing import Any

from waypost import _buckets
from waypost._cluster.executors import LocalExecutor, resolve_executor
from waypost._driver.settings import SyncSettings
from waypost._util import checks, user_warnings
from waypost._util.errors import TuneError, UsageError

DEFAULT_TIMEOUT_S = 1800
_DEFAULT_PERIOD_S = 300


class Syncer(abc.ABC):
    """Copies directories to and from storage that Waypost does not know.

    Each operation returns whether it started. It may finish before it returns, or else in `wait`,
    and raises if it fails. A search makes one call at a time, though not all on one thread,
    and stops waiting for a call after the SyncConfig's `sync_timeout`.
    """

    # These defaults are on the class, since a subclass need not call __init__.
    sync_period: float = 300
    last_sync_up_time = -math.inf
    last_sync_down_time = -math.inf

    def __init__(self, sync_period: float = 300) -> None:
        """`sync_period` is for the `_if_needed` methods. A search goes by its SyncConfig."""
        self.sync_period = _period(sync_period)

    @abc.abstractmethod
    def sync_up(self, local_dir: str, remote_dir: str, exclude: list[str] | None = None) -> bool:
        """Copy the tree into `remote_dir`, replacing each file whole and leaving any others."""

    @abc.abstractmethod
    def sync_down(self, remote_dir: str, local_dir: str, exclude: list[str] | None = None) -> bool:
        """Copy the tree into `local_dir`."""

    @abc.abstractmethod
    def delete(self, remote_dir: str) -> bool:
        """Remove the tree."""

    def wait(self) -> None:  # noqa: B027
        """Return when the last operation has ended, and raise if it failed."""

    def retry(self) -> None:
        """Start the last operation again."""
        raise NotImplementedError

    def close(self) -> None:  # noqa: B027
        """Called at the end of each run."""

    def sync_up_if_needed(
        self, local_dir: str, remote_dir: str, exclude: list[str] | None = None
    ) -> bool:
        """`sync_up`, unless this started one less than `sync_period` seconds ago."""
        now = time.time()
        if now - self.last_sync_up_time < self.sync_period:
            return False
        if started := self.sync_up(local_dir, remote_dir, exclude) is not False:
            self.last_sync_up_time = now
        return started

    def sync_down_if_needed(
        self, remote_dir: str, local_dir: str, exclude: list[str] | None = None
    ) -> bool:
        """`sync_down`, unless this started one less than `sync_period` seconds ago."""
        now = time.time()
        if now - self.last_sync_down_time < self.sync_period:
            return False
        if started := self.sync_down(remote_dir, local_dir, exclude) is not False:
            self.last_sync_down_time = now
        return started

    def wait_or_retry(self, max_retries: int = 3, backoff_s: float = 5) -> None:
        """Wait for the last operation, giving it `max_retries` attempts in all."""
        attempts = checks.whole("max_retries", max_retries, 1) if self._can_retry() else 1

        def attempt(number: int) -> None:
            if number > 1:
                self.retry()
            self.wait()

        try:
            retry(attempt, attempts=attempts, backoff_s=backoff_s)
        except Exception as error:
            raise TuneError(
                f"{type(self).__name__} gave up after attempt {attempts}: {error!r}."
            ) from error

    def _can_retry(self) -> bool:
        method: Callable[..., None] = getattr(self.retry, "__func__", self.retry)
        return method is not Syncer.retry


@dataclass
class SyncConfig:
    """Where and when an experiment is uploaded.

    Trials' logs and other files are sent every `sync_period` seconds, and at their end.
    With `sync_on_checkpoint` they also go at each checkpoint. `upload_dir` is another way to give
    `storage_path`, unless `syncer` is a Syncer: that mirrors the local experiment to
    `upload_dir`/<name>. `syncer=None` leaves trials' own files on a cluster's nodes.
    A Syncer's operation fails after `sync_timeout` seconds, and so does a request that a bucket
    has refused or not answered for that long. Trials' files are sent whatever `sync_artifacts` is,
    but with `sync_artifacts_on_checkpoint=False` a bucket does not get them at each checkpoint.
    """

    sync_period: float = 300
    sync_timeout: float = DEFAULT_TIMEOUT_S
    sync_artifacts: bool = False
    sync_artifacts_on_checkpoint: bool = True
    _: KW_ONLY
    upload_dir: str | os.PathLike[str] | None = None
    syncer: Syncer | str | None = "auto"
    sync_on_checkpoint: bool = True

    def __post_init__(self) -> None:
        self._settings()

    def _settings(self) -> SyncSettings:
        syncer, upload_dir = self.syncer, self.upload_dir
        checks.instance("upload_dir", upload_dir, str | os.PathLike, "a path or a URI")
        checks.one_of("sync_on_checkpoint", self.sync_on_checkpoint, True, False)
        if not (isinstance(syncer, Syncer) or syncer in ("auto", None)):
            raise UsageError(
                f"syncer must be 'auto', None or an instance of tune.Syncer, not {syncer!r}."
            )
        if isinstance(syncer, Syncer) and not upload_dir:
            raise UsageError(f"{type(syncer).__name__} has nowhere to upload. Set upload_dir.")
        if syncer is None and upload_dir:
            raise UsageError("upload_dir asks for uploads, and syncer=None for none. Drop one.")
        settings: SyncSettings = {
            "sync_period_s": max(1.0, _period(self.sync_period)),
            "sync_files": syncer is not None,
            "sync_on_checkpoint": bool(
                self.sync_on_checkpoint and self.sync_artifacts_on_checkpoint
            ),
        }
        if (timeout_s := self._timeout_s()) != DEFAULT_TIMEOUT_S:
            settings["sync_timeout_s"] = timeout_s
        return settings

    def _timeout_s(self) -> float:
        return self._valid_timeout_s() or DEFAULT_TIMEOUT_S

    def _valid_timeout_s(self) -> float | None:
        value = math.inf if self.sync_timeout is None else self.sync_timeout
        if isinstance(value, bool) or not isinstance(value, Real) or not float(value) > 0:
            return None
        return min(float(value), threading.TIMEOUT_MAX)

    def _warn_of_unused(self, path: str, executor: Any) -> None:
        """Warn of each argument that can have no effect on this search."""
        is_in_bucket = _buckets.is_cached(path)
        may_use_nodes = not isinstance(resolve_executor(executor), LocalExecutor)
        unused: dict[str, str] = {}
        if isinstance(syncer := self.syncer, Syncer):
            if syncer.sync_period not in (_DEFAULT_PERIOD_S, self.sync_period):
                unused["sync_period"] = (
                    f"on the {type(syncer).__name__} itself. Give it to the SyncConfig instead"
                )
            if self.sync_on_checkpoint and not self.sync_artifacts_on_checkpoint:
                unused["sync_artifacts_on_checkpoint"] = (
                    "with a Syncer, which sends a trial's files along with its checkpoints. Set "
                    "sync_on_checkpoint=False to send both less often"
                )
        elif is_in_bucket and syncer is None and not may_use_nodes:
            unused["syncer"] = (
                "when it is None and the experiment is in a bucket, which gets all of a trial's "
                "files. Leave it out, and write what should not be sent outside the trial's "
                "directory"
            )
        elif not (is_in_bucket or may_use_nodes):
            for each in fields(self):
                if each.name.startswith("sync_") and getattr(self, each.name) != each.default:
                    unused[each.name] = (
                        "on a search that is stored and run on this machine. Leave it out, or "
                        "give a bucket as storage_path"
                    )
            unused.pop("sync_artifacts", None)  # The files are in the storage, as it asks.
        if syncer is None and self.sync_artifacts and may_use_nodes:
            unused["sync_artifacts"] = "with syncer=None, which sends no files. Drop one of them"
        if self._valid_timeout_s() is None and "sync_timeout" not in unused:
            unused["sync_timeout"] = f"at {self.sync_timeout!r}. Give a number of seconds above 0"
        for name, rest in unused.items():
            user_warnings.warn_of_input("sync", f"{name} has no effect {rest}.", name)


def retry(attempt: Callable[[int], None], *, attempts: int, backoff_s: float) -> None:
    """Call `attempt` with 1, 2 and so on until it succeeds. The last attempt's error is raised."""
    for number in range(1, attempts):
        try:
            return attempt(number)
        except Exception:
            time.sleep(backoff_s)
    return attempt(attempts)


def _period(value: Any) -> float:
    if isinstance(value, bool) or not isinstance(value, Real) or not float(value) >= 0:
        raise UsageError(
            f"sync_period must be a number of seconds, 0 or more, not {value!r}."
            + " Give a place to upload to as upload_dir=." * isinstance(value, str)
        )
    return float(value)
