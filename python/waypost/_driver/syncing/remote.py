"""A Syncer's operations, each carried through to its end."""

import os
import time
from collections.abc import Callable
from dataclasses import dataclass

from waypost._driver.syncing.syncer import Syncer
from waypost._util.errors import TuneError

_ATTEMPTS = 3
_BACKOFF_SECONDS = 1


@dataclass
class Upload:
    """What a search has to know of its Syncer. It is pickled for `Tuner.restore`."""

    syncer: Syncer
    parent: str  # Of the experiment's remote directory.
    period_s: float
    on_checkpoint: bool


class Remote:
    """The remote directory of one experiment. A `part` is a path inside it."""

    def __init__(self, syncer: Syncer, root: str) -> None:
        self._syncer = syncer
        self.root = root

    def send(self, directory: str, part: str = "") -> None:
        place = self._place(part)
        self._complete(f"upload to {place}", lambda: self._syncer.sync_up(directory, place))

    def delete(self, part: str) -> None:
        place = self._place(part)
        self._complete(f"delete {place}", lambda: self._syncer.delete(place))

    def fetch(self, directory: str, part: str = "") -> None:
        """Leaves the new `directory` empty only if there is nothing to download."""
        place = self._place(part)
        os.mkdir(directory)
        try:
            self._start(lambda: self._syncer.sync_down(place, directory))
            self._syncer.wait()
        except Exception as error:
            if isinstance(error, FileNotFoundError) and not os.listdir(directory):
                return
            # A tool such as rsync fails alike for an outage and for a directory that is absent.
            # To take the one for the other would overwrite an experiment, so make the directory.
            os.mkdir(empty := f"{directory}.empty")
            self.send(empty, part)
            self._complete(f"download {place}", lambda: self._syncer.sync_down(place, directory))

    def _place(self, part: str) -> str:
        return f"{self.root}/{part}" if part else self.root

    def _start(self, operation: Callable[[], bool]) -> None:
        if operation() is False:
            self._syncer.wait()
            raise TuneError("It returned False, which says that it did not start.")

    def _complete(self, what: str, operation: Callable[[], bool]) -> None:
        syncer = self._syncer
        for attempt in range(1, _ATTEMPTS + 1):
            is_retrying_itself = False
            try:
                self._start(operation)
                if is_retrying_itself := syncer._can_retry():
                    syncer.wait_or_retry()
                else:
                    syncer.wait()
                return
            except Exception as error:
                if is_retrying_itself or attempt == _ATTEMPTS:
                    raise TuneError(
                        f"{type(syncer).__name__} could not {what}, and its retries are used up: "
                        f"{error!r}."
                    ) from error
            time.sleep(_BACKOFF_SECONDS)
