"""Reads the `parameters` of a Weights & Biases sweep."""

import functools
import math
import random
from typing import Any

from waypost import tune
from waypost._space.domains import Computed
from waypost._space.parameters import is_grid
from waypost._ui.cli.yaml_nodes import Node, nearest

_RANGE, _NORMAL = ("min", "max"), ("mu", "sigma")
# The keys that each distribution takes.
_DISTRIBUTIONS = {
    "constant": ("value",),
    "categorical": ("values", "probabilities"),
    "categorical_w_probabilities": ("values", "probabilities"),
    "int_uniform": _RANGE,
    "uniform": _RANGE,
    "q_uniform": (*_RANGE, "q"),
    "log_uniform": _RANGE,
    "log_uniform_values": _RANGE,
    "q_log_uniform": (*_RANGE, "q"),
    "q_log_uniform_values": (*_RANGE, "q"),
    "inv_log_uniform": _RANGE,
    "inv_log_uniform_values": _RANGE,
    "normal": _NORMAL,
    "q_normal": (*_NORMAL, "q"),
    "log_normal": _NORMAL,
    "q_log_normal": (*_NORMAL, "q"),
}
_KEYS = sorted({key for keys in _DISTRIBUTIONS.values() for key in keys})
_DEFAULTS = {"mu": 0, "sigma": 1, "q": 1}
_EXPONENTS = ("log_uniform", "q_log_uniform", "inv_log_uniform")


def space_of(node: Node, method: str) -> dict[str, Any]:
    members = node.members("parameters")
    return {str(name): _parameter(str(name), each, method) for name, each in members.items()}


def _parameter(name: str, node: Node, method: str) -> Any:
    if not isinstance(node.value, dict):
        raise node.error(f"{name} needs `value`, `values`, or `min` and `max`, not {node}.")
    if "parameters" in node.members(name):
        return space_of(node.members(name, ["parameters"])["parameters"], method)
    kind = _distribution_of(name, node)
    keys = _DISTRIBUTIONS[kind]
    for key, member in node.value.items():
        if key in _KEYS and key not in keys:
            taken = " and ".join(f"`{each}`" for each in keys)
            raise member.error(
                f"{name} is {kind}, which takes {taken}. Remove `{key}`, or give a `distribution` "
                "that takes it."
            )
    members = node.members(name, ["distribution", *keys])
    for key in keys:
        if key not in (*members, *_DEFAULTS, "probabilities"):
            raise node.error(f"{name} is {kind}, which needs `{key}`.")
    with node.locating_errors():
        if kind == "constant":
            return _value(members["value"])
        if "values" in keys:
            drawn = _categorical(name, members, method)
        else:
            given = {key: members[key].number(key) for key in keys if key in members}
            if kind in _EXPONENTS and given["min"] > 0 and given["max"] < 1:
                message = f"{kind} takes exponents. For the bounds themselves, use {kind}_values."
                node.warn("space", message, name)
            drawn = _numeric(kind, _DEFAULTS | given, method)
    if method == "grid" and not is_grid(drawn):
        raise node.error(
            f"A grid cannot list the values of {name}. Give it `values` alone, int_uniform or "
            "q_uniform, or use `method: random`."
        )
    if method == "bayes" and isinstance(drawn, Computed):
        message = f"{name} is drawn at random, since bayes cannot model its distribution here."
        node.warn("ignored", f"{message} Give it a range, or `values` alone.", name)
    return drawn


def _distribution_of(name: str, node: Node) -> str:
    members = node.value
    if given := members.get("distribution"):
        if (kind := str(given.text("distribution"))) not in _DISTRIBUTIONS:
            hint = nearest(kind, _DISTRIBUTIONS)
            raise given.error(f"Waypost has no distribution {kind!r}.{hint}")
        return kind
    if "values" in members:
        return "categorical"
    if "value" in members:
        return "constant"
    if not members.keys() >= {*_RANGE}:
        node.members(name, _KEYS)
        raise node.error(f"{name} needs `value`, `values`, `min` and `max`, or a `distribution`.")
    is_whole = all(isinstance(members[key].number(key), int) for key in _RANGE)
    return "int_uniform" if is_whole else "uniform"


