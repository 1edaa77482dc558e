"""Carries out the engine's sync plans, which keep a remote copy of an experiment resumable."""

import os
import tempfile
from dataclasses import dataclass

from waypost import _core
from waypost._driver.syncing.remote import Remote
from waypost._util.errors import TuneError


@dataclass(frozen=True)
class SyncPlan:
    """The steps of one sync, in order. An upload is a local directory and its remote path."""

    uploads: list[tuple[str, str]]
    deletions: list[str]


class Mirror:
    """The remote copy of the experiment in `path`.

    Only one sync may be under way at a time. What it fails to send is part of the next plan.
    """

    def __init__(self, path: str, remote: Remote) -> None:
        self.path, self.remote = path, remote
        self.failed_deletions: dict[str, TuneError] = {}
        self.planner = _core.SyncPlanner(path, remote.root)

    def open(self, resume: bool) -> None:
        """Before the engine starts, download the experiment or check that a sync loses nothing."""
        parent = os.path.dirname(self.path)
        os.makedirs(parent, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".waypost-download-", dir=parent) as scratch:
            download = os.path.join(scratch, "tree")
            if resume and not _core.holds_experiment(self.path):
                self.remote.download(download)
                self.planner.adopt_download(download)
            else:
                self.remote.download(download, _core.JOURNAL_NAME)
                self.planner.compare_journal(download, resume=resume)

    def plan(self, trials: list[str] | None) -> SyncPlan:
        """Plan a sync of the trials with these directory names, or of all trials for None.

        The engine must be waiting for the caller, or have ended.
        """
        return SyncPlan(*(self.planner.plan_all() if trials is None else self.planner.plan(trials)))

    def send(self, plan: SyncPlan) -> list[TuneError]:
        """Take the plan's steps. A failed upload raises, and failed deletions are returned.

        A deletion is not tried again while it is in `failed_deletions`.
        """
        try:
            for directory, remote_path in plan.uploads:
                self.remote.upload(directory, remote_path)
                self.planner.confirm_upload()
        finally:
            self.planner.clear_outbox()
        failures = []
        for remote_path in plan.deletions:
            if remote_path in self.failed_deletions:
                continue
            try:
                self.remote.delete(remote_path)
            except TuneError as error:
                self.failed_deletions[remote_path] = error
                failures.append(error)
            else:
                self.planner.confirm_deletion(remote_path)
        return failures
