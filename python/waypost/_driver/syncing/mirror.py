"""Keeps a remote copy of an experiment that can be resumed at every moment.

The remote journal must list only checkpoints that are there. So a shipment is set aside while the
engine stands still, and then sent in order: files and checkpoints, the journal, deletions.
"""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

from waypost import _core
from waypost._driver.syncing import tree
from waypost._driver.syncing.remote import Remote
from waypost._util.errors import TuneError, UsageError

_OUTBOX = ".waypost-sync/outbox"
_RECORD = ".waypost-sync/checkpoints.json"


@dataclass
class Shipment:
    files: dict[str, tuple[int, int]]
    checkpoints: set[str]
    segments: dict[str, int]
    deletions: set[str]

    def trials(self) -> set[str]:
        return {
            trial for part in (*self.files, *self.checkpoints) if (trial := tree.trial_of(part))
        }


class Mirror:
    """One shipment is under way at a time. What it fails to send is in the next one."""

    def __init__(self, path: str, remote: Remote) -> None:
        self.path, self.remote = path, remote
        self.undeleted: dict[str, TuneError] = {}
        self._outbox = os.path.join(path, _OUTBOX)
        # What the remote has: a file's size and time, a segment's size, if a checkpoint is whole.
        self._files: dict[str, tuple[int, int]] = {}
        self._segments: dict[str, int] = {}
        self._checkpoints: dict[str, bool] = {}

    def open(self, resume: bool) -> None:
        """Before the engine starts: downloads the experiment, or checks that nothing is lost."""
        parent = os.path.dirname(self.path)
        os.makedirs(parent, exist_ok=True)
        with tempfile.TemporaryDirectory(prefix=".waypost-download-", dir=parent) as scratch:
            download = os.path.join(scratch, "tree")
            if resume and not _core.holds_experiment(self.path):
                self.remote.fetch(download)
                self._adopt(download)
            else:
                self.remote.fetch(download, tree.JOURNAL)
                self._compare(download, resume)

    def pack(self, trials: Iterable[str]) -> Shipment:
        """Only while the engine waits or has ended. Takes every trial's new checkpoints."""
        shutil.rmtree(self._outbox, ignore_errors=True)
        present = tree.checkpoints(self.path)
        checkpoints = {part for part in present if not self._checkpoints.get(part)}
        files = {
            part: version
            for directory in ("", *trials)
            for part, version in tree.loose_files(self.path, directory)
            if self._files.get(part) != version
        }
        for part in (*checkpoints, *files):
            tree.link(os.path.join(self.path, part), os.path.join(self._outbox, "files", part))
        segments = {}
        for name in tree.segments(journal := os.path.join(self.path, tree.JOURNAL)):
            source = os.path.join(journal, name)
            if (size := os.path.getsize(source)) != self._segments.get(name):
                os.makedirs(directory := os.path.join(self._outbox, name))
                shutil.copy2(source, directory)
                segments[name] = size
        deletions = self._checkpoints.keys() - present - self.undeleted.keys()
        return Shipment(files, checkpoints, segments, deletions)

    def send(self, shipment: Shipment) -> None:
        """A deletion that fails is noted in `undeleted`. Any other failure raises."""
        try:
            if shipment.checkpoints:
                self._checkpoints |= dict.fromkeys(shipment.checkpoints, False)
                self._record()
            if os.path.isdir(files := os.path.join(self._outbox, "files")):
                self.remote.send(files)
            self._files |= shipment.files
            self._checkpoints |= dict.fromkeys(shipment.checkpoints, True)
            # One by one, since a later segment is unreadable without the whole of an earlier one.
            for name, size in shipment.segments.items():
                self.remote.send(os.path.join(self._outbox, name), tree.JOURNAL)
                self._segments[name] = size
        finally:
            shutil.rmtree(self._outbox, ignore_errors=True)
        for part in sorted(shipment.deletions):
            self._delete(part)
        if shipment.checkpoints or shipment.deletions:
            self._record()

    def _delete(self, part: str) -> None:
        try:
            self.remote.delete(part)
        except TuneError as error:
            if not isinstance(error.__cause__, FileNotFoundError):
                self.undeleted[part] = error
                return
        del self._checkpoints[part]

    def _record(self) -> None:
        """So that a run after a kill deletes what this one left, and sends nothing twice."""
        os.makedirs(os.path.dirname(path := os.path.join(self.path, _RECORD)), exist_ok=True)
        _core.replace_file(path, json.dumps({self.remote.root: self._checkpoints}).encode())

    def _adopt(self, download: str) -> None:
        journal = os.path.join(download, tree.JOURNAL)
        if not (names := tree.segments(journal)):
            return
        self._segments = {name: os.path.getsize(os.path.join(journal, name)) for name in names}
        self._checkpoints = dict.fromkeys(tree.checkpoints(download), True)
        for directory in ("", *tree.trials(download)):
            self._files.update(tree.loose_files(download, directory))
        try:
            os.rename(download, self.path)
        except OSError as error:
            raise UsageError(
                f"{self.remote.root} cannot be downloaded to {self.path}: {error.strerror}. "
                "Move that aside, or choose another storage_path."
            ) from None
        self._record()

    def _compare(self, journal: str, resume: bool) -> None:
        if not (names := tree.segments(journal)):
            return
        if not resume:
            raise UsageError(
                f"{self.remote.root} holds an experiment already. Pass resume=True, choose "
                "another name, or delete it."
            )
        for name in names:
            sent, local = Path(journal, name).read_bytes(), Path(self.path, tree.JOURNAL, name)
            if not (local.is_file() and local.read_bytes().startswith(sent)):
                raise UsageError(
                    f"{self.remote.root} has progress that {self.path} lacks. To continue from "
                    "the upload, move the local directory aside and run with resume=True. To "
                    "continue from the local one, delete the upload."
                )
            self._segments[name] = len(sent)
        with contextlib.suppress(FileNotFoundError, ValueError, KeyError):
            self._checkpoints = json.loads(Path(self.path, _RECORD).read_bytes())[self.remote.root]
