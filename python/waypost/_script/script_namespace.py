"""Rebuilds the script's classes and functions in `__main__`, where pickle looks for them."""

import functools
import operator
import sys
from collections.abc import Callable
from dataclasses import dataclass, field
from types import FunctionType
from typing import Any

import cloudpickle

_CACHED_FUNCTION = type(functools.cache(int))
_DISPATCHER_CODE = functools.singledispatch(int).__code__  # type: ignore[attr-defined]
DEFINITIONS: Any = (type, FunctionType, _CACHED_FUNCTION, functools.cached_property)


@dataclass
class Sent:
    """The part of the script that one pickle holds."""

    definitions: dict[str, Any] = field(default_factory=dict)
    variables: set[str] = field(default_factory=set)


def namespace() -> dict[str, Any]:
    return vars(sys.modules["__main__"])


def definitions() -> dict[str, Any]:
    """The classes and functions that the script defines at its top level."""
    return {name: value for name, value in namespace().copy().items() if _name_of(value) == name}


def _name_of(value: Any) -> str | None:
    if not issubclass(type(value), DEFINITIONS) or getattr(value, "__module__", "") != "__main__":
        return None
    name = getattr(value, "__qualname__", "")
    return name if namespace().get(name) is value else None


class _Namespace:
    def __reduce__(self) -> tuple[Any, ...]:
        return namespace, ()


class Sender:
    """Adjusts how cloudpickle copies definitions. Pickle it last, to give them their names."""

    def __init__(self, earlier: Sent, copied_globals: dict[int, Any]) -> None:
        self.sent, self._earlier = Sent(), earlier
        copied_globals[id(namespace())] = _Namespace()

    def __reduce__(self) -> tuple[Any, ...]:
        return _publish, (dict(self.sent.definitions),)

    def reduce(self, value: Any, by_cloudpickle: Callable[[Any], Any]) -> Any:
        if name := _name_of(value):
            if name in self._earlier.definitions:
                return NotImplemented  # pickle then refers to it by name.
            self.sent.definitions[name] = value
        if type(value) is _CACHED_FUNCTION:
            return _reduce_cached(value)
        if type(value) is FunctionType and value.__code__ is _DISPATCHER_CODE:
            if _is_importable(value):
                return NotImplemented
            # Its cache cannot be pickled.
            arguments, registry = (vars(value)["__wrapped__"],), dict(vars(value)["registry"])
            return functools.singledispatch, arguments, registry, None, None, _register
        if type(value) is functools.cached_property:
            # Its lock cannot be pickled.
            return type(value), (value.func,), {"attrname": value.attrname}
        reduced = by_cloudpickle(value)
        if reduced is NotImplemented or len(reduced) != 6:
            return reduced
        if isinstance(value, type):
            _keep_class_layout(value, reduced)
        elif value.__globals__ is namespace():
            used = reduced[2][1]["__globals__"]
            for known in used.keys() & self._earlier.variables:
                del used[known]
            self.sent.variables.update(used)
        return reduced


def _publish(named: dict[str, Any]) -> None:
    namespace().update(named)


def _keep_class_layout(kind: type, reduced: tuple[Any, ...]) -> None:
    """cloudpickle drops both of these, and the copy's pickles would not load in the script."""
    _, arguments, (members, _), *_ = reduced
    if "<locals>" not in kind.__qualname__:
        members["__qualname__"] = kind.__qualname__
    if "__slots__" in vars(kind) and len(arguments) == 6:
        arguments[3]["__slots__"] = vars(kind)["__slots__"]


def _register(dispatcher: Any, registry: dict[type, Any]) -> None:
    for kind, function in registry.items():
        dispatcher.register(kind, function)


def _is_importable(function: Any) -> bool:
    module = getattr(function, "__module__", None) or "__main__"
    if module == "__main__" or module in cloudpickle.list_registry_pickle_by_value():
        return False
    try:
        return operator.attrgetter(function.__qualname__)(sys.modules[module]) is function
    except (AttributeError, KeyError):
        return False


def _reduce_cached(function: Any) -> Any:
    if _is_importable(function):
        return NotImplemented
    members = {k: v for k, v in vars(function).items() if k != "cache_parameters"}
    return _cached, (function.__wrapped__, function.cache_parameters()), members


def _cached(function: Any, parameters: dict[str, Any]) -> Any:
    return functools.lru_cache(**parameters)(function)


def load_on_demand(names: list[str], load: Callable[[], object], lost: dict[str, str]) -> None:
    """Offer definitions that the trainable does not mention, but that a pickle may."""

    def find(name: str) -> Any:
        if name in names:
            load()
            return namespace()[name]
        if name in lost:
            raise AttributeError(
                f"The script's {name} was not sent to the trial ({lost[name]}). "
                "Mention it in the trainable."
            )
        raise AttributeError(f"module '__main__' has no attribute {name!r}")

    if names or lost:
        namespace().setdefault("__getattr__", find)
