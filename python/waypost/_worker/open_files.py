"""Writes out the files that a worker leaves open, as the interpreter's teardown would."""

import contextlib
import gc
import io
import sys
import weakref
from typing import Any

_BUFFERED = frozenset({io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom})
# These are unreadable until they are closed.
_COMPRESSED = {"gzip": "GzipFile", "bz2": "BZ2File", "lzma": "LZMAFile", "zipfile": "ZipFile"}

# The template freezes its objects, which hides these from a worker's garbage collector.
_of_imports: list[weakref.ref[Any]] = []


def adopt_those_of_imports() -> str:
    """Empty the template's buffers, or every worker would write them again.

    Return why it cannot be forked, worded to follow "because", or else an empty string.
    """
    compressed = _compressed_kinds()
    for each in _instances(_BUFFERED | compressed):
        if type(each) in compressed:
            if _is_being_written(each):
                return f"loading the trainable opened a {type(each).__name__} for writing"
        elif not _is_standard_stream(each):
            _flush(each)
            _of_imports.append(weakref.ref(each))
    return ""


def flush_those_of_imports() -> None:
    for reference in _of_imports:
        if (file := reference()) is not None:
            _flush(file)


def flush_all() -> None:
    # The template's objects are frozen, so this sees little more than the trial's own.
    if files := _instances(_BUFFERED):
        for each in files:
            _flush(each)
        # A compressed file writes to one of those.
        for each in _instances(_compressed_kinds()):
            with contextlib.suppress(OSError, ValueError):
                each.close()
        for each in files:
            _flush(each)
    flush_those_of_imports()


def _instances(kinds: frozenset[type]) -> list[Any]:
    return [each for each in gc.get_objects() if type(each) in kinds]


def _compressed_kinds() -> frozenset[type]:
    kinds = (getattr(sys.modules.get(module), name, None) for module, name in _COMPRESSED.items())
    return frozenset(filter(None, kinds))


def _is_being_written(file: Any) -> bool:
    if isinstance(file, io.IOBase):
        return not file.closed and file.writable()
    return file.fp is not None and file.mode != "r"


def _is_standard_stream(file: Any) -> bool:
    streams = (sys.stdin, sys.stdout, sys.stderr)
    return any(file is each or file is getattr(each, "buffer", None) for each in streams)


def _flush(file: Any) -> None:
    with contextlib.suppress(OSError, ValueError):
        file.flush()
