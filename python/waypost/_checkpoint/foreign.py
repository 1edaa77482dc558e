"""Reads what other libraries saved, with those libraries: torch.save, safetensors and DCP."""

import fnmatch
import importlib
import io
import json
import os
import pickle
import sys
import warnings
from collections.abc import Collection
from typing import Any

from waypost._checkpoint import object_graph, stateful
from waypost._checkpoint.loading import unwrap
from waypost._util import torch_version
from waypost._util.errors import DamagedError, StorageError, UsageError, WaypostError

_DCP_METADATA = ".metadata"
# The first of these groups that a directory has any file of is the one to read.
_USUAL_NAMES = (
    ("model.safetensors", "model.safetensors.index.json"),
    ("pytorch_model.bin", "pytorch_model.bin.index.json"),
    ("*.safetensors.index.json",),
    ("*.safetensors", "*.pt", "*.pth", "*.pth.tar", "*.ckpt", "*.bin"),
)
# Waypost's own files, which cannot be read without their manifest.
_OWN_FILES = "*state-[0-9][0-9][0-9][0-9][0-9].safetensors"


def is_dcp(path: str) -> bool:
    return os.path.isfile(os.path.join(path, _DCP_METADATA))


def read(path: str, wanted: Collection[Any] = ()) -> dict[Any, Any]:
    """The dict in a file or a directory. Keys that are not `wanted` may be left as None."""
    try:
        if is_dcp(path):
            return _read_dcp(path, wanted)
        return _read_file(_file_in(path) if os.path.isdir(path) else path)
    except OSError as error:
        if isinstance(error, WaypostError):
            raise
        raise StorageError(error.errno, error.strerror, error.filename or path) from None


def _file_in(directory: str) -> str:
    names = [name for name in os.listdir(directory) if not fnmatch.fnmatch(name, _OWN_FILES)]
    for patterns in _USUAL_NAMES:
        found = sorted(name for each in patterns for name in fnmatch.filter(names, each))
        if len(found) == 1:
            return os.path.join(directory, found[0])
        if found:
            raise UsageError(
                f"{directory} has several files to load: {', '.join(found[:10])}. Name one, as in "
                f"Checkpoint({os.path.join(directory, found[0])!r})."
            )
    raise UsageError(
        f"{directory} holds files, not a dict, and none that torch.save, safetensors or DCP wrote. "
        "Read it with as_directory()."
    )


def _read_file(path: str) -> dict[Any, Any]:
    if path.endswith(".index.json"):
        return _read_shards(path)
    with open(path, "rb") as file:
        start = file.read(9)
    if start[8:] == b"{" and not start.startswith(b"PK\x03\x04"):
        return _read_safetensors(path)
    if start.startswith((b"PK\x03\x04", b"\x80")):
        return _read_torch(path, is_zip=start.startswith(b"PK"))
    advice = " It is a Git LFS pointer. Run: git lfs pull" * start.startswith(b"version h")
    raise UsageError(f"{path} was written by neither torch.save nor safetensors.{advice}")


def _read_shards(index: str) -> dict[Any, Any]:
    try:
        with open(index, encoding="utf-8") as file:
            places = json.load(file)["weight_map"]
        paths = {name: os.path.join(os.path.dirname(index), name) for name in places.values()}
    except (ValueError, LookupError, TypeError, AttributeError):
        raise DamagedError(f"{index} has no weight_map from tensors to files.") from None
    for name, path in paths.items():
        if name.endswith(".index.json") or not os.path.isfile(path):
            raise DamagedError(f"{index} lists the shard {name}, which is missing.")
    shards = {name: _read_file(path) for name, path in paths.items()}
    for key, name in places.items():
        if key not in shards[name]:
            raise DamagedError(f"{index} puts '{key}' in {name}, which does not have it.")
    return {key: shards[name][key] for key, name in places.items()}


