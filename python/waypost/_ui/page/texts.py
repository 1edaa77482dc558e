"""A trial's error and the ends of its logs, read from inside the experiment only."""

import contextlib
import errno
import os
import stat
from typing import Any

from waypost import _core
from waypost._buckets import is_cached
from waypost._display.text import sanitize
from waypost._util.errors import WaypostError
from waypost._util.trial_error import error_text

_OUTSIDE = "This log is a link or is outside the trial's directory, so it is not shown."


def read_texts(path: str, index: dict[str, Any], number: int, limit: int) -> list[dict[str, str]]:
    """A trial's error and logs, each with a `name`, a `text` and a `note`.

    The error is cut to `limit` bytes, and the logs share another `limit` bytes.
    """
    trial = index["trials"][number]
    texts = [_error(trial["error"], limit)] if trial["error"] else []
    names = [
        name + f".rank{rank}" * (rank > 0)
        for rank in range(trial["ranks"])
        for name in dict.fromkeys(index["log_names"])
    ]
    logs = (_log(path, trial["directory"], name, limit // len(names)) for name in names)
    return texts + [log for log in logs if log["text"] or log["note"]]


def _error(error: dict[str, Any], limit: int) -> dict[str, str]:
    whole = error_text(error).encode(errors="replace")
    return _entry("Error", whole[-limit:], len(whole))


def _log(path: str, directory: str, name: str, limit: int) -> dict[str, str]:
    parts = ["trials", directory, *os.path.normpath(name).split("/")]
    if os.path.isabs(name) or ".." in parts or "\0" in name:
        return {"name": name, "text": "", "note": _OUTSIDE}
    try:
        if is_cached(path):
            target = os.path.join(path, *parts)
            os.makedirs(os.path.dirname(target), exist_ok=True)
            _core.fetch_file(target)
        return _entry(name, *_tail(path, parts, limit))
    except FileNotFoundError:
        note = ""
    except (OSError, WaypostError) as error:
        is_link = getattr(error, "errno", None) in (errno.ELOOP, errno.ENOTDIR)
        note = _OUTSIDE if is_link else f"This log cannot be read: {error}"
    return {"name": name, "text": "", "note": note}


def _tail(root: str, parts: list[str], limit: int) -> tuple[bytes, int]:
    """Read a file's end and size. Each part is opened in turn, so that no link is ever followed."""
    with contextlib.ExitStack() as stack:
        descriptor = os.open(root, os.O_PATH)
        stack.callback(os.close, descriptor)
        steps = [(part, os.O_PATH | os.O_DIRECTORY) for part in parts[:-1]]
        for part, flags in [*steps, (parts[-1], os.O_RDONLY | os.O_NONBLOCK)]:
            descriptor = os.open(part, flags | os.O_NOFOLLOW, dir_fd=descriptor)
            stack.callback(os.close, descriptor)
        status = os.fstat(descriptor)
        if not stat.S_ISREG(status.st_mode):
            raise OSError("it is not a regular file.")
        length = min(limit, status.st_size)
        return os.pread(descriptor, length, status.st_size - length), status.st_size


def _entry(name: str, tail: bytes, size: int) -> dict[str, str]:
    # A progress bar redraws itself after a carriage return; only its last state is shown.
    lines = tail.decode(errors="replace").split("\n")
    shown = "\n".join(line.rstrip("\r").rpartition("\r")[2] for line in lines)
    note = f"The last {len(tail):,} of {size:,} bytes." if len(tail) < size else ""
    return {"name": name, "text": sanitize(shown), "note": note}
