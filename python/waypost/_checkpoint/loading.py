"""Loads a checkpoint's dict, whole or in part."""

import pickle
from collections import OrderedDict
from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from waypost import _core
from waypost._checkpoint import leaves, pytrees, wrappers
from waypost._checkpoint.sharding import Sliced, Unread
from waypost._util import rank_info
from waypost._util.errors import DamagedError, UsageError, WaypostError

# Where a tracked trial keeps the global random states, beside the user's own names.
RANDOM_STATES_KEY = "__waypost_random__"


@dataclass(eq=False)
class Slot:
    """A placeholder for a stored tensor in an outline."""

    index: int
    spec: leaves.Spec


@dataclass(eq=False)
class _Wrapped:
    """A placeholder in an outline for an object that is built around `inner`."""

    inner: Any
    extras: list[Any]


def unwrap(node: Any) -> Any:
    return node.inner if isinstance(node, _Wrapped) else node


def wrapped_layers(node: Any) -> list[str] | None:
    """What a state_dict in an outline records of its model's wrappers, for `plain_names`."""
    attributes = node.extras[0] if isinstance(node, _Wrapped) and node.extras else None
    return attributes.get(wrappers.RECORD) if isinstance(attributes, dict) else None


def members_of(node: Any) -> dict[Any, Any] | None:
    if isinstance(node, dict):
        return node
    if isinstance(node, list | tuple):
        return dict(zip(getattr(node, "_fields", None) or range(len(node)), node, strict=True))
    pytree = pytrees.node_of(node)
    return pytree.children if pytree else None


def slots_in(node: Any) -> Iterator[Slot]:
    if isinstance(node, Slot):
        yield node
    elif isinstance(node, _Wrapped):
        yield from slots_in([node.inner, node.extras])
    elif isinstance(node, dict | list | tuple):
        for member in node.items() if isinstance(node, dict) else node:
            yield from slots_in(member)


def outline(reader: _core.Reader) -> dict[Any, Any]:
    """The dict with a Slot for each tensor. Nothing is read or unpickled."""
    slots = [Slot(index, spec) for index, spec in _specs(reader).items()]

    def decode(tag: str, payload: Any) -> Any:
        if tag == "$tensor":
            return _pick(slots, payload)
        if tag == "$sharded":
            return Sliced(payload[0]["dtype"], payload[0]["shape"], payload[1])
        return _own_piece(*payload) if tag == "$per_rank" else _Wrapped(payload[0], payload[1:])

    tree: dict[Any, Any] = unwrap(reader.structure(decode))
    tree.pop(RANDOM_STATES_KEY, None)
    return tree


def member_at(node: Any, key: Any, path: str = "") -> Any:
    members = members_of(unwrap(node)) or {}
    if key in members:
        return members[key]
    names = [str(name) for name in members]
    hint = _core.did_you_mean(str(key), names)
    if not hint and names:
        hint = f" It has: {', '.join(names[:10])}{', ...' * (len(names) > 10)}."
    raise UsageError(f"The checkpoint has no '{path}{key}'.{hint}")


def load_all(reader: _core.Reader, device: Any = None) -> dict[Any, Any]:
    return _load(reader, _specs(reader), {}, device, whole=True)


def load_except_slices(reader: _core.Reader) -> dict[Any, Any]:
    """Load the dict, but leave each sharded tensor as a Sliced for `sharding.fit` to read."""
    if not reader.has_pieces():
        return load_all(reader)
    specs = _specs(reader)

    def drop_slices(tag: str, payload: Any) -> Any:
        for _, _, index in payload[1] if tag == "$sharded" else ():
            specs.pop(index, None)
        return payload if tag == "$tensor" else None

    reader.structure(drop_slices)
    return _load(reader, specs, {}, None, whole=False)


def load_part(
    reader: _core.Reader, slots: Iterable[Slot], destinations: Mapping[int, Any]
) -> dict[Any, Any]:
    """Load only these slots, some of them into `destinations`. The other tensors are Unread."""
    return _load(reader, {slot.index: slot.spec for slot in slots}, destinations, None, whole=False)


def _specs(reader: _core.Reader) -> dict[int, leaves.Spec]:
    return dict(enumerate(map(leaves.Spec._make, reader.tensors())))


def _load(
    reader: _core.Reader,
    specs: dict[int, leaves.Spec],
    destinations: Mapping[int, Any],
    device: Any,
    whole: bool,
) -> dict[Any, Any]:
    arrays = {
        index: destinations[index] if index in destinations else leaves.allocate(spec)
        for index, spec in specs.items()
    }
    reader.read(
        {index: leaves.address_of(array) for index, array in arrays.items()}, verify_all=whole
    )
    loaded = {
        index: leaves.finish(spec, arrays.pop(index), device) for index, spec in specs.items()
    }

    def decode(tag: str, payload: Any) -> Any:
        if tag == "$tensor":
            return _pick(loaded, payload) if whole else loaded.get(payload, Unread(payload))
        if tag == "$sharded":
            sliced = Sliced(payload[0]["dtype"], payload[0]["shape"], payload[1])
            return sliced.whole({}).to(device or "cpu") if whole else sliced
        return next((part for part in payload if isinstance(part, Unread)), None) or _build(
            tag, payload
        )

    tree: dict[Any, Any] = reader.structure(decode)
    return tree


def _pick(tensors: list[Any] | dict[int, Any], index: Any) -> Any:
    if type(index) is not int or not 0 <= index < len(tensors):
        raise DamagedError(f"The checkpoint's manifest refers to a tensor {index!r} that it lacks.")
    return tensors[index]


def _own_piece(fallback: str | None, pieces: list[Any]) -> Any:
    rank, _ = rank_info.place()
    return pieces[rank] if rank < len(pieces) else pieces[0] if fallback else None


def _build(tag: str, payload: list[Any]) -> Any:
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
    if any(isinstance(child, Unread) for child in children.values()):
        return children
    try:
        return pickle.loads(structure).unflatten(children.values())
    except (ImportError, AttributeError, RuntimeError):
        return children
