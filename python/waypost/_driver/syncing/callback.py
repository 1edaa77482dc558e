"""Decides when a search's mirror is brought up to date."""

import contextlib
import math
import os
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any

from waypost._callbacks.callback import Callback
from waypost._driver.syncing.mirror import Mirror, SyncPlan
from waypost._driver.syncing.remote import Remote, Upload
from waypost._policies.trial import Trial
from waypost._util.errors import BusyError, TuneError
from waypost._util.log import logger
from waypost._util.wording import first_and_count

_MAX_LISTED_NAMES = 10


@contextlib.contextmanager
def mirrored(upload: Upload, path: str, *, resume: bool) -> Iterator[Callback]:
    """Mirror the search that runs inside the block. The search must use the yielded callback."""
    with contextlib.closing(upload.syncer):
        root = upload.parent + os.path.basename(path)
        mirror = Mirror(path, Remote(upload.syncer, root, upload.timeout_s))
        mirror.open(resume)
        callback = SyncerCallback(mirror, upload)
        try:
            yield callback
        except BusyError:
            callback.wait()  # Another process has taken over the experiment, and its mirror too.
            raise
        except BaseException:
            try:
                callback.finish()
            except TuneError as error:
                logger.warning("%s", error)
            raise
        callback.finish()


class SyncerCallback(Callback):
    """Starts syncs at a search's events. It knows each trial by the name of its directory."""

    def __init__(
        self, mirror: Mirror, upload: Upload, clock: Callable[[], float] = time.monotonic
    ) -> None:
        self._mirror, self._upload, self._clock = mirror, upload, clock
        self._has_begun = False
        self._synced_at: dict[str, float] = {}
        self._due: set[str] = set()
        # While the sender runs, no other thread uses the mirror or `_failure`.
        self._sender: threading.Thread | None = None
        self._failure: Exception | None = None

    def setup(self, *arguments: Any, **info: Any) -> None:
        """Sync once, so that storage that cannot be written fails the search before training."""
        self._mirror.send(self._mirror.plan([]))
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
        """Send all that is left once the engine has ended, and raise if the mirror is not exact."""
        if not self._has_begun:
            return
        mirror = self._mirror
        self.wait()
        mirror.failed_deletions.clear()
        if plan := self._plan(None):
            self._send(plan)
        failure = self._failure or next(iter(mirror.failed_deletions.values()), None)
        if failure is None:
            return
        if self._failure:
            names = mirror.planner.unsent_trials()
            problem = f"lacks the last changes{' of the trials ' * bool(names)}{_listed(names)}"
        else:
            names = sorted(mirror.failed_deletions)
            problem = f"still has the deleted checkpoints {_listed(names)}"
        raise TuneError(
            f"{mirror.remote.root} {problem}. {failure} The experiment in {mirror.path} is whole; "
            "resume it to try again."
        ) from failure

    def _sync_if_needed(self, trial: Trial) -> None:
        name = os.path.basename(trial.path)
        if self._clock() - self._synced_at.get(name, -math.inf) >= self._upload.period_s:
            self._due.add(name)
        self._start_if_idle()

    def _sync_now(self, trial: Trial) -> None:
        self.wait()
        self._due.add(os.path.basename(trial.path))
        self._start_if_idle()
        self.wait()

    def _start_if_idle(self) -> None:
        if not self._due or (self._sender and self._sender.is_alive()):
            return
        due, self._due = self._due, set()
        self._synced_at |= dict.fromkeys(due, self._clock())
        if plan := self._plan(list(due)):
            # The thread is a daemon, so that a hung Syncer cannot keep an interrupted script alive.
            self._sender = threading.Thread(target=self._send_or_warn, args=[plan], daemon=True)
            self._sender.start()
        else:
            self._warn_of_failure()

    def _plan(self, trials: list[str] | None) -> SyncPlan | None:
        try:
            return self._mirror.plan(trials)
        except OSError as error:
            self._failure = TuneError(f"The upload could not be prepared. {error}")
            return None

    def _send(self, plan: SyncPlan) -> list[TuneError]:
        """Return the errors of failed deletions. Any other error is kept in `_failure`."""
        try:
            failed_deletions = self._mirror.send(plan)
        except Exception as error:
            self._failure = error
            return []
        self._failure = None
        return failed_deletions

    def _send_or_warn(self, plan: SyncPlan) -> None:
        for error in self._send(plan):
            logger.warning("%s The deletion is tried again at the end of the search.", error)
        self._warn_of_failure()

    def _warn_of_failure(self) -> None:
        if self._failure:
            logger.warning("%s The search goes on, and the next sync tries again.", self._failure)


def _listed(names: list[str]) -> str:
    return first_and_count(names, _MAX_LISTED_NAMES)
