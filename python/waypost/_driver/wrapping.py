"""Binds resources, workers and data to a trainable."""

import dataclasses
import functools
import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Any

from waypost import _core
from waypost._cluster import machine
from waypost._driver import registry
from waypost._driver.settings import WorkerSettings
from waypost._driver.trainer import Trainer
from waypost._util import checks
from waypost._util.classes import overrides
from waypost._util.errors import UsageError
from waypost._worker.command import Command
from waypost._worker.function_code import captured_values, would_use_gpu
from waypost._worker.older_api import takes_checkpoint_dir
from waypost._worker.resources import PlacementGroupFactory, plain_resources
from waypost._worker.trainable import Trainable

# A function of the config, or a subclass of Trainable.
Runnable = Callable[..., Any]
Amounts = Mapping[str, Any] | PlacementGroupFactory
Demand = Amounts | Callable[[dict[str, Any]], Amounts]


_MAX_WORKERS = 1024
_LEAST_PLAUSIBLE_MEMORY = 1 << 20


@dataclass(frozen=True)
class Wrapped:
    """A trainable with the resources and the workers that it asks for."""

    function: Runnable
    resources: Demand | None = None
    workers: WorkerSettings | None = None

    @property
    def __name__(self) -> str:
        return name_of(self.function)

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        return self.function(*arguments, **keywords)


def with_resources(trainable: Runnable | str, resources: Demand) -> Runnable:
    """The same trainable, asking for `resources` in place of one CPU, for each of its ranks.

    That is a dict of "cpu", "gpu", "memory" (bytes) and custom names, a PlacementGroupFactory, or
    a function from the config to either. Amounts may be fractions. What is not named is 0, CPUs
    included, but an empty dict is the default, as in Ray.
    """
    wrapped = _unwrap(trainable)
    if isinstance(resources, Mapping) and not resources:
        return wrapped
    if not callable(resources):
        amounts = _core.normalize_resources(plain_resources(resources))
        _check_amounts(resources, amounts)
        resources = resources if isinstance(resources, PlacementGroupFactory) else amounts
    return dataclasses.replace(wrapped, resources=resources)


def _check_amounts(given: Amounts, amounts: dict[str, float]) -> None:
    if 0 < amounts.get("memory", 0) < _LEAST_PLAUSIBLE_MEMORY:
        checks.ignored(
            "memory",
            f"memory={amounts['memory']:g} is in bytes, so it reserves next to nothing. For "
            "gigabytes, multiply by 2**30.",
        )
    for name in ("cpu", "gpu"):
        if isinstance(given, Mapping) and name in given and name.upper() in given:
            checks.ignored(
                name, f"The resources have {name!r} and {name.upper()!r}. Give only one."
            )


def with_workers(
    trainable: Runnable | str,
    workers: int | tuple[int, int],
    *,
    timeout_s: float | timedelta = 1800,
) -> Runnable:
    """The same function, run by that many processes that have torchrun's variables.

    A range, `(least, most)`, lets a trial be rescaled. The trial fails if a rank keeps the others
    waiting for `timeout_s`.
    """
    wrapped = _unwrap(trainable)
    if isinstance(wrapped.function, type):
        raise UsageError("with_workers takes a function. Use tune.track and tune.steps in one.")
    bounds = list(workers) if isinstance(workers, list | tuple) else [workers, workers]
    bounds = [checks.whole("A number of workers", each, 1) for each in bounds]
    if len(bounds) != 2 or not bounds[0] <= bounds[1] <= _MAX_WORKERS:
        raise UsageError(
            f"workers must be a number or (least, most), up to {_MAX_WORKERS}, not {workers!r}."
        )
    seconds = checks.seconds("timeout_s", 0 if timeout_s is None else timeout_s)
    return dataclasses.replace(
        wrapped, workers={"min": bounds[0], "max": bounds[1], "timeout_s": seconds}
    )


