"""Runs each of a Syncer's operations to its end, with retries."""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass

from waypost._driver.syncing.syncer import DEFAULT_TIMEOUT_S, Syncer, retry
from waypost._util.background_call import BackgroundCall
from waypost._util.errors import TuneError
from waypost._util.log import logger

_ATTEMPTS = 3
_BACKOFF_SECONDS = 1
_QUIET_SECONDS = 60


@dataclass
class Upload:
    """What a search needs to know about its Syncer. It is pickled for `Tuner.restore`."""

    syncer: Syncer
    parent: str  # The remote directory that contains the experiment's.
    period_s: float
    on_checkpoint: bool
    timeout_s: float = DEFAULT_TIMEOUT_S


class Remote:
    """The remote directory of one experiment. Each `path` is relative to its `root`."""

    def __init__(self, syncer: Syncer, root: str, timeout_s: float = DEFAULT_TIMEOUT_S) -> None:
        self._syncer, self._timeout_s = syncer, timeout_s
        self.root = root

    def upload(self, directory: str, path: str = "") -> None:
        target = self._location(path)
        self._run(f"upload to {target}", lambda: self._syncer.sync_up(directory, target))

    def delete(self, path: str) -> None:
        """Delete a remote directory. It is no error if the directory is already gone."""
        target = self._location(path)
        try:
            self._run(f"delete {target}", lambda: self._syncer.delete(target))
        except TuneError as error:
            if not isinstance(error.__cause__, FileNotFoundError):
                raise

    def download(self, directory: str, path: str = "") -> None:
        """Create `directory` and download into it. It stays empty only if the source is."""
        source = self._location(path)
        os.mkdir(directory)
        fetch = functools.partial(self._syncer.sync_down, source, directory)
        try:
            self._attempt(f"download {source}", fetch, wait=True)
        except Exception as error:
            if isinstance(error, FileNotFoundError) and not os.listdir(directory):
                return
            # A tool such as rsync fails in the same way for an outage and for an absent directory.
            # Mistaking an outage for absence would overwrite an experiment, so the directory is
            # created and the download must then succeed.
            os.mkdir(empty := f"{directory}.empty")
            self.upload(empty, path)
            self._run(f"download {source}", fetch)

    def _location(self, path: str) -> str:
        return f"{self.root}/{path}" if path else self.root

    def _attempt(self, action: str, operation: Callable[[], bool], *, wait: bool) -> None:
        def run() -> None:
            if (is_refused := operation() is False) or wait:
                self._syncer.wait()
            if is_refused:
                raise TuneError("The Syncer returned False, which means that it did not start.")

        self._within_timeout(action, run)

    def _within_timeout(self, action: str, function: Callable[[], None]) -> None:
        call, timeout = BackgroundCall(function), self._timeout_s
        if not call.wait(min(_QUIET_SECONDS, timeout)) and timeout > _QUIET_SECONDS:
            logger.warning(
                "%s has taken %g s to %s so far. It is given %g s, the sync_timeout.",
                *(type(self._syncer).__name__, _QUIET_SECONDS, action, timeout),
            )
        if not call.wait(max(0, timeout - _QUIET_SECONDS)):
            raise TimeoutError(f"It took over {timeout:g} s. Raise sync_timeout to allow more.")
        call.result()

    def _run(self, action: str, operation: Callable[[], bool]) -> None:
        """A Syncer that has a `retry` method repeats a started operation by itself."""
        syncer = self._syncer
        retries_itself = syncer._can_retry()
        try:
            retry(
                lambda _: self._attempt(action, operation, wait=not retries_itself),
                attempts=_ATTEMPTS,
                backoff_s=_BACKOFF_SECONDS,
            )
            if retries_itself:
                self._within_timeout(action, syncer.wait_or_retry)
        except Exception as error:
            raise TuneError(
                f"{type(syncer).__name__} could not {action}, and its retries are used up: "
                f"{error!r}."
            ) from error
