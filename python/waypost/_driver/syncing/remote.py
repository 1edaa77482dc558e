"""Runs each of a Syncer's operations to its end, with retries."""

import os
from collections.abc import Callable
from dataclasses import dataclass

from waypost._driver.syncing.syncer import Syncer, retry
from waypost._util.errors import TuneError

_ATTEMPTS = 3
_BACKOFF_SECONDS = 1


@dataclass
class Upload:
    """What a search needs to know about its Syncer. It is pickled for `Tuner.restore`."""

    syncer: Syncer
    parent: str  # The remote directory that contains the experiment's.
    period_s: float
    on_checkpoint: bool


class Remote:
    """The remote directory of one experiment. Each `path` is relative to its `root`."""

    def __init__(self, syncer: Syncer, root: str) -> None:
        self._syncer = syncer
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
        try:
            self._start(lambda: self._syncer.sync_down(source, directory))
            self._syncer.wait()
        except Exception as error:
            if isinstance(error, FileNotFoundError) and not os.listdir(directory):
                return
            # A tool such as rsync fails in the same way for an outage and for an absent directory.
            # Mistaking an outage for absence would overwrite an experiment, so the directory is
            # created and the download must then succeed.
            os.mkdir(empty := f"{directory}.empty")
            self.upload(empty, path)
            self._run(f"download {source}", lambda: self._syncer.sync_down(source, directory))

    def _location(self, path: str) -> str:
        return f"{self.root}/{path}" if path else self.root

    def _start(self, operation: Callable[[], bool]) -> None:
        if operation() is False:
            self._syncer.wait()
            raise TuneError("The Syncer returned False, which means that it did not start.")

    def _run(self, action: str, operation: Callable[[], bool]) -> None:
        """A Syncer that has a `retry` method repeats a started operation by itself."""
        syncer = self._syncer
        retries_itself = syncer._can_retry()

        def attempt(number: int) -> None:
            self._start(operation)
            if not retries_itself:
                syncer.wait()

        try:
            retry(attempt, attempts=_ATTEMPTS, backoff_s=_BACKOFF_SECONDS)
            if retries_itself:
                syncer.wait_or_retry()
        except Exception as error:
            raise TuneError(
                f"{type(syncer).__name__} could not {action}, and its retries are used up: "
                f"{error!r}."
            ) from error
