"""Exports a checkpoint's tensors as one safetensors file, without unpickling anything."""

from collections.abc import Iterator
from typing import Any

from waypost import _core
from waypost._checkpoint import leaves, loading
from waypost._checkpoint.describe import source_of
from waypost._checkpoint.loading import Slot
from waypost._checkpoint.sharding import Sliced
from waypost._util.errors import UsageError


def write_tensors(reader: _core.Reader, path: str, key: Any) -> None:
    """Write the arrays under `key`. Each is named by its keys below `key`, joined with dots."""
    tensors = _by_name(loading.outline(reader), key)
    if any(isinstance(each, Sliced) for each in tensors.values()):
        joined = {name: _loaded(reader, each) for name, each in tensors.items()}
        reader = _core.Reader.of_source(source_of(joined, {})) or reader
        tensors = loading.outline(reader)
    reader.export(path, {name: slot.index for name, slot in tensors.items()})


def _by_name(node: Any, key: Any) -> dict[str, Any]:
    is_path = isinstance(key, str) and key not in node
    keys = [] if key is None else key.split("/") if is_path else [key]
    for depth, each in enumerate(keys):
        node = loading.member_at(node, each, "".join(f"{above}/" for above in keys[:depth]))
    tensors: dict[str, Any] = {}
    for parts, tensor in _tensors_in(node, ()):
        name = ".".join(map(str, parts or keys[-1:]))
        if isinstance(tensor, Slot) and tensor.spec.kind == "pickle":
            raise UsageError(f"'{name}' is not an array that safetensors holds. Give another key.")
        if name in tensors or name == "__metadata__":
            raise UsageError(f"The name '{name}' cannot be used in the file. Rename that key.")
        tensors[name] = tensor
    if not tensors:
        raise UsageError(
            f"There are no tensors under {key!r}." if keys else "The checkpoint has no tensors."
        )
    return tensors


def _tensors_in(
    node: Any, parts: tuple[Any, ...]
) -> Iterator[tuple[tuple[Any, ...], Slot | Sliced]]:
    node = loading.unwrap(node)
    if isinstance(node, Sliced) or (isinstance(node, Slot) and node.spec.kind != "bytes"):
        yield parts, node
    for key, member in (loading.members_of(node) or {}).items():
        yield from _tensors_in(member, (*parts, key))


def _loaded(reader: _core.Reader, tensor: Slot | Sliced) -> Any:
    if isinstance(tensor, Sliced):
        slices = [(corner, shape, _loaded(reader, slot)) for corner, shape, slot in tensor.slices]
        return Sliced(tensor.dtype, tensor.shape, slices).whole()
    if tensor.spec.kind == "pickle":
        raise UsageError("A slice of a sharded tensor is not an array that safetensors holds.")
    array = leaves.allocate(tensor.spec)
    reader.read({tensor.index: leaves.address_of(array)}, verify_all=False)
    return leaves.finish(tensor.spec, array, None)
