"""Local paths: reading those that users give, and replacing or removing what is at one."""

import contextlib
import os
from collections.abc import Iterator
from typing import Any

from waypost._util.errors import UsageError, WaypostError

PathLike = str | os.PathLike[str]


def local_path(path: PathLike) -> str:
    """An absolute path, from a path or a file:// URI."""
    text = os.fspath(path) if isinstance(path, str | os.PathLike) else None
    if not isinstance(text, str) or not text:
        raise UsageError(f"Expected a path, not {path!r}.")
    if text.startswith("file://"):
        from urllib.parse import unquote

        text = text.removeprefix("file://")
        text = text.removeprefix("localhost") if text.startswith("localhost/") else text
        # Some URIs are escaped, and some are a path with the scheme put in front.
        text = text if os.path.exists(text) else unquote(text, errors="surrogateescape")
    if "://" in text or "\0" in text:
        raise UsageError(f"{text!r} is not a path on this machine. Use a local or mounted one.")
    return os.path.abspath(os.path.expanduser(text))


def is_local_filesystem(filesystem: Any) -> bool:
    return filesystem is None or type(filesystem).__name__ == "LocalFileSystem"


def local_filesystem() -> Any:
    """pyarrow's local filesystem, which Ray's `filesystem` attributes give."""
    try:
        import pyarrow.fs
    except ImportError:
        raise WaypostError("`filesystem` needs pyarrow. Use `path`, which is local.") from None
    return pyarrow.fs.LocalFileSystem()


@contextlib.contextmanager
def removed_unless_taken(directory: str) -> Iterator[str]:
    """Yield the directory, and afterwards remove it unless a save has moved it away."""
    import shutil

    try:
        yield directory
    finally:
        shutil.rmtree(directory, ignore_errors=True)


@contextlib.contextmanager
def replacing(path: str) -> Iterator[str]:
    """Yield a temporary path to write to, which replaces `path` if the block succeeds."""
    temporary = f"{path}.{os.urandom(4).hex()}.waypost"
    try:
        yield temporary
        os.replace(temporary, path)
    finally:
        with contextlib.suppress(FileNotFoundError):
            os.remove(temporary)
