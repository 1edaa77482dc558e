"""Which of an experiment's files a mirror takes. Paths are relative to its `root`."""

import contextlib
import os
import re
import shutil
from collections.abc import Iterator

from waypost import _core

JOURNAL = "journal"
_TRIALS = "trials"
_HIDDEN = ".waypost-"
_CHECKPOINT = re.compile(r"trials/[^/]+/checkpoint_\d{6,}[^/]*")


def segments(journal: str) -> list[str]:
    """Oldest first. Claims stay behind, so that no other machine has to wait for their leases."""
    return sorted(entry.name for entry in _entries(journal) if entry.name.endswith(".jsonl"))


def trials(root: str) -> list[str]:
    return [f"{_TRIALS}/{entry.name}" for entry in _entries(f"{root}/{_TRIALS}") if entry.is_dir()]


def trial_of(part: str) -> str | None:
    return "/".join(part.split("/")[:2]) if part.startswith(f"{_TRIALS}/") else None


def checkpoints(root: str) -> set[str]:
    return {
        part
        for trial in trials(root)
        for entry in _entries(f"{root}/{trial}")
        if _CHECKPOINT.fullmatch(part := f"{trial}/{entry.name}")
        and os.path.isfile(os.path.join(entry.path, _core.MANIFEST_NAME))
    }


def loose_files(root: str, part: str = "") -> Iterator[tuple[str, tuple[int, int]]]:
    """A trial's files but its checkpoints, or the experiment's own, each with its size and time."""
    for entry in _entries(os.path.join(root, part)):
        inner = os.path.join(part, entry.name)
        if entry.name.startswith(_HIDDEN) or inner in (JOURNAL, _TRIALS, "inbox"):
            continue
        if entry.is_file(follow_symlinks=False):
            with contextlib.suppress(FileNotFoundError):
                status = entry.stat()
                yield inner, (status.st_size, status.st_mtime_ns)
        elif entry.is_dir(follow_symlinks=False) and not _CHECKPOINT.fullmatch(inner):
            yield from loose_files(root, inner)


def link(source: str, target: str) -> None:
    """Gives a file or a tree a second name. What is deleted meanwhile is left out."""
    if os.path.isdir(source):
        os.makedirs(target, exist_ok=True)
        for entry in _entries(source):
            if not entry.is_symlink():
                link(entry.path, os.path.join(target, entry.name))
        return
    os.makedirs(os.path.dirname(target), exist_ok=True)
    try:
        os.link(source, target)
    except OSError:
        with contextlib.suppress(FileNotFoundError):
            shutil.copy2(source, target)


def _entries(directory: str) -> list[os.DirEntry[str]]:
    try:
        return list(os.scandir(directory))
    except (FileNotFoundError, NotADirectoryError):
        return []
