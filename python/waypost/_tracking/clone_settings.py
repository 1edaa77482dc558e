"""Lets a clone train with its own hyperparameters, although it loads its donor's optimizer.

A checkpoint records the settings that the trial built its optimizers and their schedulers with, and
the values that `optax.inject_hyperparams` keeps in a state. A setting that a later attempt builds
differently from that record overrides the saved state.
"""

import sys
from collections.abc import Iterator, Mapping
from typing import Any

from waypost._checkpoint import object_graph, pytrees, stateful
from waypost._checkpoint.object_graph import Path
from waypost._util.user_warnings import warn

# The settings of each optimizer or scheduler, by the keys that lead to it.
Settings = dict[tuple[Any, ...], Any]


def has_settings(value: Any) -> bool:
    """Whether this module's rules apply to the object."""
    is_injected = isinstance(value, tuple) and "hyperparams" in getattr(value, "_fields", ())
    return is_injected or (object_graph.is_stateful(value) and _is_optimizer_or_scheduler(value))


def _is_optimizer_or_scheduler(part: Any) -> bool:
    if object_graph.is_module(part):
        return False
    # An object that also holds a model is a trainer, whose optimizer is a part of its own.
    holds_model = any(map(object_graph.is_module, getattr(part, "__dict__", {}).values()))
    is_scheduler = stateful.is_optimizer(getattr(part, "optimizer", None)) and not holds_model
    return stateful.is_optimizer(part) or is_scheduler


def settings_of(parts: Mapping[Path, Any]) -> Settings:
    """The present settings of the torch optimizers and schedulers among these objects."""
    settings = {}
    seen: set[int] = set()
    for keys, part in _with_inner_schedulers(parts).items():
        if stateful.is_optimizer(part):
            # A wrapper and its optimizer have the same groups, which must change only once.
            if id(part.param_groups) not in seen:
                groups = [{**group, "params": None} for group in part.param_groups]
                settings[keys] = _plain({"param_groups": groups})
            seen.add(id(part.param_groups))
        elif has_settings(part):
            settings[keys] = _plain(part.state_dict())
    return settings


def apply(parts: Mapping[Path, Any], old: Settings, new: Settings) -> None:
    """Apply the settings that differ between `old` and `new` to the restored objects."""
    parts = _with_inner_schedulers(parts)
    for keys in old.keys() & new.keys():
        if old[keys] == new[keys] or not has_settings(part := parts[keys]):
            continue
        stateful.load(part, _merge(stateful.state_of(part), old[keys], new[keys]))
        if stateful.is_optimizer(part) and len(part.param_groups) > len(new[keys]["param_groups"]):
            warn(
                "clone",
                "The parameter groups that the donor added while it trained keep the donor's "
                "settings. Set theirs after tune.track if tune.get_context().config_changed.",
                "param_groups",
            )


def _with_inner_schedulers(parts: Mapping[Path, Any]) -> dict[Path, Any]:
    """Add the schedulers that another has in its state as objects, as a warm-up does."""
    found, known = list(parts.items()), set(map(id, parts.values()))
    for keys, part in found:
        if has_settings(part) and object_graph.is_stateful(part):
            state = {} if stateful.is_optimizer(part) else part.state_dict()
            for path, value in object_graph.walk(state, keys):
                if id(value) not in known and has_settings(value):
                    known.add(id(value))
                    found += [] if stateful.is_optimizer(value) else [(path, value)]
    return dict(found)


def _plain(value: Any) -> Any:
    """Copy the plain values. Anything else becomes None, so that it never counts as changed."""
    if isinstance(value, dict):
        return {key: _plain(member) for key, member in value.items()}
    if isinstance(value, list | tuple):
        return (list if isinstance(value, list) else tuple)(map(_plain, value))
    if getattr(value, "ndim", None) == 0:
        return value.item()
    return value if isinstance(value, bool | int | float | str) else None


def _merge(saved: Any, old: Any, new: Any) -> Any:
    if old == new:
        return saved
    if all(isinstance(each, dict) for each in (saved, old, new)):
        return _merge_dicts(saved, old, new)
    if all(isinstance(each, list | tuple) for each in (saved, old, new)) and (
        len(old) == len(new) <= len(saved)
    ):
        merged = [*map(_merge, saved, old, new), *saved[len(new) :]]
        return merged if isinstance(saved, list) else tuple(merged)
    return saved.fill_(new) if hasattr(saved, "fill_") else new


def _merge_dicts(saved: dict[Any, Any], old: dict[Any, Any], new: dict[Any, Any]) -> Any:
    # A schedule has moved the saved learning rates, so they are scaled as their base rate changes.
    rates: dict[str, Any] = {}
    base = "initial_lr" if "initial_lr" in old and "initial_lr" in new else "lr"
    if all("lr" in each for each in (saved, old, new)):
        for key in {"lr", "initial_lr"} & saved.keys():
            rates[key] = _scaled(saved[key], old[base], new[base])
    if all("_last_lr" in each for each in (saved, old, new)):
        base = "base_lrs" if "base_lrs" in old and "base_lrs" in new else "_last_lr"
        rates["_last_lr"] = [
            *map(_scaled, saved["_last_lr"], old[base], new[base]),
            *saved["_last_lr"][len(new[base]) :],
        ]
    if old.keys() != new.keys() and not all(isinstance(key, str) for key in old):
        # The keys themselves are the setting, as in MultiStepLR's milestones.
        saved.clear()
        dict.update(saved, new)
        return saved
    for key in saved.keys() & old.keys() & new.keys():
        saved[key] = _merge(saved[key], old[key], new[key])
    dict.update(saved, rates)
    return saved


def _scaled(rate: Any, old: Any, new: Any) -> Any:
    if old == new or old is None or new is None:
        return rate
    return rate * 0 + new if old == 0 or rate == old else rate * (new / old)


# The value of each injected hyperparameter, by the keys that lead to it and its name.
InjectedValues = dict[tuple[Any, ...], Any]


def injected_values(target: Any) -> InjectedValues:
    """The present values of optax's injected hyperparameters in a tracked object."""
    return {
        (*keys, name): value.tolist()
        for keys, hyperparams in _find_injected(target, (), set())
        for name, value in hyperparams.items()
        if hasattr(value, "tolist")
    }


def apply_injected_changes(restored: Any, old: InjectedValues, new: InjectedValues) -> None:
    """Apply the injected values that differ between `old` and `new` to a restored object."""
    if old == new:
        return
    for keys, hyperparams in _find_injected(restored, (), set()):
        for name, saved in hyperparams.items():
            before, now = old.get((*keys, name)), new.get((*keys, name))
            if before is not None and now is not None and before != now:
                hyperparams[name] = _changed_injected(name, saved, before, now)


def _changed_injected(name: str, saved: Any, old: Any, new: Any) -> Any:
    import jax.numpy as jnp

    are_rates = name == "learning_rate" and isinstance(old, float) and isinstance(new, float)
    if are_rates and old not in (0, float(saved)):
        return saved * (new / old)  # The trial has been decaying the rate.
    return jnp.asarray(
        new, saved.dtype if type(old) is type(new) and hasattr(saved, "dtype") else None
    )


def _find_injected(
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
        yield from _find_injected(member, (*keys, key), above | {id(value)})
