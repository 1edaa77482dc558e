"""A checkpoint's dict as it is stored, for code that loads no tensor and unpickles nothing."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from waypost import _core
from waypost._checkpoint import dtypes, loading, wrappers
from waypost._checkpoint.contents import Contents, OnDisk
from waypost._checkpoint.object_graph import Path
from waypost._core import Tagged
from waypost._util.errors import DamagedError, UsageError

# The attribute in which a tracked Transformers or PEFT model's state says how to export it.
PRETRAINED = "_waypost_pretrained"
PICKLE_KEY = "<pickle>"

_SCALARS = (str, bytes, int, float, type(None))


@dataclass(eq=False)
class Tensor:
    """One place in the tree that holds a tensor. Tied tensors have equal `slices`."""

    kind: str
    dtype: str
    shape: tuple[int, ...]
    slices: tuple[tuple[tuple[int, ...], int], ...]  # The corner and the index of each.

    @property
    def is_array(self) -> bool:
        return self.kind not in ("bytes", "pickle")

    @property
    def dtype_name(self) -> str:
        return dtypes.NAMES.get(self.dtype, self.dtype)

    @property
    def layout(self) -> str:
        return f"{self.dtype_name}{list(self.shape)}" if self.is_array else self.kind


class StoredTree:
    """`root` is the stored structure with a Tensor for each tensor, or None for plain files."""

    def __init__(self, tensors: _core.Tensors) -> None:
        self.tensors = tensors
        self._specs = tensors.specs(0)
        try:
            self.root = mapped(tensors.structure(), self._decode)
        except (AttributeError, LookupError, TypeError, ValueError) as error:
            raise DamagedError(
                f"The checkpoint's manifest describes a tensor wrongly: {error!r}."
            ) from None

    def tensors_in_file(self, relative: str) -> dict[str, Tensor]:
        """The tensors of a safetensors file that is one of the checkpoint's plain files."""
        first = self.tensors.add_safetensors(relative)
        self._specs += self.tensors.specs(first)
        return {self._specs[i][0]: self._tensor(i) for i in range(first, len(self._specs))}

    def _tensor(self, index: int) -> Tensor:
        _, kind, dtype, shape = self._specs[index]
        return Tensor(kind, dtype, tuple(shape), (((0,) * len(shape), index),))

    def _decode(self, node: Any) -> Any:
        if _tag_of(node) == "$tensor":
            return self._tensor(node.payload)
        if _tag_of(node) != "$sharded":
            return node
        whole, slices = node.payload
        places = tuple((tuple(corner), _unwrap(each).slices[0][1]) for corner, _, each in slices)
        return Tensor("torch", whole["dtype"], tuple(whole["shape"]), places)


@contextlib.contextmanager
def opened(contents: Contents) -> Iterator[StoredTree]:
    """Retention leaves the checkpoint alone until the block ends."""
    if isinstance(contents, OnDisk):
        with contents.open():
            yield StoredTree(_core.Tensors.of_directory(contents.path))
    else:
        with contents.source() as source:
            yield StoredTree(_core.Tensors.of_source(source))


def mapped(node: Any, change: Any) -> Any:
    """Copy a tree, and apply `change` to each Tagged and Tensor in it, the innermost first."""
    if isinstance(node, dict):
        return {mapped(key, change): mapped(each, change) for key, each in node.items()}
    if isinstance(node, list | tuple):
        return type(node)(mapped(each, change) for each in node)
    if isinstance(node, Tagged):
        return change(Tagged(node.tag, mapped(node.payload, change)))
    return change(node) if isinstance(node, Tensor) else node


def members_of(node: Any) -> dict[Any, Any] | None:
    """The members of any kind of container. Those of a pickled object are its pickle and arrays."""
    tag = _tag_of(node)
    if tag in ("$ordered", "$namedtuple", "$pytree"):
        node = node.payload[0]
    elif tag == "$per_rank":
        node = {f"<rank {rank}>": each for rank, each in enumerate(node.payload[1])}
    elif tag == "$pickled":
        node = {PICKLE_KEY: node.payload[0], **dict(enumerate(node.payload[1]))}
    if isinstance(node, list | tuple):
        node = dict(enumerate(node))
    if not isinstance(node, dict):
        return None
    # A key that was pickled can be told only by its position.
    return {
        key if _is_plain(key) else f"<key {position}>": _unwrap(member)
        for position, (key, member) in enumerate(node.items())
    }


def attributes_of(node: Any) -> dict[str, Any]:
    """The attributes of an OrderedDict, such as a model's state."""
    return node.payload[1] if _tag_of(node) == "$ordered" else {}


def is_per_rank(node: Any) -> bool:
    return _tag_of(node) == "$per_rank"


def leaves(node: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Yield each Tensor and plain value. A list of plain values is one value."""
    if _is_plain(node) or (members := members_of(node)) is None:
        yield path, node
        return
    if not members:
        yield path, {}
    for key, member in members.items():
        yield from leaves(member, (*path, key))
    if record := attributes_of(node).get(PRETRAINED):
        yield from leaves(record, (*path, PRETRAINED))


def plain_path(path: Path) -> Path:
    """The path without the name that torch.compile adds, by which two checkpoints are paired."""
    return tuple(wrappers.plain_name(key) if isinstance(key, str) else key for key in path)


def users_part(root: Any) -> Any:
    """The dict without the records that tracking adds."""
    if _tag_of(root) == "$ordered":
        return Tagged("$ordered", [users_part(root.payload[0]), root.payload[1]])
    return {key: each for key, each in root.items() if key != loading.RANDOM_STATES_KEY}


def find(root: Any, key: Any) -> tuple[Path, Any]:
    """The path and the node of a key, which may be a path such as "nets/actor", or None for all."""
    if key is None:
        return (), root
    if isinstance(key, list | dict | set):
        raise UsageError(f"key must be one key, or a path such as 'nets/actor', not {key!r}.")
    is_path = isinstance(key, str) and key not in (members_of(root) or {})
    node = users_part(root)
    path: Path = ()
    for part in key.split("/") if is_path else [key]:
        members = members_of(node) or {}
        if is_path and part not in members and part.isdecimal() and int(part) in members:
            part = int(part)
        node = loading.member_at(members, part, "".join(f"{above}/" for above in path))
        path = (*path, part)
    return path, node


def _tag_of(node: Any) -> str | None:
    return node.tag if isinstance(node, Tagged) else None


def _unwrap(node: Any) -> Any:
    return _unwrap(node.payload[0]) if _tag_of(node) in ("$autograd", "$jax_key") else node


def _is_plain(node: Any) -> bool:
    return (
        all(map(_is_plain, node)) if isinstance(node, list | tuple) else isinstance(node, _SCALARS)
    )
