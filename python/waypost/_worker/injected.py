"""Lets a clone train with its own values of what `optax.inject_hyperparams` keeps in the state.

As in `as_built`, a value that is built differently than the checkpoint records wins.
"""

import sys
from collections.abc import Iterator
from typing import Any

from waypost._checkpoint import pytrees

# By the keys that lead to each hyperparameter, and its name.
Values = dict[tuple[Any, ...], Any]


def values_in(target: Any) -> Values:
    return {
        (*keys, name): value.tolist()
        for keys, hyperparams in _find(target, (), set())
        for name, value in hyperparams.items()
        if hasattr(value, "tolist")
    }


def apply_changes(restored: Any, old: Values, new: Values) -> None:
    if old == new:
        return
    for keys, hyperparams in _find(restored, (), set()):
        for name, saved in hyperparams.items():
            before, now = old.get((*keys, name)), new.get((*keys, name))
            if before is not None and now is not None and before != now:
                hyperparams[name] = _changed(name, saved, before, now)


def _changed(name: str, saved: Any, old: Any, new: Any) -> Any:
    import jax.numpy as jnp

    are_rates = name == "learning_rate" and isinstance(old, float) and isinstance(new, float)
    if are_rates and old not in (0, float(saved)):
        return saved * (new / old)  # The trial has been decaying it.
    return jnp.asarray(
        new, saved.dtype if type(old) is type(new) and hasattr(saved, "dtype") else None
    )


def _find(
    value: Any, keys: tuple[Any, ...], above: set[int]
) -> Iterator[tuple[tuple[Any, ...], dict[str, Any]]]:
    if "optax" not in sys.modules or id(value) in above:
        return
    if isinstance(value, tuple) and {"hyperparams", "inner_state"} <= {
        *getattr(value, "_fields", ())
    }:
        yield keys, value.hyperparams  # type: ignore[attr-defined]
    if isinstance(value, list | tuple):
        members = dict(enumerate(value))
    elif node := pytrees.node_of(value):
        members = node.children
    else:
        members = value if isinstance(value, dict) else {}
    for key, member in members.items():
        yield from _find(member, (*keys, key), above | {id(value)})
