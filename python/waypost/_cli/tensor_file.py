"""A checkpoint's tensors as one safetensors file, with nothing unpickled on the way."""

import os
from typing import Any

from waypost import _core
from waypost._checkpoint import Checkpoint, leaves, loading
from waypost._checkpoint.describe import describe
from waypost._checkpoint.sharding import Sliced
from waypost._errors import UsageError


def write_tensors(checkpoint: Checkpoint, target: str, key: str | None) -> None:
    with checkpoint._contents.open() as reader:
        if not (reader and reader.has_dict()):
            raise UsageError("This checkpoint holds files, not a dict. Export it as a directory.")
        os.makedirs(os.path.dirname(target), exist_ok=True)
        if reader.has_pieces():
            # export_tensors would join them by loading the whole dict, pickles and all.
            reader = _with_pieces_joined(reader, key) or reader
        loading.export_tensors(reader, target, key)


def _with_pieces_joined(reader: _core.Reader, key: str | None) -> _core.Reader | None:
    node: Any = loading.outline(reader)
    keys = [] if key is None else [key] if key in node else key.split("/")
    for depth, each in enumerate(keys):
        node = loading.member_at(node, each, "".join(f"{above}/" for above in keys[:depth]))
    tree = _loaded(reader, node, keys[-1] if keys else "")
    for each in reversed(keys):
        tree = {each: tree}
    return _core.Reader.of_source(_core.Source.of_memory(tree, describe, {}))


def _loaded(reader: _core.Reader, node: Any, name: Any) -> Any:
    node = loading.unwrap(node)
    if isinstance(node, Sliced):
        slices = [
            (corner, shape, _loaded(reader, slot, name)) for corner, shape, slot in node.slices
        ]
        return Sliced(node.dtype, node.shape, slices).whole({})
    if not isinstance(node, loading.Slot):
        members = loading.members_of(node) or {}
        return {key: _loaded(reader, member, key) for key, member in members.items()}
    if node.spec.kind == "pickle":
        raise UsageError(f"'{name}' is not an array that safetensors holds. Give another key.")
    array = leaves.allocate(node.spec)
    reader.read({node.index: leaves.address_of(array)}, False)
    return leaves.finish(node.spec, array, None)
