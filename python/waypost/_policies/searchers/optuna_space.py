"""Translates a search space into calls of an Optuna trial's `suggest_` methods."""

import contextlib
from collections.abc import Mapping
from typing import Any

from waypost._space import domains
from waypost._space.codec import stable_repr
from waypost._space.parameters import is_grid, joined, map_members, members_of
from waypost._util.errors import UsageError
from waypost._util.scalars import plain_scalar

_STORABLE = (type(None), bool, int, float, str)


def varies(space: Any) -> bool:
    return _is_parameter(space) or any(varies(member) for _, member in members_of(space))


def draw(space: Any, trial: Any, name: str = "") -> Any:
    """Draw a config. A `sample_from` is left as it is, and only the picked choice is drawn from."""
    if is_grid(space):
        raise UsageError(f"Optuna cannot search the grid at '{name}'. Use tune.choice instead.")
    if isinstance(space, domains.Numeric):
        return _draw_number(space, trial, name)
    if isinstance(space, domains.Choice):
        labels = _labels(space)
        index = labels.index(trial.suggest_categorical(name, labels))
        return draw(space.categories[index], trial, f"{name}/{index}")
    if _is_distribution(space):
        if hasattr(space, "choices"):
            return trial.suggest_categorical(name, space.choices)
        suggest = trial.suggest_int if "Int" in type(space).__name__ else trial.suggest_float
        return suggest(name, space.low, space.high, step=space.step, log=space.log)
    if not varies(space):
        return space
    return map_members(space, lambda key, member: draw(member, trial, joined(name, key)))


def parameters_of(space: Any, config: Any, name: str = "") -> dict[str, Any]:
    """The Optuna parameters that make `draw` give this config, as far as it has the values."""
    if isinstance(space, domains.Choice):
        for index, (label, option) in enumerate(zip(_labels(space), space.categories, strict=True)):
            if fits(option, config):
                return {name: label, **parameters_of(option, config, f"{name}/{index}")}
        raise UsageError(f"{config!r} is not among the choices of '{name}'.")
    if _is_parameter(space):
        return {name: config}
    found = {}
    for key, member in members_of(space):
        with contextlib.suppress(LookupError, TypeError):
            found.update(parameters_of(member, config[key], joined(name, key)))
    return found


def _draw_number(domain: domains.Numeric, trial: Any, name: str) -> Any:
    shape = domain.get_sampler()
    step = shape.q if isinstance(shape, domains.Quantized) else None
    shape = shape.sampler if isinstance(shape, domains.Quantized) else shape
    if isinstance(shape, domains.Normal):
        raise UsageError(
            f"Optuna has no normal distribution for '{name}'. Use uniform, or TPESearch."
        )
    log = isinstance(shape, domains.LogUniform)
    low, high = domain.lower, domain.upper
    if isinstance(domain, domains.Integer):
        step = int(step or 1)
        low, high = (
            -(-int(low) // step) * step,
            int(high) - 1 if step == 1 else int(high) // step * step,
        )
        value = trial.suggest_int(name, low, high, step=1 if log else step, log=log)
    else:
        value = trial.suggest_float(name, low, high, step=None if log else step, log=log)
    if not step or (step == 1 and isinstance(value, int)):
        return value
    # Optuna takes no step on a log scale, and its own steps give 0.30000000000000004 for 0.3.
    value = min(max(round(value / step) * step, low), high)
    return value if isinstance(domain, domains.Integer) else float(f"{value:.15g}")


def _labels(choice: domains.Choice) -> list[Any]:
    """A scalar for each option, since Optuna stores only scalars."""
    return [
        option if type(option) in _STORABLE else f"{index}: {stable_repr(option)}"
        for index, option in enumerate(map(plain_scalar, choice.categories))
    ]


def fits(option: Any, value: Any) -> bool:
    if option is value or isinstance(option, domains.Computed):
        return True
    if isinstance(option, domains.Choice):
        return any(fits(each, value) for each in option.categories)
    if _is_parameter(option):
        return isinstance(value, int | float)
    if isinstance(option, dict | list | tuple):
        members, values = dict(members_of(option)), dict(members_of(value))
        return members.keys() == values.keys() and all(fits(members[k], values[k]) for k in members)
    option, value = plain_scalar(option), plain_scalar(value)
    return (
        bool(option == value) if type(option) in _STORABLE and type(value) in _STORABLE else False
    )


def _is_distribution(value: Any) -> bool:
    return type(value).__module__ == "optuna.distributions"


def _is_parameter(value: Any) -> bool:
    is_domain = isinstance(value, domains.Numeric | domains.Choice)
    return is_domain or _is_distribution(value) or (isinstance(value, Mapping) and is_grid(value))
