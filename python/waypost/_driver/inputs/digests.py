"""Digests that are the same in every process, and their form in the journal."""

import contextlib
import os
import re
from collections import deque
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import Any

from waypost import _core
from waypost._script.own_code import file_of

# With these limits, a run adds at most about 20 kB to the journal.
_MAX_PARTS = 200
_MAX_FIELDS = 300
_MAX_NAME = 80
_TEMPORARY_NAME = re.compile(r"/tmp[a-z0-9_]{8}(?![a-z0-9_])")


@dataclass
class Digest:
    """A value's checksum, with those of the fields that a message can name."""

    exact: str
    # The checksum with each path made relative, which survives a move to another directory.
    relative: str
    # Each key is what follows the owner's name, such as ".lr".
    fields: Mapping[str, "Digest"] = field(default_factory=dict)

    def __str__(self) -> str:
        return self.exact if self.exact == self.relative else f"{self.exact} {self.relative}"


def checksum(data: str | bytes) -> str:
    encoded = data.encode(errors="backslashreplace") if isinstance(data, str) else data
    return _core.hash_bytes(encoded)[:10]


def of_data(data: str | bytes) -> Digest:
    return Digest(both := checksum(data), both)


def of_number(value: float | None) -> Digest:
    """Only numbers are stored as they are, since a text may be a secret."""
    return Digest(both := f"={value!r}", both)


def of_items(label: str, items: Iterable[Digest]) -> Digest:
    listed = list(items)
    return Digest(
        checksum(" ".join([label, *(each.exact for each in listed)])),
        checksum(" ".join([label, *(each.relative for each in listed)])),
    )


def of_fields(label: str, fields: Mapping[str, Digest], named: bool = True) -> Digest:
    """The order of the fields does not count. Private ones count, but are not named."""
    keys = sorted(fields)
    whole = of_items(" ".join([label, *keys]), (fields[key] for key in keys))
    if named:
        whole.fields = {key: each for key, each in fields.items() if not _is_private(key)}
    return whole


def _is_private(key: str) -> bool:
    return key.startswith("._") and not key.endswith("__")


class Texts:
    """Takes the digests of texts, which may hold paths that depend on where the script runs."""

    def __init__(self) -> None:
        temporary = os.path.abspath(os.environ.get("TMPDIR") or "/tmp")
        roots = {os.path.dirname(file_of("__main__")), temporary}
        with contextlib.suppress(FileNotFoundError):  # The working directory may be deleted.
            roots.add(os.getcwd())
        self._roots = sorted((root for root in roots if len(root) > 1), key=len, reverse=True)
        self._root = re.compile(rf"({'|'.join(map(re.escape, self._roots))})(?![\w.-])")

    def has_paths(self, data: bytes) -> bool:
        return any(os.fsencode(root) in data for root in self._roots)

    def digest(self, text: str) -> Digest:
        if "/" not in text:
            return of_data(text)
        forms = text, self._root.sub("~", text)
        exact, relative = (checksum(_TEMPORARY_NAME.sub("/*", form)) for form in forms)
        return Digest(exact, relative)


def stored_form(parts: Mapping[str, Digest]) -> dict[str, Any]:
    """The digests as JSON. Outer fields are included before inner ones, while there is room."""
    listed = list(parts.items())
    if len(listed) > _MAX_PARTS:
        listed[_MAX_PARTS:] = [("other code", of_fields("", dict(listed[_MAX_PARTS:]), False))]
    stored: dict[str, Any] = {}
    waiting = deque((stored, _printable(name), digest) for name, digest in listed)
    room = _MAX_FIELDS
    while waiting:
        owner, key, digest = waiting.popleft()
        if not 0 < len(digest.fields) <= room:
            owner[key] = str(digest)
            continue
        room -= len(digest.fields)
        owner[key] = {"": str(digest)}
        waiting.extend((owner[key], _printable(k), each) for k, each in digest.fields.items())
    return stored


def _printable(name: str) -> str:
    if name.isprintable() and len(name) <= _MAX_NAME:
        return name
    return f"{ascii(name)[1:-1][:_MAX_NAME]}...{checksum(name)}"