def _value(node: Node) -> Any:
    if isinstance(node.value, dict):
        return {key: _value(member) for key, member in node.members("A value").items()}
    if isinstance(node.value, list):
        return [_value(member) for member in node.value]
    # W&B reads YAML 1.1, in which yes, no, on and off are booleans.
    return node.flag("A value") if node.is_flag() and not node.is_quoted else node.value


def _categorical(name: str, members: dict[str, Node], method: str) -> Any:
    if not (values := [_value(each) for each in members["values"].items("values")]):
        raise members["values"].error(f"{name} needs at least one value.")
    if (node := members.get("probabilities")) is None:
        return tune.grid_search(values) if method == "grid" else tune.choice(values)
    weights = [each.number("A probability") for each in node.items("probabilities")]
    if len(weights) != len(values) or min(weights) < 0 or not abs(sum(weights) - 1) < 1e-3:
        raise node.error(f"{name} needs a probability for each value, and they must add up to 1.")
    return tune.sample_from(functools.partial(_weighted, values, weights))


def _numeric(kind: str, given: dict[str, Any], method: str) -> Any:
    q = given["q"] if kind.startswith("q_") else None
    if q is not None and not q > 0:
        raise ValueError(f"q must be positive, not {q}.")
    if kind.endswith("normal"):
        mu, sigma = given["mu"], given["sigma"]
        normal = tune.randn(mu, sigma)
        if "log" in kind:
            return tune.sample_from(functools.partial(_rounded, _log_normal, (mu, sigma), q))
        return normal if q is None else tune.qrandn(mu, sigma, q)
    low, high = given["min"], given["max"]
    if not low <= high:
        raise ValueError(f"min ({low}) is above max ({high}). Swap them.")
    if kind == "int_uniform":
        if low % 1 or high % 1:
            raise ValueError("int_uniform needs whole numbers as min and max.")
        low, high = int(low), int(high) + 1
        return tune.grid_search(range(low, high)) if method == "grid" else tune.randint(low, high)
    if kind in _EXPONENTS:
        if max(abs(low), abs(high)) > 700:
            raise ValueError(f"{kind} takes exponents. For the bounds, use {kind}_values.")
        sign = -1 if kind.startswith("inv") else 1
        low, high = sorted((math.exp(sign * low), math.exp(sign * high)))
    plain = tune.loguniform(low, high) if "log" in kind else tune.uniform(low, high)
    if q is None:
        return plain
    if method == "grid" and kind == "q_uniform":
        # W&B's grid leaves out max.
        steps = range(max(1, math.ceil((high - low) / q - 1e-9)))
        return tune.grid_search(_exact(low + step * q) for step in steps)
    # W&B rounds after it draws, so a value may lie just outside the bounds.
    first, last = (_exact(round(each / q) * q) for each in (low, high))
    if "log" not in kind:
        return tune.quniform(first, last, q)
    if first > 0:
        return tune.qloguniform(first, last, q)
    return tune.sample_from(functools.partial(_rounded, _log_uniform, (low, high), q))


def _exact(number: float) -> float:
    """Without the noise of binary fractions, as in 0.30000000000000004."""
    return number if isinstance(number, int) else float(f"{number:.12g}")


def _weighted(values: list[Any], weights: list[float]) -> Any:
    return random.choices(values, weights)[0]


def _log_normal(mu: float, sigma: float) -> float:
    return random.lognormvariate(mu, sigma)


def _log_uniform(low: float, high: float) -> float:
    return math.exp(random.uniform(math.log(low), math.log(high)))


def _rounded(draw: Any, arguments: tuple[float, float], q: float | None) -> float:
    value: float = draw(*arguments)
    return value if q is None else _exact(round(value / q) * q)
