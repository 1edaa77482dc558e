"""Finds what has changed inside a module's variables, and repeats that in another process."""

import contextlib
import pickle
import sys
import weakref
import zlib
from collections import deque
from collections.abc import Iterator
from dataclasses import dataclass
from types import FunctionType, MemberDescriptorType, ModuleType
from typing import Any

from waypost._script.own_code import file_of, is_installed_file, is_own_file
from waypost._util.classes import is_a

# A step leads to an attribute (".") or to an item ("[") of a value.
Step = tuple[str, Any]
Path = tuple[Step, ...]

_SCALARS = frozenset({type(None), bool, int, float, complex, str, bytes})
_COLLECTIONS = (list, tuple, set, frozenset, deque, dict)
# Other objects of the standard library, such as loggers and threads, belong to their process.
_STANDARD_RECORDS = frozenset({"argparse", "collections", "configparser", "types"})
_MAX_ITEMS = 1000
_MAX_VALUES = 20_000
_MAX_DEPTH = 12
_MAX_CHECKED_ELEMENTS = 1 << 20


@dataclass
class Outline:
    """Enough of a value to notice a change. It does not keep large values alive."""

    identity: Any
    content: Any = None
    parts: "dict[Step, Outline] | None" = None


@dataclass
class Change:
    path: Path
    value: Any = None
    action: str = "set"  # Or "refill", which keeps the object that others refer to, or "delete".


def outline(value: Any) -> Outline:
    return _Outliner(value).outline(value, 0)


