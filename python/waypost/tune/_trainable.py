"""A trainable, and the resources that it asks for."""

import functools
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from waypost import _core
from waypost._errors import UsageError
from waypost._plain import plain_numbers

Trainable = Callable[[dict[str, Any]], Any]
Demand = Mapping[str, Any] | Callable[[dict[str, Any]], Mapping[str, Any]]


@dataclass(frozen=True)
class WithResources:
    function: Trainable
    resources: Demand

    def __call__(self, config: dict[str, Any]) -> Any:
        return self.function(config)


def with_resources(trainable: Trainable, resources: Demand) -> Trainable:
    """The same trainable, asking for `resources` in place of one CPU.

    That is a dict of "cpu", "gpu", "memory" (bytes) and custom names, or a function from the
    config to such a dict. Amounts may be fractions. What is not named is 0, CPUs included.
    """
    function, _ = split_resources(trainable)
    if not callable(resources):
        resources = _core.normalize_resources(plain_demand(resources))
    return WithResources(function, resources)


def plain_demand(resources: Any) -> Any:
    """In types that the engine can read, and refuse if need be."""
    return plain_numbers(resources) if isinstance(resources, Mapping) else repr(resources)


def split_resources(trainable: Trainable) -> tuple[Trainable, Demand | None]:
    if isinstance(trainable, WithResources):
        return trainable.function, trainable.resources
    _check_function(trainable)
    return trainable, None


def _check_function(trainable: Any) -> None:
    wanted = "The trainable must be a function of one argument, the config"
    if not callable(trainable) or isinstance(trainable, type):
        raise UsageError(f"{wanted}, not {trainable!r}.")
    if inspect.iscoroutinefunction(trainable) or inspect.isasyncgenfunction(trainable):
        raise UsageError(f"{wanted}, and not async. Call asyncio.run inside a plain one.")
    try:
        inspect.signature(trainable).bind({})
    except ValueError:
        return  # It does not publish its signature.
    except TypeError as error:
        raise UsageError(f"{wanted}: {error}. Bind others with functools.partial.") from None


def name_of(function: Any) -> str:
    """Short, and safe in a file name."""
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", type(function).__name__)
    return re.sub(r"[^\w-]", "", name)[:40] or "trainable"
