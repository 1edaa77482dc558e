"""Makes a tracker's relative paths start at the script's working directory, not a trial's."""

import contextlib
import fcntl
import functools
import os
import re
from collections.abc import Callable, Iterator
from typing import Any

from waypost._script import import_watch

_SQLITE = "sqlite:///"


def script_directory() -> str:
    """Where relative paths start. A trial's own working directory is another."""
    return os.environ.get("TUNE_ORIG_WORKING_DIR") or os.getcwd()


def absolute_path(path: str | os.PathLike[str], base: str | None = None) -> str:
    return os.path.abspath(os.path.join(base or script_directory(), os.path.expanduser(path)))


def absolute_uri(uri: str | os.PathLike[str], base: str | None = None) -> str:
    """Makes a path, a file: URI or a SQLite URI independent of the working directory."""
    from urllib.parse import quote, unquote  # Every worker imports this module, and few need it.

    uri = os.fspath(uri)
    if uri.startswith(_SQLITE):
        path = uri.removeprefix(_SQLITE)
        return (
            uri if path.startswith((":memory:", "file:")) else _SQLITE + absolute_path(path, base)
        )
    if uri.startswith("file:"):
        path = unquote(re.sub(r"^file:(//(localhost(?=/))?)?", "", uri))
        return "file://" + quote(absolute_path(path, base))
    is_remote = re.match(r"[\w+.-]+:|databricks(-uc)?$", uri)
    return uri if is_remote else absolute_path(uri, base)


@contextlib.contextmanager
def locked_if_local(uri: str) -> Iterator[None]:
    """Processes that create a local store or an experiment in it at once would damage it."""
    from urllib.parse import unquote

    path = unquote(uri[7:]) if uri.startswith("file://") else uri.removeprefix(_SQLITE)
    with contextlib.ExitStack() as stack:
        if os.path.isabs(path):
            os.makedirs(parent := os.path.dirname(path), exist_ok=True)
            stack.callback(os.close, descriptor := os.open(parent, os.O_RDONLY))
            with contextlib.suppress(OSError):  # NFS cannot lock a directory.
                fcntl.flock(descriptor, fcntl.LOCK_EX)
        yield


def share_relative_stores() -> None:
    """Without this, each trial that uses MLflow by itself would make a store of its own."""
    import_watch.once_imported("mlflow.tracking.registry", _extend_registry)


def _extend_registry(module: Any) -> None:
    # Every store is opened through this, whether a call, a client or a variable has named it.
    get_builder = module.StoreRegistry.get_store_builder

    def get_store_builder(registry: Any, store_uri: str) -> Any:
        builder = get_builder(registry, store_uri)
        uri = absolute_uri(store_uri)
        return builder if uri == store_uri else _opening(uri, builder)

    module.StoreRegistry.get_store_builder = get_store_builder


def _opening(uri: str, builder: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(builder)  # MLflow reads the signature.
    def build(**arguments: Any) -> Any:
        if "artifact_uri" in arguments and uri.startswith(_SQLITE):
            arguments["artifact_uri"] = arguments["artifact_uri"] or absolute_path("mlruns")
        with locked_if_local(uri):
            return builder(**{**arguments, "store_uri": uri})

    return build
