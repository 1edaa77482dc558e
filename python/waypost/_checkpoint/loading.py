"""Loads a checkpoint's dict, whole or in part."""

import pickle
from collections import OrderedDict
from dataclasses import dataclass
from typing import Any

from waypost import _core
from waypost._checkpoint import leaves, pytrees, wrappers
from waypost._checkpoint.sharding import Sliced
from waypost._util import rank_info
from waypost._util.errors import DamagedError, UsageError, WaypostError
from waypost._util.wording import first_and_dots

# Where a tracked run keeps the global random states, beside the user's own names.
RANDOM_STATES_KEY = "__waypost_random__"


@dataclass(eq=False)
class Slot:
    """A placeholder for a stored tensor in an outline."""

    index: int
    spec: leaves.Spec
    device: Any = None  # Where it goes, unless it is read into a live array.


@dataclass(eq=False)
class Wrapped:
    """A placeholder in an outline for an object that is built around `inner`."""

    tag: str
    inner: Any
    extras: list[Any]


def unwrap(node: Any) -> Any:
    return node.inner if isinstance(node, Wrapped) else node


def with_inner(node: Any, inner: Any) -> Any:
    return Wrapped(node.tag, inner, node.extras) if isinstance(node, Wrapped) else inner


def stored_layout(node: Any) -> tuple[str, list[int]] | None:
    """The dtype and shape of an array in an outline, or None for anything else."""
    node = unwrap(node)
    if isinstance(node, Slot) and node.spec.kind in leaves.ARRAY_KINDS:
        return node.spec.dtype, node.spec.shape
    return (node.dtype, node.shape) if isinstance(node, Sliced) else None


def wrapped_layers(node: Any) -> list[str] | None:
    """What a state_dict in an outline records of its model's wrappers, for `plain_names`."""
    attributes = node.extras[0] if isinstance(node, Wrapped) and node.extras else None
    return attributes.get(wrappers.RECORD) if isinstance(attributes, dict) else None


def members_of(node: Any) -> dict[Any, Any] | None:
    if isinstance(node, dict):
        return node
    if isinstance(node, list | tuple):
        return dict(zip(getattr(node, "_fields", None) or range(len(node)), node, strict=True))
    pytree = pytrees.node_of(node)
    return pytree.children if pytree else None


def outline(reader: _core.Reader) -> dict[Any, Any]:
    """The dict with a Slot for each tensor. Nothing is read or unpickled."""
    tree: dict[Any, Any] = unwrap(outline_and_records(reader)[0])
    return tree


def outline_and_records(reader: _core.Reader) -> tuple[Any, dict[str, Any]]:
    """The outline, which may be Wrapped, and that of the records that `track` keeps beside it."""
    slots = [Slot(index, spec) for index, spec in _specs(reader).items()]

    def decode(tag: str, payload: Any) -> Any:
        if tag == "$tensor":
            return _pick(slots, payload)
        if tag == "$sharded":
            return Sliced(payload[0]["dtype"], payload[0]["shape"], payload[1])
        if tag == "$per_rank":
            return _own_piece(*payload)
        return Wrapped(tag, payload[0], payload[1:])

    root = reader.structure(decode)
    return root, unwrap(root).pop(RANDOM_STATES_KEY, None) or {}


def member_at(node: Any, key: Any, path: str = "") -> Any:
    members = members_of(unwrap(node)) or {}
    if key in members:
        return members[key]
    names = [str(name) for name in members]
    hint = _core.did_you_mean(str(key), names)
    if not hint and names:
        hint = f" It has: {first_and_dots(names, 10)}."
    raise UsageError(f"The checkpoint has no '{path}{key}'.{hint}")


def load_all(reader: _core.Reader) -> dict[Any, Any]:
    """The whole dict, in host memory."""
    specs = _specs(reader)
    arrays = {index: leaves.allocate(spec) for index, spec in specs.items()}
    reader.read(
        {index: leaves.address_of(array) for index, array in arrays.items()}, verify_all=True
    )
    loaded = [leaves.finish(spec, arrays.pop(index), None) for index, spec in specs.items()]

    def decode(tag: str, payload: Any) -> Any:
        if tag == "$tensor":
            return _pick(loaded, payload)
        if tag == "$sharded":
            return Sliced(payload[0]["dtype"], payload[0]["shape"], payload[1]).whole()
        return build(tag, payload)

    tree: dict[Any, Any] = reader.structure(decode)
    return tree


def _specs(reader: _core.Reader) -> dict[int, leaves.Spec]:
    return dict(enumerate(map(leaves.Spec._make, reader.tensors())))


def _pick(tensors: list[Any], index: Any) -> Any:
    if type(index) is not int or not 0 <= index < len(tensors):
        raise DamagedError(f"The checkpoint's manifest refers to a tensor {index!r} that it lacks.")
    return tensors[index]


def _own_piece(fallback: str | None, pieces: list[Any]) -> Any:
    rank, _ = rank_info.place()
    return pieces[rank] if rank < len(pieces) else pieces[0] if fallback else None


def build(tag: str, payload: list[Any]) -> Any:
    """The object that a tagged value stands for, once all in its payload is loaded."""
    if tag == "$per_rank":
        return _own_piece(*payload)
    if tag == "$ordered":
        ordered = OrderedDict(payload[0])
        vars(ordered).update(payload[1])
        return ordered
    if tag == "$namedtuple":
        fields, kind = payload
        return kind._make(fields.values())
    if tag == "$pickled":
        deferred, arrays, position = payload
        return deferred.load(arrays, position)
    if tag == "$pytree":
        return _build_pytree(*payload)
    if tag == "$autograd":
        import torch

        tensor, is_parameter, requires_grad, *attributes = payload
        if not isinstance(tensor, torch.Tensor):
            return tensor  # The tensor was loaded into an array of another library.
        if is_parameter:
            tensor = torch.nn.Parameter(tensor, requires_grad)
        elif requires_grad or attributes:
            tensor = tensor.detach().requires_grad_(requires_grad)
        vars(tensor).update(*attributes)
        return tensor
    if tag == "$jax_key":
        import jax

        return jax.random.wrap_key_data(payload[0], impl=payload[1])
    raise WaypostError(f"Cannot load a value tagged {tag}. Upgrade Waypost.")


def _build_pytree(children: dict[Any, Any], structure: bytes) -> Any:
    """Rebuild a pytree's node, or give a dict of its children if the class is not registered."""
    try:
        return pickle.loads(structure).unflatten(children.values())
    except (ImportError, AttributeError, RuntimeError):
        return children
