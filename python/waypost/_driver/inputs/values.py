"""Digests of data, down to each field of an object."""

import abc
import collections
import contextlib
import copyreg
import dataclasses
import datetime
import enum
import itertools
import logging
import os
import sys
from collections.abc import Callable, Iterator
from typing import Any

from waypost._checkpoint import Checkpoint
from waypost._driver.inputs import bulk, digests
from waypost._driver.inputs.digests import Digest
from waypost._script import value_changes
from waypost._space.domains import Computed
from waypost._util.classes import is_a
from waypost._worker.shared_values import ObjectRef

# Each part has these allowances to itself, so that a change to one does not show in another.
_MAX_VALUES = 10_000
_MAX_BYTES = 256 << 20
_MAX_DEPTH = 40
_MAX_ITEMS = 500
_VARYING_TYPES = (str, bytes, int, float, os.PathLike, datetime.date)
_UNCOMPARED = digests.of_data("")

_OF_THIS_PROCESS = frozenset(
    {"tempfile", "threading", "multiprocessing", "concurrent", "queue", "asyncio"}
    | {"wandb", "mlflow", "ray", "tqdm", "rich", "loguru"}
)


class Values(abc.ABC):
    """Takes the digests of values. A subclass supplies those of functions, classes and modules."""

    def __init__(self) -> None:
        self._texts = digests.Texts()
        self._varying: set[str] = set()  # The names whose values differ in every run.
        self._begin_part()

    @abc.abstractmethod
    def _code(self, value: Any) -> Digest | None:
        """None if the value is data."""

    @abc.abstractmethod
    def _is_own(self, module: Any) -> bool: ...

    def _begin_part(self) -> None:
        # It holds each value too, so that no id is used again.
        self._seen: dict[int, tuple[Any, Digest]] = {}
        self._values_left, self._bytes_left, self._depth = _MAX_VALUES, _MAX_BYTES, 0

    @staticmethod
    def _guarded(take_digest: Callable[[], Digest]) -> Digest:
        try:
            return take_digest()
        except Exception:  # An object may raise anything when it is looked at.
            return _UNCOMPARED

    def _field(self, name: Any, value: Any) -> Digest:
        varies = type(name) is str and name in self._varying
        is_single = varies and (isinstance(value, _VARYING_TYPES) or is_a(value, "uuid", "UUID"))
        return _UNCOMPARED if is_single else self._digest(value)

    def _digest(self, value: Any) -> Digest:
        kind = type(value)
        self._values_left -= 1
        if value is None or kind in (bool, float) or (kind is int and value.bit_length() < 64):
            return digests.of_number(value)
        if kind is str:
            return self._texts.digest(value)
        if kind in (bytes, int, complex):
            return digests.of_data(
                hex(value) if kind is int else value if kind is bytes else str(value)
            )
        if id(value) in self._seen:
            return self._seen[id(value)][1]
        if self._depth > _MAX_DEPTH or self._values_left < 0:
            return _UNCOMPARED
        self._seen[id(value)] = value, _UNCOMPARED
        self._depth += 1
        digest = self._guarded(
            lambda: self._code(value) or self._data(value) or self._object(value)
        )
        self._depth -= 1
        self._seen[id(value)] = value, digest
        return digest

    def _data(self, value: Any) -> Digest | None:
        kind = type(value)
        if issubclass(kind, dict):
            return self._dict(value)
        if issubclass(kind, tuple) and hasattr(kind, "_fields"):
            pairs = zip(value._fields, value, strict=True)
            return digests.of_fields("", {f".{k}": self._field(k, v) for k, v in pairs})
        if issubclass(kind, list | tuple | collections.deque):
            return self._items(list(value) if issubclass(kind, collections.deque) else value)
        if issubclass(kind, set | frozenset):
            return self._set(value)
        if issubclass(kind, os.PathLike) and kind.__module__.startswith("pathlib"):
            return self._texts.digest(os.fspath(value))
        if is_a(value, "numpy", "generic") and value.dtype.kind in "biuf":
            return self._digest(value.item())
        if is_a(value, "numpy.ma", "MaskedArray"):
            return self._items([value.data, value.mask])
        if is_a(value, "numpy", "ndarray") and value.dtype.hasobject:
            sample = value.flat[:: value.size // bulk.MAX_ROWS + 1].tolist()
            return digests.of_items(str(value.shape), [self._items(sample)])
        if is_a(value, "numpy", "ndarray") or is_a(value, "torch", "Tensor"):
            of_array = bulk.of_array if is_a(value, "numpy", "ndarray") else bulk.of_tensor
            digest = of_array(value, self._bytes_left)
            self._bytes_left -= value.nbytes if value.nbytes <= self._bytes_left else 0
            return digest
        if is_a(value, "jax", "Array") and not str(value.dtype).startswith("key"):
            return self._digest(
                value.__array__() if value.nbytes <= self._bytes_left else value.shape
            )
        if is_a(value, "pandas", "DataFrame"):
            places = bulk.spread(range(value.shape[1]), _MAX_ITEMS)
            fields = {f"[{value.columns[i]!r}]": self._column(value.iloc[:, i]) for i in places}
            index = digests.of_items("", map(self._column, (value.index, value.columns)))
            return digests.of_fields(index.exact, fields)
        if is_a(value, "pandas", "Series"):
            return digests.of_items("", map(self._column, (value.index, value)))
        return None

    def _column(self, column: Any) -> Digest:
        if is_a(column, "pandas", "RangeIndex"):
            return digests.of_data(repr(column))
        if column.dtype.kind == "M":
            return self._digest(column.values)
        # Any other dtype would be converted to objects.
        if not (is_a(column.dtype, "numpy", "dtype") and column.dtype.kind != "O"):
            column = column.take(bulk.spread(range(len(column)), bulk.MAX_ROWS))
        return self._digest(column.to_numpy())

    def _dict(self, value: Any) -> Digest:
        if len(value) > _MAX_ITEMS:
            # The order of a large dict, such as a vocabulary, often comes from a set.
            keys = list(value)
            with contextlib.suppress(TypeError):
                keys.sort()
            keys = bulk.spread(keys, bulk.MAX_ROWS)
            values = [dict.__getitem__(value, key) for key in keys]
            return digests.of_items("dict", map(self._items, (keys, values)))
        fields = {self._key(key): self._field(key, item) for key, item in dict.items(value)}
        return digests.of_fields("dict", fields)

    def _key(self, key: Any) -> str:
        is_shown = type(key) is int or (type(key) is str and "/" not in key[:1])
        return f"[{key!r}]" if is_shown else f"[{self._digest(key).relative}]"

    def _items(self, items: Any) -> Digest:
        label = f"{len(items)} items"
        if len(items) > 16 and (plain := bulk.of_plain_items(items, self._texts)):
            return digests.of_items(label, [plain])
        return digests.of_items(label, map(self._digest, bulk.spread(items, _MAX_ITEMS)))

    def _set(self, members: Any) -> Digest:
        if set(map(type, members)) in ({str}, {int}):
            return self._items(sorted(members))
        # Which members a sample or the allowance would cover depends on the hash seed.
        if len(members) > _MAX_ITEMS:
            return digests.of_number(len(members))
        return digests.of_items(
            "set", sorted(map(self._digest, members), key=lambda each: each.relative)
        )

    def _object(self, value: Any) -> Digest:
        kind = type(value)
        label = self._digest(kind).exact
        if issubclass(kind, enum.Enum):
            return digests.of_items(f"{label} {value.name}", [self._digest(value.value)])
        for candidate, state_of in _STATES:
            if candidate(value):
                state = self._digest(state_of(value))
                return dataclasses.replace(digests.of_items(label, [state]), fields=state.fields)
        try:
            reduce = copyreg.dispatch_table.get(kind)
            reduced: Any = reduce(value) if reduce else value.__reduce_ex__(4)
        except Exception:  # It belongs to this process, as a lock or a file does.
            is_own = self._is_own(kind.__module__)
            reduced = None, (), value_changes.dict_of(value) if is_own else None
        return (
            digests.of_data(reduced)
            if isinstance(reduced, str)
            else self._reduced(label, *reduced[1:5])
        )

    def _reduced(
        self, label: str, arguments: Any, state: Any = None, items: Any = None, pairs: Any = None
    ) -> Digest:
        """For the parts that pickle would store of an object."""
        match state:
            case (dict() | None as attributes, dict() as slots):
                state = {**(attributes or {}), **slots}
        has_fields = type(state) is dict and len(state) <= _MAX_ITEMS
        fields = {f".{k}": self._field(k, v) for k, v in state.items()} if has_fields else {}
        rest = [arguments, None if has_fields else state, _listed(items), _listed(pairs)]
        fields["._"] = digests.of_items("", map(self._digest, rest))
        return digests.of_fields(label, fields)


def _listed(items: Iterator[Any] | None) -> list[Any]:
    return list(itertools.islice(items or (), bulk.MAX_ROWS))


def _package_of(value: Any) -> str:
    return str(type(value).__module__).partition(".")[0]


def _seed_of(generator: Any) -> int | None:
    """A random generator's seed, if it is known and was given."""
    if is_a(generator, "torch", "Generator"):
        seed = generator.initial_seed()
    else:
        bits = getattr(generator, "bit_generator", None)
        seed = getattr(getattr(bits, "_seed_seq", None), "entropy", None)
    return seed if isinstance(seed, int) and seed < 2**32 else None


def _public_attributes(value: Any) -> dict[str, Any]:
    return {name: each for name, each in value_changes.dict_of(value).items() if name[0] != "_"}


def _is_large_table(value: Any) -> bool:
    return is_a(value, "pyarrow", "Table") and value.nbytes > bulk.MAX_COPIED_BYTES


def _of_omegaconf(config: Any) -> Any:
    return sys.modules["omegaconf"].OmegaConf.to_container(config)


def _of_checkpoint(checkpoint: Checkpoint) -> Any:
    return checkpoint._given_dict() or os.path.basename(checkpoint.path)


# What stands for an object whose pickle differs from run to run, or is costly to make.
_STATES: list[tuple[Callable[[Any], bool], Callable[[Any], Any]]] = [
    (value_changes.is_generator, _seed_of),
    (lambda value: issubclass(type(value), Checkpoint), _of_checkpoint),
    (lambda value: isinstance(value, Computed), lambda value: value._function),
    (lambda value: type(value) is ObjectRef, lambda ref: ref._value),
    (lambda value: _package_of(value) == "waypost", _public_attributes),
    (lambda value: is_a(value, "keras", "Model"), lambda model: model.count_params()),
    (_is_large_table, lambda table: table.shape),
    (lambda value: is_a(value, "omegaconf", "Container"), _of_omegaconf),
    (lambda value: is_a(value, "pydantic", "BaseModel"), dict),
    (lambda value: is_a(value, "datasets", "Dataset"), lambda data: data._fingerprint),
    (lambda value: isinstance(value, logging.Logger | logging.Handler), lambda _: None),
    (lambda value: value is os.environ, lambda _: None),
    (lambda value: _package_of(value) in _OF_THIS_PROCESS, lambda _: None),
]