def with_parameters(trainable: Runnable | str, **kwargs: Any) -> Runnable:
    """The same trainable, with these keywords for the function or for `setup`.

    They are no part of the config. All trials share one copy of them in memory.
    """
    wrapped = _unwrap(trainable)
    function = wrapped.function
    bound: Runnable = functools.partial(function, **kwargs)
    if isinstance(function, type) and issubclass(function, Trainable):
        keywords = function._waypost_parameters | kwargs
        members = {"_waypost_parameters": keywords, "__module__": function.__module__}
        bound = type(function.__name__, (function,), members)
    else:
        vars(bound)["__name__"] = name_of(function)
    return bound if wrapped == Wrapped(function) else dataclasses.replace(wrapped, function=bound)


def resolve_trainable(trainable: Runnable | Trainer | str) -> Wrapped:
    """Check a trainable, or look it up by name, and return it with what it asks for."""
    wrapped = _unwrap(trainable._trainable if isinstance(trainable, Trainer) else trainable)
    function = wrapped.function
    if not isinstance(function, type):
        _check_signature(function)
    elif wrapped.resources is None and overrides(function, Trainable, "default_resource_request"):
        request = function.default_resource_request  # type: ignore[attr-defined]
        return Wrapped(function, lambda config: request(config) or {"CPU": 1})
    return wrapped


_WANTED = "The trainable must be a function of one argument, the config"


def _unwrap(trainable: Any) -> Wrapped:
    if isinstance(trainable, str):
        trainable = registry._find(trainable)
    if isinstance(trainable, Trainer):
        raise UsageError("A trainer takes resources and data in its own arguments. Pass it bare.")
    if isinstance(trainable, Wrapped):
        return trainable
    if type(trainable) is functools.partial and isinstance(inner := trainable.func, Wrapped):
        bound = functools.partial(inner.function, *trainable.args, **trainable.keywords)
        return dataclasses.replace(inner, function=bound)
    if isinstance(trainable, Trainable):
        raise UsageError(f"Pass the class {type(trainable).__name__} itself, not an instance.")
    if not callable(trainable) or (
        isinstance(trainable, type) and not issubclass(trainable, Trainable)
    ):
        raise UsageError(f"{_WANTED}, or a subclass of tune.Trainable, not {trainable!r}.")
    return Wrapped(trainable)


def warn_of_hidden_requests(trainable: Wrapped) -> None:
    """Warn if the trainable asks for nothing, but calls one that does."""
    if trainable.resources is not None or trainable.workers:
        return
    for name, value in captured_values(trainable.function):
        if isinstance(value, Wrapped) and (value.resources is not None or value.workers):
            checks.ignored(
                "with_resources",
                f"The trainable uses {name}, whose with_resources or with_workers has no effect "
                "there. Apply that to the outermost function, which the Tuner is given.",
            )
            return


def warn_of_hidden_gpus(trainable: Wrapped) -> None:
    """Warn if the trainable would use this machine's GPUs, and has not asked for one."""
    if trainable.resources is not None or isinstance(trainable.function, Command):
        return
    gpus = machine.declared_resources().get("GPU", _core.gpu_count())
    if gpus and would_use_gpu(trainable.function):
        checks.ignored(
            "gpu",
            "This machine has a GPU, but trials see none unless they ask. Wrap the trainable in "
            "tune.with_resources(trainable, {'cpu': 1, 'gpu': 1}), or leave out 'gpu' there to "
            "train on the CPU.",
        )


def _check_signature(function: Runnable) -> None:
    if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
        raise UsageError(f"{_WANTED}, and not async. Call asyncio.run inside a plain one.")
    older = {"checkpoint_dir": None} if takes_checkpoint_dir(function) else {}
    try:
        inspect.signature(function).bind({}, **older)
    except ValueError:
        return  # The callable has no signature to check.
    except TypeError as error:
        raise UsageError(f"{_WANTED}: {error}. Bind others with tune.with_parameters.") from None


def name_of(function: Any) -> str:
    """A short name for the trainable that is safe in a file name."""
    while isinstance(function, functools.partial):
        function = function.func
    name = getattr(function, "__name__", type(function).__name__)
    return re.sub(r"[^\w-]", "", name)[:40] or "trainable"
