"""The backend for fsspec's and pyarrow's filesystems."""

import contextlib
import os
import posixpath
import re
from collections.abc import Callable, Sequence
from typing import Any

from waypost._buckets.backend import Backend
from waypost._buckets.library_errors import may_pass
from waypost._util.errors import UsageError
from waypost._util.paths import replacing

# On these protocols a write is atomic and a rename is a copy, so no temporary name is used.
_AZURE = frozenset({"abfs", "abfss", "az"})
_OBJECT_STORES = frozenset({"s3", "s3a", "gs", "gcs"}) | _AZURE
_TEMPORARY_SUFFIX = ".waypost-upload"


def name_of(filesystem: Any) -> str:
    """The name of the filesystem's directory in the cache. It raises for any other object."""
    kind = getattr(filesystem, "type_name", None) or getattr(filesystem, "protocol", None)
    if not kind or not (hasattr(filesystem, "cat_file") or hasattr(filesystem, "open_input_file")):
        raise UsageError(
            f"A filesystem must be fsspec's or pyarrow's, not a {type(filesystem).__name__}."
        )
    name = re.sub(r"\W+", "-", kind if isinstance(kind, str) else kind[0])
    # Two filesystems of one kind may lead to different servers.
    token = getattr(filesystem, "_fs_token", None) or f"{id(filesystem):x}"
    return f"fs-{name}-{token[:12]}"


class OnFsspec(Backend):
    def __init__(self, filesystem: Any, root: str) -> None:
        inner = _innermost(filesystem)
        kind = getattr(inner, "type_name", None) or inner.protocol
        kinds = {kind} if isinstance(kind, str) else set(kind)
        self._is_object_store = bool(kinds & _OBJECT_STORES)
        # Azure may answer before it has copied, and fail later. Its libraries do not wait.
        self._can_copy = not kinds & _AZURE
        self._has_own_find = self._is_object_store and hasattr(filesystem, "cat_file")
        self._has_own_find &= hasattr(inner, "cat_file")
        if not hasattr(filesystem, "cat_file"):
            try:
                from fsspec.implementations.arrow import ArrowFSWrapper
            except ImportError:
                raise UsageError("This needs fsspec. Run: pip install 'waypost[buckets]'") from None
            filesystem = ArrowFSWrapper(filesystem, skip_instance_cache=True)
        self._fs, self._root = filesystem, root

    def get(self, key: str) -> bytes | None:
        self._fs.invalidate_cache()
        with contextlib.suppress(FileNotFoundError):
            return bytes(self._fs.cat_file(self._root + key))
        return None

    def download(self, key: str, path: str) -> bool:
        if not self._is_file(key):
            return False
        with replacing(path) as temporary:
            self._fs.get_file(self._root + key, temporary)
        return True

    def copy(self, source: str, target: str) -> bool:
        if not self._can_copy or not self._is_file(source):
            return False
        self._write(target, lambda place: self._fs.cp_file(self._root + source, place))
        return True

    def put(self, key: str, data: bytes) -> None:
        self._write(key, lambda place: self._fs.pipe_file(place, data))

    def put_if_absent(self, key: str, data: bytes) -> bool:
        self._make_parent(key)
        if self._is_file(key):
            return False
        try:
            self._fs.pipe_file(self._root + key, data, mode="create")
        except FileExistsError:
            return False
        return True

    def upload(self, key: str, path: str) -> None:
        self._write(key, lambda place: self._fs.put_file(path, place))

    def list(self, directory: str) -> Sequence[tuple[str, int, str]]:
        self._fs.invalidate_cache()
        top = self._fs._strip_protocol(self._root + directory).rstrip("/") + "/"
        try:
            found = self._fs.find(top, detail=True) if self._has_own_find else self._walk(top)
        except FileNotFoundError:
            return []
        return [
            (posixpath.join(directory, name.removeprefix(top)), info["size"], _version(info))
            for name, info in found.items()
            if name.startswith(top) and not name.endswith(_TEMPORARY_SUFFIX)
        ]

    def remove(self, keys: Sequence[str]) -> None:
        for key in keys:
            with contextlib.suppress(FileNotFoundError):
                self._fs.rm_file(self._root + key)
        for directory in (
            () if self._is_object_store else sorted(set(map(posixpath.dirname, keys)), reverse=True)
        ):
            with contextlib.suppress(OSError):
                if "checkpoint_" in directory and not self._fs.ls(self._root + directory):
                    self._fs.rmdir(self._root + directory)

    def diagnose(self, error: Exception) -> tuple[str, bool]:
        return f"{type(error).__name__}: {error}", may_pass(error)

    # fsspec's `isfile`, `exists` and `find` take any error to mean that nothing is there.
    def _is_file(self, key: str) -> bool:
        self._fs.invalidate_cache()
        with contextlib.suppress(FileNotFoundError):
            return bool(self._fs.info(self._root + key)["type"] == "file")
        return False

    def _walk(self, directory: str) -> dict[str, dict[str, Any]]:
        found = {}
        with contextlib.suppress(FileNotFoundError, NotADirectoryError):
            for info in self._fs.ls(directory.rstrip("/") or directory, detail=True):
                if info["type"] != "directory":
                    found[info["name"]] = info
                elif info["name"].rstrip("/") != directory.rstrip("/"):
                    found |= self._walk(info["name"])
        return found

    def _make_parent(self, key: str) -> None:
        if not self._is_object_store:
            self._fs.makedirs(posixpath.dirname(self._root + key), exist_ok=True)

    def _write(self, key: str, fill: Callable[[str], Any]) -> None:
        self._make_parent(key)
        if self._is_object_store:
            fill(self._root + key)
            return
        temporary = f"{self._root}{key}.{os.urandom(4).hex()}{_TEMPORARY_SUFFIX}"
        fill(temporary)
        self._fs.mv(temporary, self._root + key)


def _innermost(filesystem: Any) -> Any:
    """The filesystem inside wrappers such as DirFileSystem and SubTreeFileSystem."""
    for name in ("fs", "base_fs", "handler"):
        inner = getattr(filesystem, name, None)
        if any(hasattr(inner, each) for each in ("cat_file", "open_input_file")):
            found = _innermost(inner)
            return (
                found if hasattr(found, "protocol") or hasattr(found, "type_name") else filesystem
            )
    return filesystem


def _version(info: dict[str, Any]) -> str:
    return str(
        next((info[key] for key in ("ETag", "etag", "mtime", "created") if info.get(key)), "")
    )
