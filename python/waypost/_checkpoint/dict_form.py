"""Converts a checkpoint to a dict and back. The dict carries the checkpoint's other files."""

import copy
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from waypost import _core
from waypost._checkpoint import archive, loading
from waypost._checkpoint.archive import FILES_KEY
from waypost._checkpoint.contents import Contents, InMemory
from waypost._util.errors import UsageError


def contents_of(data: Mapping[Any, Any]) -> InMemory:
    was_ordered, attached = getattr(data, "__dict__", {}).get(FILES_KEY, (True, {}))
    files = {name: archive.File(*file) for name, file in attached.items()}
    data = data if was_ordered else dict(data)
    if FILES_KEY not in data:
        return InMemory(data, files)
    rest = copy.copy(data) if type(data) is OrderedDict else dict(data)
    files.update(files_in(rest.pop(FILES_KEY), f"The key {FILES_KEY}"))
    return InMemory(rest or None, files)


def files_in(tar: Any, taker: str) -> archive.Files:
    if not isinstance(tar, bytes | bytearray | memoryview):
        raise UsageError(f"{taker} takes bytes, not a {type(tar).__name__}.")
    return archive.unpack(bytes(tar))


def dict_of(contents: Contents, device: Any) -> dict[Any, Any]:
    if snapshot := contents.open_snapshot():
        return _users_part(snapshot, device)
    with contents.open() as reader:
        has_dict = reader is not None and reader.has_dict()
        data = _users_part(reader, device) if reader and has_dict else {}
        if reader and not has_dict:
            reader.read({}, verify_all=True)
        files = contents.files(set(reader.state_files() if reader else ()))
    if not has_dict or files.keys() - {_core.METADATA_NAME, _core.PREPROCESSOR_NAME}:
        data[FILES_KEY] = archive.pack(files)
    elif files:
        # A plain dict takes no attribute, and OrderedDict is the only subclass torch and JAX know.
        was_ordered = type(data) is OrderedDict
        data = data if was_ordered else OrderedDict(data)
        attached = {name: (mode, bytes(part or b"")) for name, (mode, part) in files.items()}
        setattr(data, FILES_KEY, (was_ordered, attached))
    return data


def has_key(contents: Contents, key: str) -> bool:
    """Whether the checkpoint's dict has this top-level key. No value is loaded."""
    if isinstance(contents, InMemory) and isinstance(contents.data, Mapping):
        return key in contents.data
    with contents.open() as reader:
        return bool(reader and reader.has_dict() and key in loading.outline(reader))


def _users_part(reader: _core.Reader, device: Any) -> dict[Any, Any]:
    if device is not None:
        from waypost._checkpoint import reading

        return reading.load_onto(reader, device)
    data = loading.load_all(reader)
    data.pop(loading.RANDOM_STATES_KEY, None)
    return data
