"""Takes containers and plain objects apart, so that they can be compared and restored in place."""

import array
import copyreg
import enum
import functools
import sys
import types
from collections import OrderedDict, deque
from collections.abc import Callable, Iterator, Mapping
from typing import Any

from waypost._checkpoint import pytrees
from waypost._util import random_state

# The keys, positions and attribute names that lead from a root to one of its members.
Path = tuple[Any, ...]

SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
# These containers are refilled as a whole, since their members have no lasting position.
REFILLED = (deque, set, bytearray, array.array)
_CODE = (
    *(type, types.ModuleType, types.FunctionType, types.BuiltinFunctionType),
    *(types.MethodType, functools.partial),
)
_BUILT_IN = SCALARS | {dict, list, tuple}
_POINTER_BYTES = tuple.__itemsize__


def shown(path: Path) -> str:
    return "/".join(map(str, path))


def is_stateful(value: Any) -> bool:
    """Whether the object has its own way to give and take its state."""
    if type(value) in _BUILT_IN or isinstance(value, type):
        return False
    try:
        has_methods = hasattr(value, "state_dict") and hasattr(value, "load_state_dict")
    except KeyError:  # A config whose keys are also attributes may raise this.
        return False
    return (has_methods and callable(value.state_dict)) or random_state.is_generator(value)


def is_array(value: Any) -> bool:
    """Whether the value is a NumPy array or a torch tensor that can be written to."""
    numpy, torch = sys.modules.get("numpy"), sys.modules.get("torch")
    return bool(
        (numpy and isinstance(value, numpy.ndarray) and value.flags.writeable)
        or (torch and isinstance(value, torch.Tensor))
    )


def is_module(value: Any) -> bool:
    torch = sys.modules.get("torch")
    return bool(torch and isinstance(value, torch.nn.Module))


def is_code(value: Any) -> bool:
    return isinstance(value, _CODE)


def is_immutable(value: Any) -> bool:
    """Whether the object is a value, which is replaced rather than changed."""
    kind: Any = type(value)
    is_frozen = getattr(getattr(kind, "__dataclass_params__", None), "frozen", False)
    has_own_hash = kind.__hash__ is not None and kind.__hash__ is not object.__hash__
    return bool(is_frozen or has_own_hash)


def is_plain(value: Any) -> bool:
    """Whether the object's attributes are all of its state."""
    kind: type = type(value)
    return _is_plain_class(kind)


@functools.lru_cache(maxsize=1024)
def _is_plain_class(kind: type) -> bool:
    if issubclass(kind, types.SimpleNamespace):
        return True
    slots = _slots_of(kind)
    return (
        not issubclass(kind, (enum.Enum, *_CODE))
        and (bool(slots) or kind.__dictoffset__ != 0)
        and kind.__reduce_ex__ is object.__reduce_ex__
        and kind.__reduce__ is object.__reduce__
        and not hasattr(kind, "__del__")
        # A larger object has fields in C. The two extra pointers are its dict and weak references.
        and kind.__basicsize__ <= object.__basicsize__ + (len(slots) + 2) * _POINTER_BYTES
        and not kind.__itemsize__
    )


def _slots_of(kind: type) -> list[str]:
    names: list[str] = copyreg._slotnames(kind)  # type: ignore[attr-defined]
    return names


def attributes_of(value: Any) -> dict[str, Any]:
    slots = {name: getattr(value, name) for name in _slots_of(type(value)) if hasattr(value, name)}
    return {**getattr(value, "__dict__", {}), **slots}


def members_of(value: Any) -> Mapping[Any, Any] | None:
    """The members of a container, a JAX pytree or a plain object, and otherwise None."""
    if type(value) in SCALARS:
        return None
    if isinstance(value, dict):
        return value
    if isinstance(value, list | tuple):
        return dict(enumerate(value))
    if node := pytrees.node_of(value):
        return node.children
    return attributes_of(value) if is_plain(value) else None


def tree_members(value: Any) -> Mapping[Any, Any] | None:
    """Like `members_of`, but only for the plain containers that a `state_dict` is made of."""
    return members_of(value) if type(value) in (dict, OrderedDict, list, tuple) else None


def set_member(parent: Any, key: Any, value: Any) -> bool:
    """Replace one member. Returns False if the parent cannot be changed."""
    if isinstance(parent, dict | list):
        parent[key] = value
    elif isinstance(parent, tuple) or not is_plain(parent):
        return False
    elif key in _slots_of(type(parent)):
        object.__setattr__(parent, key, value)
    else:
        vars(parent)[key] = value
    return True


def member_at(root: Any, path: Path) -> Any:
    """The member at the end of the path, or None if there is none."""
    for key in path:
        if isinstance(root, list | tuple):
            root = root[key] if type(key) is int and key < len(root) else None
        else:
            members = members_of(root) or {}
            root = members[key] if key in members else None  # noqa: SIM401 (`get` may be hidden)
    return root


def walk(
    root: Any, path: Path = (), enters: Callable[[Path, Any], bool] | None = None
) -> Iterator[tuple[Path, Any]]:
    """Yield the root and all below it but scalars, nearest first, stopping at stateful objects.

    An object that occurs twice is yielded twice, and entered once.
    """
    entered: set[int] = set()
    unvisited = [(path, root)]
    for place, value in unvisited:
        yield place, value
        if id(value) in entered or is_stateful(value) or (enters and not enters(place, value)):
            continue
        entered.add(id(value))
        members = (members_of(value) or {}).items()
        unvisited += [((*place, key), each) for key, each in members if type(each) not in SCALARS]
