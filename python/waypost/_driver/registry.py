"""Trainables by name."""

from collections.abc import Callable
from typing import Any, NoReturn

from waypost import _core
from waypost._util.errors import UsageError

_trainables: dict[str, Callable[..., Any]] = {}


def register_trainable(name: str, trainable: Callable[..., Any], warn: bool = True) -> None:
    """Let `name` stand for `trainable` in this process."""
    if not isinstance(name, str) or not callable(trainable):
        raise UsageError("register_trainable takes a name, then a function or a Trainable class.")
    _trainables[name] = trainable


def register_env(name: str, env_creator: Callable[..., Any]) -> NoReturn:
    """Always raises, since it is for RLlib."""
    raise UsageError(
        "register_env is for RLlib, which needs Ray. Build the environment in the trial."
    )


def _find(name: str) -> Callable[..., Any]:
    if name not in _trainables:
        hint = _core.did_you_mean(name, list(_trainables))
        raise UsageError(
            f"No trainable is called {name!r}.{hint} Call tune.register_trainable first."
        )
    return _trainables[name]
