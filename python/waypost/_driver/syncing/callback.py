"""Decides when a search's mirror is brought up to date."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from waypost._callbacks.callback import Callback
from waypost._driver.syncing import tree
from waypost._driver.syncing.mirror import Mirror, Shipment
from waypost._driver.syncing.remote import Remote, Upload
from waypost._policies.trial import Trial
from waypost._util.errors import BusyError, TuneError
from waypost._util.log import logger

_MAX_NAMED = 10


@contextlib.contextmanager
def mirrored(upload: Upload, path: str, resume: bool) -> Iterator[Callback]:
    """Run the search inside it, with the callback that it gives."""
    with contextlib.closing(upload.syncer):
        mirror = Mirror(path, Remote(upload.syncer, upload.parent + os.path.basename(path)))
        mirror.open(resume)
        callback = SyncerCallback(mirror, upload)
        try:
            yield callback
        except BusyError:
            callback.wait()  # The directory is another process's now, and so is its mirror.
            raise
        except BaseException:
            try:
                callback.finish()
            except TuneError as error:
                logger.warning("%s", error)
            raise
        callback.finish()


class SyncerCallback(Callback):
    """A trial goes by its directory, relative to the experiment's."""

    def __init__(
        self, mirror: Mirror, upload: Upload, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._mirror, self._upload, self._clock = mirror, upload, clock
        self._has_begun = False
        self._synced_at: dict[str, float] = {}
        self._due: set[str] = set()
        # The sender's own while it runs.
        self._sender: threading.Thread | None = None
        self._unsent: set[str] = set()
        self._failure: Exception | None = None

    def setup(self, *arguments: Any, **info: Any) -> None:
        """Storage that cannot be written fails the search before any training."""
        self._mirror.send(self._mirror.pack(()))
        self._has_begun = True

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        self._sync_if_needed(trial)

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        self._start_if_idle()

    def on_trial_save(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        if not self._upload.on_checkpoint:
            self._sync_if_needed(trial)
            return
        if trial.checkpoint and not os.path.isdir(trial.checkpoint.path):
            raise TuneError(
                f"The checkpoint {trial.checkpoint.path} of trial {trial.trial_id} is missing, so "
                "it cannot be uploaded. Leave the deleting of checkpoints to CheckpointConfig."
            )
        self._sync_now(trial)

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self._sync_now(trial)

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self._sync_now(trial)

    def wait(self) -> None:
        if self._sender:
            self._sender.join()

    def finish(self) -> None:
        """Once the engine has ended: sends all that is left, and raises for what stays behind."""
        if not self._has_begun:
            return
        mirror = self._mirror
        self.wait()
        mirror.undeleted.clear()
        if shipment := self._pack(tree.trials(mirror.path)):
            self._send(shipment)
        failure = self._failure or next(iter(mirror.undeleted.values()), None)
        if failure is None:
            return
        if self._failure:
            names = sorted(map(os.path.basename, self._unsent))
            lack = f"lacks the last changes{' of the trials ' * bool(names)}{_listed(names)}"
        else:
            lack = f"still has the deleted checkpoints {_listed(sorted(mirror.undeleted))}"
        raise TuneError(
            f"{mirror.remote.root} {lack}. {failure} The experiment in {mirror.path} is whole; "
            "resume it to try again."
        ) from failure

    def _sync_if_needed(self, trial: Trial) -> None:
        part = os.path.relpath(trial.path, self._mirror.path)
        if self._clock() - self._synced_at.get(part, -math.inf) >= self._upload.period_s:
            self._due.add(part)
        self._start_if_idle()

    def _sync_now(self, trial: Trial) -> None:
        self.wait()
        self._due.add(os.path.relpath(trial.path, self._mirror.path))
        self._start_if_idle()
        self.wait()

    def _start_if_idle(self) -> None:
        if not self._due or (self._sender and self._sender.is_alive()):
            return
        due, self._due = self._due, set()
        self._synced_at |= dict.fromkeys(due, self._clock())
        if shipment := self._pack([*due | self._unsent]):
            # A daemon, so that a Syncer which hangs cannot keep an interrupted script alive.
            self._sender = threading.Thread(target=self._send_or_warn, args=[shipment], daemon=True)
            self._sender.start()
        else:
            self._warn()

    def _pack(self, trials: list[str]) -> Shipment | None:
        try:
            shipment = self._mirror.pack(trials)
        except OSError as error:
            self._unsent.update(trials)
            self._failure = TuneError(f"The upload could not be prepared: {error}.")
            return None
        self._unsent |= shipment.trials()
        return shipment

    def _send(self, shipment: Shipment) -> None:
        try:
            self._mirror.send(shipment)
        except Exception as error:
            self._failure = error
        else:
            self._unsent, self._failure = set(), None

    def _send_or_warn(self, shipment: Shipment) -> None:
        self._send(shipment)
        self._warn()
        for part in sorted(shipment.deletions & self._mirror.undeleted.keys()):
            logger.warning("%s It is tried again at the end.", self._mirror.undeleted[part])

    def _warn(self) -> None:
        if self._failure:
            logger.warning("%s The search goes on, and the next sync tries again.", self._failure)


def _listed(names: list[str]) -> str:
    rest = len(names) - _MAX_NAMED
    return ", ".join(names[:_MAX_NAMED]) + f" and {rest} more" * (rest > 0)
