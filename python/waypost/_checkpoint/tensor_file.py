"""Exports a checkpoint's tensors as one safetensors file, without unpickling anything."""

from collections.abc import Iterator, Mapping
from typing import Any

from waypost import _core
from waypost._checkpoint import stored_tree, wrappers
from waypost._checkpoint.object_graph import Path
from waypost._checkpoint.stored_tree import StoredTree, Tensor
from waypost._util import rank_info
from waypost._util.errors import UsageError


def write_tensors(tree: StoredTree, tensors: Mapping[str, Tensor], path: str) -> None:
    _core.export_tensors(
        path, {name: [(tree.tensors, each, 1.0)] for name, each in tensors.items()}
    )


def tensors_under(root: Any, key: Any) -> dict[str, Tensor]:
    """The arrays under `key`. Each is named by its keys below `key`, joined with dots."""
    path, node = stored_tree.find(stored_tree.users_part(root), key)
    tensors: dict[str, Tensor] = {}
    for parts, tensor in tensors_in(node):
        name = ".".join(map(str, parts or path[-1:]))
        if tensor.kind == "pickle":
            raise UsageError(f"'{name}' is not an array that safetensors holds. Give another key.")
        if name in tensors or name == "__metadata__":
            raise UsageError(f"The name '{name}' cannot be used in the file. Rename that key.")
        tensors[name] = tensor
    if not tensors:
        raise UsageError(
            f"There are no tensors under {key!r}." if path else "The checkpoint has no tensors."
        )
    return tensors


def tensors_in(node: Any, parts: Path = ()) -> Iterator[tuple[Path, Tensor]]:
    """Yield each array and pickle, with the keys that it has in a model without wrappers."""
    members = stored_tree.members_of(node) or {}
    if isinstance(node, Tensor) and node.kind != "bytes":
        yield parts, node
    elif stored_tree.is_per_rank(node):
        pieces, (rank, _) = list(members.values()), rank_info.place()
        yield from tensors_in(pieces[rank if rank < len(pieces) else 0], parts)
    elif stored_tree.PICKLE_KEY in members:
        yield parts, members[stored_tree.PICKLE_KEY]
    else:
        wrapped = stored_tree.attributes_of(node).get(wrappers.RECORD)
        plain = wrappers.plain_names((key for key in members if isinstance(key, str)), wrapped)
        for key, member in members.items():
            yield from tensors_in(member, (*parts, plain.get(key) or key))
