"""Finds the tracked state that differs between ranks, so that each rank saves its own."""

from collections import OrderedDict
from collections.abc import Callable
from typing import Any

from waypost import _core
from waypost._checkpoint import sharding, summary
from waypost._checkpoint.object_graph import Path, shown, tree_members
from waypost._util import rank_info
from waypost._util.errors import UsageError
from waypost._util.rank_info import PerRank

Gather = Callable[[str, Any], list[Any]]

# DDP overwrites these buffers of batch normalisation with rank 0's at each forward pass, so a rank
# that a rescale adds can start from rank 0's.
_BROADCAST_BUFFERS = ("running_mean", "running_var", "num_batches_tracked")
_MAX_NAMES = 3


def split(state: dict[str, Any], gather: Gather) -> tuple[dict[str, Any], list[str]]:
    """Mark what differs as PerRank. Also returns the names of the parts that cannot be rescaled."""
    own = _digests(state)
    if len(set(gather("is saving", _core.hash_bytes(ascii(own).encode())))) == 1:
        return state, []
    names: list[str] = []
    return _mark(state, gather("is saving", own), (), names), names


def require_same_size(record: dict[str, Any]) -> None:
    _, ranks = rank_info.place()
    if (names := record.get("names")) and record["ranks"] != ranks:
        listed = ", ".join(f"'{name}'" for name in names[:_MAX_NAMES])
        raise UsageError(
            f"{listed}{' and more' * (len(names) > _MAX_NAMES)} differed between the "
            f"{record['ranks']} ranks that saved the checkpoint, so {ranks} cannot restore it. Run "
            f"it on {record['ranks']} workers, or keep that state the same on every rank."
        )


def _digests(value: Any) -> Any:
    if type(value) is PerRank or sharding.is_distributed(value):
        return None  # Each rank saves its own part of these anyway.
    if (members := tree_members(value)) is not None:
        return [[ascii(key), _digests(member)] for key, member in members.items()]
    return _core.hash_bytes(ascii(summary.summarize(value)).encode())


def _mark(value: Any, digests: list[Any], path: Path, names: list[str]) -> Any:
    if all(each == digests[0] for each in digests):
        return value
    keys = [[key for key, _ in each] if isinstance(each, list) else None for each in digests]
    if keys[0] is None or any(each != keys[0] for each in keys):
        is_broadcast = str(path[-1]).endswith(_BROADCAST_BUFFERS)
        if not is_broadcast:
            names.append(shown(path))
        return PerRank(_unmarked(value), falls_back_to_first=is_broadcast)
    members = {
        key: _mark(member, [each[i][1] for each in digests], (*path, key), names)
        for i, (key, member) in enumerate((tree_members(value) or {}).items())
    }
    return _rebuilt(value, members)


def _unmarked(value: Any) -> Any:
    if type(value) is PerRank:
        return value.value
    if (members := tree_members(value)) is None:
        return value
    return _rebuilt(value, {key: _unmarked(member) for key, member in members.items()})


def _rebuilt(tree: Any, members: dict[Any, Any]) -> Any:
    if not isinstance(tree, dict):
        return type(tree)(members.values())
    rebuilt = type(tree)(members)
    if isinstance(tree, OrderedDict):
        vars(rebuilt).update(vars(tree))
    return rebuilt