class _Outliner:
    def __init__(self, root: Any) -> None:
        self._root = root
        self._seen: set[int] = set()
        self._left = _MAX_VALUES

    def outline(self, value: Any, depth: int) -> Outline:
        kind = type(value)
        # Each variable has its own allowance, so that a large one does not hide the next.
        self._left = _MAX_VALUES if depth == 1 else self._left - 1
        if kind in _SCALARS:
            is_long = kind in (str, bytes) and len(value) > _MAX_ITEMS
            return Outline((kind, hash(value) if is_long else _comparable(value)))
        result = Outline(_identity(value))
        if id(value) in self._seen or depth > _MAX_DEPTH or self._left < 0:
            return result
        self._seen.add(id(value))
        # Objects may raise anything when they are looked at, and then count as unchanged.
        with contextlib.suppress(Exception):
            if (parts := self._parts(value)) is not None:
                result.parts = {step: self.outline(part, depth + 1) for step, part in parts}
            else:
                result.content = self._content(value, depth)
        return result

    def _parts(self, value: Any) -> list[tuple[Step, Any]] | None:
        kind = type(value)
        if issubclass(kind, (type, ModuleType)):
            home = getattr(self._root, "__name__", None)
            if value is not self._root and vars(value).get("__module__", "") != home:
                return None
            return [((".", k), v) for k, v in vars(value).items() if _is_setting(value, k, v)]
        if issubclass(kind, dict):
            keys = dict.keys(value)  # A lazy mapping's own methods may import all that it names.
            if len(keys) > _MAX_ITEMS or not _SCALARS.issuperset(map(type, keys)):
                return None
            return [*((("[", k), v) for k, v in dict.items(value)), *_attributes(value)]
        if kind is FunctionType:
            return _attributes(value) if value.__globals__ is dict_of(self._root) else None
        if issubclass(kind, _COLLECTIONS) or _is_array(value) or is_generator(value):
            return None
        if _is_table(value):
            return None
        package, path = kind.__module__.partition(".")[0], file_of(kind.__module__)
        is_record = (
            package in _STANDARD_RECORDS
            or package == "__main__"
            or is_own_file(path)
            or (is_installed_file(path) and package != "waypost")
        )
        return _attributes(value) if is_record else None

    def _content(self, value: Any, depth: int) -> Any:
        if issubclass(type(value), _COLLECTIONS):
            items = [*dict.keys(value), *dict.values(value)] if isinstance(value, dict) else value
            if len(items) > _MAX_ITEMS:
                return hash(tuple(map(id, items)))
            return [self.outline(item, depth + 1) for item in items]
        if is_generator(value):
            state = value.get_state().numpy() if type(value).__module__ == "torch._C" else value
            return zlib.crc32(pickle.dumps(state))
        if _is_table(value):
            rows = value.iloc[:: len(value) // _MAX_ITEMS + 1]
            hashes = sys.modules["pandas"].util.hash_pandas_object(rows).to_numpy()
            return value.shape, list(getattr(value, "columns", ())), zlib.crc32(hashes.tobytes())
        if not _is_array(value):
            return None
        if hasattr(value, "_version"):
            return value._version, value.data_ptr()
        stride = value.size // _MAX_CHECKED_ELEMENTS + 1
        # Reading a mapped file would cost as much as loading it.
        is_read = value.flags.writeable and not hasattr(value, "filename")
        sample = (value if stride == 1 else value.flat[:: stride * 16 + 1]) if is_read else None
        return value.shape, sample is not None and zlib.crc32(sample.tobytes())


def _comparable(value: Any) -> Any:
    return value if value == value else repr(value)  # NaN does not equal itself.


def _identity(value: Any) -> Any:
    if type(value).__weakrefoffset__ and not issubclass(type(value), _COLLECTIONS):
        return _Same(value)
    return type(value), id(value)


class _Same:
    """Compares by identity, and is not misled when an address is used again."""

    def __init__(self, value: Any) -> None:
        self._reference = weakref.ref(value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, _Same) and self._reference() is other._reference()


def _is_setting(owner: Any, name: str, value: Any) -> bool:
    if name.startswith(("__", "_abc_")) or name == "_value2member_map_":
        return False
    # Importing a submodule adds it to its package.
    return value is not sys.modules.get(f"{owner.__name__}.{name}", owner)


def dict_of(value: Any) -> dict[str, Any]:
    try:
        found: dict[str, Any] = object.__getattribute__(value, "__dict__")
    except AttributeError:
        return {}
    return found


def _attributes(value: Any) -> list[tuple[Step, Any]]:
    found = dict(dict_of(value))
    for base in type(value).__mro__:
        for name, member in vars(base).items() if "__slots__" in vars(base) else ():
            if type(member) is MemberDescriptorType:
                with contextlib.suppress(AttributeError):
                    found[name] = member.__get__(value)
    return [((".", name), part) for name, part in found.items()]


def _is_array(value: Any) -> bool:
    return is_a(value, "numpy", "ndarray") or is_a(value, "torch", "Tensor")


def _is_table(value: Any) -> bool:
    return is_a(value, "pandas", "DataFrame") or is_a(value, "pandas", "Series")


def is_generator(value: Any) -> bool:
    kind = type(value)
    return kind.__name__ in ("Random", "RandomState", "Generator") and kind.__module__.startswith(
        ("random", "numpy.random", "torch._C")
    )


def changes_since(before: Outline, value: Any) -> list[Change]:
    return list(_changes(before, outline(value), value, ()))


def _changes(before: Outline, now: Outline, value: Any, path: Path) -> Iterator[Change]:
    if before.identity != now.identity:
        yield Change(path, value)
    elif before.parts is not None and now.parts is not None:
        for step, part in now.parts.items():
            if step not in before.parts:
                yield Change((*path, step), _get(value, step))
            elif part != before.parts[step]:
                yield from _changes(before.parts[step], part, _get(value, step), (*path, step))
        for step in before.parts.keys() - now.parts.keys():
            yield Change((*path, step), action="delete")
    elif _was_looked_into(before) and _was_looked_into(now) and _differs(before, now):
        yield Change(path, value, "refill")


def _was_looked_into(each: Outline) -> bool:
    return each.parts is not None or each.content is not None


def _differs(before: Outline, now: Outline) -> bool:
    return (before.parts, before.content) != (now.parts, now.content)


def _get(owner: Any, step: Step) -> Any:
    kind, key = step
    if kind == "[":
        return dict.__getitem__(owner, key)
    members = vars(owner) if isinstance(owner, type) else dict_of(owner)
    return members[key] if key in members else object.__getattribute__(owner, key)


def apply(change: Change, root: Any) -> None:
    owner = root
    for step in change.path[:-1]:
        owner = _get(owner, step)
    kind, key = last = change.path[-1]
    if change.action == "refill" and _refill(_get(owner, last), change.value):
        return
    if isinstance(owner, type):
        if change.action != "delete":
            setattr(owner, key, change.value)
        elif key in vars(owner):
            delattr(owner, key)
    elif kind == "." and type(getattr(type(owner), key, None)) is MemberDescriptorType:
        object.__setattr__(owner, key, change.value)
    else:
        # Attributes go straight into the dict, since the object may be frozen by now.
        members = owner if kind == "[" else dict_of(owner)
        if change.action == "delete":
            members.pop(key, None)
        else:
            members[key] = change.value


def _refill(target: Any, value: Any) -> bool:
    if type(target) is not type(value):
        return False
    if isinstance(target, list | deque):
        target.clear()
        target.extend(value)
    elif isinstance(target, dict | set):
        target.clear()
        target.update(value)
    elif _is_array(target) and (target.shape, target.dtype) == (value.shape, value.dtype):
        if hasattr(target, "detach"):
            target.data = value.data
        else:
            target[...] = value
    else:
        return False
    return True


def name_of(module: str, path: Path) -> str:
    return module + "".join(f".{key}" if kind == "." else f"[{key!r}]" for kind, key in path)
