"""Maps locations in buckets to paths in a local cache.

The rest of the package deals only in paths: `s3://bucket/key` is `<cache>/s3/bucket/key`. The
engine asks this module which backend stands behind a path.
"""

import os
from typing import TYPE_CHECKING, Any

from waypost._util.errors import UsageError
from waypost._util.paths import PathLike, is_local_filesystem, local_path

if TYPE_CHECKING:
    from waypost._buckets.backend import Backend

_SCHEMES = {"s3": "s3", "s3a": "s3", "gs": "gs", "gcs": "gs", "az": "az", "azure": "az"}
_STORE_MARKS = frozenset({".waypost-cache", ".waypost-leases"})
_DEFAULT_CACHE_BYTES = 20 << 30

# The filesystems that the user has passed, by directory in the cache, each with its path prefix.
_filesystems: dict[str, tuple[Any, str]] = {}


# A path's parts below the cache's root, and its entry in _filesystems if it has one.
Place = tuple[list[str], tuple[Any, str] | None]


def cache_root() -> str:
    usual = os.path.join(os.environ.get("XDG_CACHE_HOME") or "~/.cache", "waypost")
    return os.path.join(local_path(os.environ.get("WAYPOST_CACHE_DIR") or usual), "buckets")


def cache_bytes() -> int:
    given = os.environ.get("WAYPOST_CACHE_BYTES") or str(_DEFAULT_CACHE_BYTES)
    if not given.isdecimal() or int(given) >= 2**63:
        raise UsageError(f"WAYPOST_CACHE_BYTES must be a whole number of bytes, not {given!r}.")
    return int(given)


def stored_path(location: PathLike, filesystem: Any = None) -> str:
    """The local path of a path, a URI, or a place on an fsspec or pyarrow filesystem."""
    text = os.fspath(location) if isinstance(location, str | os.PathLike) else ""
    scheme, is_uri, rest = text.partition("://")
    if not is_local_filesystem(filesystem):
        from waypost._buckets.on_fsspec import name_of

        name = name_of(filesystem)
        key = rest if is_uri else text
        name += "-rooted" * key.startswith("/")
        _filesystems[name] = filesystem, "/" * key.startswith("/")
        return os.path.join(cache_root(), name, *_parts(key))
    if not is_uri or scheme == "file":
        return local_path(location)
    if scheme not in _SCHEMES:
        raise UsageError(
            f"Waypost has no storage for {scheme}://. Use s3://, gs:// or az://, or pass an fsspec "
            "or pyarrow filesystem."
        )
    if "@" in rest.partition("/")[0] or "?" in rest:
        raise UsageError(
            "A storage URI takes no credentials or options. Put them in the environment, as in "
            "AWS_ACCESS_KEY_ID and AWS_ENDPOINT_URL."
        )
    return os.path.join(cache_root(), _SCHEMES[scheme], *_parts(rest))


def _parts(key: str) -> list[str]:
    parts = [part for part in key.split("/") if part]
    if not parts or {".", ".."} & set(parts) or "\0" in key:
        raise UsageError(f"{key!r} must name a bucket or directory, without '.' or '..' in it.")
    return parts


def _place_of(path: str) -> list[str] | None:
    root = cache_root() + os.sep
    parts = path.removeprefix(root).split(os.sep) if path.startswith(root) else []
    return parts if len(parts) > 1 else None


def place_for_nodes(path: str) -> Place | None:
    """Describe a cached path so that `path_here` can find it on another machine."""
    parts = _place_of(path)
    return (parts, _filesystems.get(parts[0])) if parts else None


def path_here(place: Place) -> str:
    parts, filesystem = place
    if filesystem:
        _filesystems[parts[0]] = filesystem
    return os.path.join(cache_root(), *parts)


def is_cached(path: str) -> bool:
    return _place_of(path) is not None


def require_replaceable(path: str, source: str = "") -> None:
    """Raise unless clearing `path` for a checkpoint would delete nothing else."""
    parts = _place_of(path) or []
    above = (os.path.join(cache_root(), *parts[:depth]) for depth in range(len(parts)))
    is_in_store = any(
        os.path.exists(os.path.join(each, mark)) for each in above for mark in _STORE_MARKS
    )
    if (
        len(parts) < 3
        or (is_in_store and not parts[-1].startswith("checkpoint_"))
        or source.startswith(path + os.sep)
        or any(_STORE_MARKS & {*inner, *names} for _, inner, names in os.walk(path))
    ):
        raise UsageError(
            f"{shown_path(path)} is a whole bucket, or has other uses. Give a checkpoint's "
            "own directory."
        )


def shown_path(path: str) -> str:
    """The location to show to the user for a path. It is the inverse of `stored_path`."""
    if not (parts := _place_of(path)):
        return path
    kind, key = parts[0], "/".join(parts[1:])
    return _filesystems[kind][1] + key if kind in _filesystems else f"{kind}://{key}"


def backend_behind(path: str) -> "tuple[Backend, str, str] | None":
    """The backend of a cached path, the directory that caches it, and its name for messages."""
    if not (parts := _place_of(path)):
        return None
    kind, bucket = parts[:2]
    if kind in _filesystems:
        from waypost._buckets.on_fsspec import OnFsspec

        return OnFsspec(*_filesystems[kind]), os.path.join(cache_root(), kind), f"{kind}:/"
    if kind not in _SCHEMES:
        raise UsageError(f"{path} caches a filesystem. Open it with storage_filesystem= instead.")
    from waypost._buckets.on_obstore import OnObstore

    url = f"{kind}://{bucket}"
    return OnObstore(url), os.path.join(cache_root(), kind, bucket), url