def _read_safetensors(path: str) -> dict[Any, Any]:
    safetensors = _library("safetensors", path)
    try:
        with safetensors.safe_open(path, "pt" if "torch" in sys.modules else "np") as file:
            return {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118
    except safetensors.SafetensorError as error:
        raise DamagedError(f"safetensors cannot read {path}: {error}") from None
    except TypeError as error:
        raise UsageError(
            f"NumPy cannot hold a tensor of {path}. Import torch first. {error}"
        ) from None


def _read_torch(path: str, *, is_zip: bool) -> dict[Any, Any]:
    torch = _library("torch", path)
    try:
        data = torch.load(path, map_location="cpu", weights_only=True, mmap=is_zip)
    except pickle.UnpicklingError as error:
        raise UsageError(
            f"{_refusal(path, error)} If you trust the file, use "
            "Checkpoint.from_dict(torch.load(path, weights_only=False)).load_into(...), and put a "
            "whole model in a dict first."
        ) from None
    except (RuntimeError, EOFError, ValueError, OSError) as error:
        raise DamagedError(f"torch.load cannot read {path}: {error or 'it ends early'}") from None
    if not isinstance(data, dict):
        raise UsageError(f"{path} holds a {type(data).__name__}, and load_into needs a dict.")
    return data


def _refusal(path: str, error: BaseException) -> str:
    _, is_named, rest = str(error).partition("GLOBAL ")
    subject = rest.split()[0] if is_named else "something"
    return (
        f"{path} holds {subject}, which torch does not load with weights_only, since that could "
        "run code. Allow a class with torch.serialization.add_safe_globals."
    )


def _read_dcp(directory: str, wanted: Collection[Any]) -> dict[Any, Any]:
    torch = _library("torch", directory)
    dcp = _library("torch.distributed.checkpoint", directory)
    reader = dcp.FileSystemReader(directory)
    try:
        metadata = reader.read_metadata()
        stored = metadata.state_dict_metadata
    except (pickle.UnpicklingError, EOFError, AttributeError) as error:
        raise DamagedError(f"DCP cannot read {directory}/{_DCP_METADATA}: {error}") from None
    paths = {name: (metadata.planner_data or {}).get(name, (name,)) for name in stored}
    tops = dict.fromkeys(path[0] for path in paths.values())
    needed = set(wanted) if wanted and tops.keys() >= set(wanted) else tops.keys()
    values = {
        name: torch.empty(each.size, dtype=each.properties.dtype, device="cpu")
        if isinstance(each, dcp.TensorStorageMetadata)
        else None
        for name, each in stored.items()
        if paths[name][0] in needed
    }

    class Planner(dcp.DefaultLoadPlanner):  # type: ignore[misc, name-defined]
        def load_bytes(self, item: Any, data: io.BytesIO) -> None:
            values[item.dest_index.fqn] = torch.load(data, weights_only=True)

    planner = Planner(flatten_state_dict=False, flatten_sharded_tensors=False)
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "torch.distributed is ")
            warnings.filterwarnings("ignore", "`load_state_dict` is deprecated")
            # Before torch 2.7, only the older function can leave the other ranks out.
            load = dcp.load_state_dict if torch_version.is_before(2, 7) else dcp.load
            load(dict(values), storage_reader=reader, planner=planner, no_dist=True)
    except dcp.CheckpointException as failure:
        cause = next(iter(failure.failures.values()))[0]
        if isinstance(cause, pickle.UnpicklingError):
            raise UsageError(_refusal(directory, cause)) from None
        raise DamagedError(f"DCP cannot read {directory}: {cause}") from None
    nested: dict[Any, Any] = {}
    for name, value in values.items():
        parent = nested
        for key in paths[name][:-1]:
            parent = parent.setdefault(key, {})
        parent[paths[name][-1]] = value
    containers = {path[:depth] for path in paths.values() for depth in range(len(path))}
    return {**tops, **_with_lists(nested, containers)}


def _with_lists(value: Any, containers: set[Any], path: tuple[Any, ...] = ()) -> Any:
    """In DCP's paths a position is a number, and a dict's key is always a string."""
    if path not in containers:
        return value
    members = {key: _with_lists(each, containers, (*path, key)) for key, each in value.items()}
    if path and all(isinstance(key, int) for key in members):
        return [members.get(i, {}) for i in range(max(members) + 1)]
    return members


def restore_keys(target: Any, node: Any) -> None:
    """Undo what DCP does to a dict: its keys become strings, and an empty one is left out."""
    if object_graph.is_stateful(target):
        if object_graph.is_module(target) or stateful.is_optimizer(target):
            return
        target = stateful.state_of(target)
    own, stored = object_graph.members_of(target) or {}, unwrap(node)
    if isinstance(stored, dict) and isinstance(target, dict):
        keys = {str(key): key for key in own}
        are_numbers = bool(own) and all(type(key) is int for key in own)
        keys |= {key: int(key) for key in stored if are_numbers and key.isdecimal()}
        members = {keys.get(key, key): member for key, member in stored.items()}
        stored.clear()
        stored |= {
            key: {} for key, each in own.items() if type(each) is dict and not each
        } | members
    if isinstance(stored, dict | list):
        for key, member in (object_graph.members_of(stored) or {}).items():
            restore_keys(own.get(key), member)


def _library(name: str, path: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        package = name.partition(".")[0]
        raise WaypostError(f"Reading {path} needs {package}. Run: pip install {package}") from None
