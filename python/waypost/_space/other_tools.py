"""Recognises the ways in which other tools write a range, and translates them into ours."""

import json
import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from waypost._space import domains
from waypost._space.parameters import SCALARS
from waypost._util.scalars import plain_scalar

_NUMERIC = ("uniform", "loguniform", "randint", "lograndint", "randn")
DISTRIBUTIONS = (*_NUMERIC, *(f"q{name}" for name in _NUMERIC), "choice", "grid_search")

_BOUNDS = (("min", "max"), ("low", "high"), ("lower", "upper"), ("minval", "maxval"))
_OPTIONS = ("values", "choices", "vals")
_KINDS = ("distribution", "type", "_type", "scale", "scaling_type", "prior", "value_type")
_DETAILS = {"q", "step", "log", "log_scale", "base", "count", "name", "probabilities", "default"}
_CALL = re.compile(
    r"(?:\w*~|tune\.|hp\.)?(\w*uniform|\w*randint|q?randn|choices?|interval|range|grid_search"
    r"|tag\( *log *, *interval|int\(interval)\((.*?)\)+"
)
_MODULES = {
    "optuna.distributions": "Optuna",
    "hyperopt.pyll": "Hyperopt",
    "skopt.space": "scikit-optimize",
    "ConfigSpace": "ConfigSpace",
    "ray.tune.search.sample": "Ray",
    "flaml.tune.sample": "FLAML",
    "syne_tune.config_space": "Syne Tune",
    "nevergrad.parametrization": "Nevergrad",
}


@dataclass(frozen=True)
class Spelling:
    """One of our distributions. `arguments` is None if they could not be worked out."""

    name: str
    arguments: list[Any] | None = None

    def in_python(self) -> str:
        if self.arguments is None:
            return f"tune.{self.name}(...)"
        takes_list = self.name in ("choice", "grid_search")
        return (
            f"tune.{self.name}({repr(self.arguments)[slice(None) if takes_list else slice(1, -1)]})"
        )

    def in_yaml(self) -> str:
        return (
            f"{{{self.name}: {'[...]' if self.arguments is None else json.dumps(self.arguments)}}}"
        )


def choice_of(options: Any) -> Spelling:
    listed = [plain_scalar(each) for each in options[:21]]
    is_shown = len(listed) <= 20 and all(type(each) in SCALARS[:-1] for each in listed)
    return Spelling("choice", listed if is_shown else None)


def range_of(low: Any, high: Any, log: Any = False, step: Any = None) -> Spelling:
    """The distribution that includes both bounds. Whole bounds mean whole values."""
    low, high, step = map(_number, (low, high, step))
    name = "log" * bool(log)
    if low is None or high is None:
        return Spelling(f"{name}uniform")
    if not (isinstance(low, int) and isinstance(high, int) and isinstance(step, int | None)):
        return Spelling(f"{'q' * bool(step)}{name}uniform", [low, high, *[step] * bool(step)])
    if step and step > 1:
        return Spelling(f"q{name}randint", [low, high, step])
    return Spelling(f"{name}randint", [low, high + 1])


def tool_of(value: Any) -> str | None:
    """The library whose distribution this object is."""
    kind = type(value)
    if any(each.__name__ == "rv_frozen" for each in kind.__mro__):
        return "SciPy"
    return next(
        (_MODULES[each] for each in _MODULES if str(kind.__module__).startswith(each)), None
    )


def of_object(value: Any) -> Spelling:
    """Translate an object for which `tool_of` names a library."""
    tool, name = tool_of(value), type(value).__name__
    if tool == "SciPy":
        return _of_scipy(value)
    if tool == "Hyperopt":
        return _of_hyperopt(value)
    for attribute in ("choices", "categories", "sequence"):
        if isinstance(options := getattr(value, attribute, None), list | tuple):
            return choice_of(options)
    if name == "Function":
        return Spelling("sample_from")
    shape = getattr(value, "sampler", None)
    step = getattr(value, "step", None) or getattr(shape, "q", None)
    shape = getattr(shape, "sampler", shape)
    if hasattr(shape, "sd"):
        return Spelling("randn", [getattr(shape, "mean", 0), getattr(shape, "sd", 1)])
    log = (
        getattr(value, "log", None) is True or "log" in f"{getattr(value, 'prior', shape)}".lower()
    )
    low, high = (
        _number(getattr(value, first, getattr(value, second, None)))
        for first, second in (("low", "lower"), ("high", "upper"))
    )
    if low is None or high is None:
        return Spelling("uniform")
    if "Int" not in name:
        return range_of(float(low), float(high), log, step)
    # These two exclude the upper bound, as we do.
    return range_of(low, high - (tool in ("Ray", "FLAML") and (step or 1) == 1), log, step)


def of_dict(value: Mapping[Any, Any]) -> Spelling | None:
    """Translate a dict in the style of W&B, NNI, Ax, Determined or our own sweep files."""
    keys = value.keys() - _DETAILS - set(_KINDS)
    kind = " ".join(str(value[key]).lower() for key in _KINDS if isinstance(value.get(key), str))
    only = value[next(iter(keys))] if len(keys) == 1 else None
    if isinstance(only, list | tuple) and only:
        (key,) = keys
        if key in _OPTIONS:
            return choice_of(only)
        if key == "_value" and kind:
            return _of_call(kind, list(only))
        if key in DISTRIBUTIONS:
            return _of_call(key, list(only))
        if key == "bounds" and len(only) == 2 and "range" in kind:
            return _of_bounds(only[0], only[1], kind, value)
    for low, high in _BOUNDS:
        if keys == {low, high} and None not in (_number(value[low]), _number(value[high])):
            return _of_bounds(value[low], value[high], kind, value)
    if "distribution" in value and keys == {"mu", "sigma"} and "normal" in kind:
        arguments = [_number(value["mu"]), _number(value["sigma"])]
        return Spelling("sample_from") if "log" in kind else Spelling("randn", arguments)
    return None


def of_text(text: str) -> Spelling | None:
    """Translate a call that was written as text, as Hydra and Orion take it."""
    if len(text) > 1000 or not (call := _CALL.fullmatch(text.strip())):
        return None
    name = call[1]
    words = [word.strip(" '\"[]") for word in call[2].split(",")]
    arguments = [word if (number := _number(word)) is None else number for word in words]
    if "interval" not in name:
        return _of_call(name, arguments)
    low, high = (*map(_number, arguments), None)[:2]
    if low is None or high is None or name.startswith("int("):
        return range_of(low, high)
    return range_of(float(low), float(high), "log" in name)


def _of_call(name: str, arguments: list[Any]) -> Spelling:
    if name.startswith("choice") or name == "grid_search":
        return Spelling(name.removesuffix("s"), choice_of(arguments).arguments)
    numbers = [_number(each) for each in arguments]
    if name == "range" and 1 <= len(numbers) <= 3 and all(type(each) is int for each in numbers):
        return choice_of(range(*arguments[:2], *filter(None, arguments[2:])))
    ours = name.replace("_", "").replace("normal", "randn")
    if ours not in DISTRIBUTIONS:
        return Spelling("uniform")
    return Spelling(ours, None if None in numbers else numbers)


def _of_bounds(low: Any, high: Any, kind: str, value: Mapping[Any, Any]) -> Spelling:
    low, high = _number(low), _number(high)
    log = "log" in kind or True in (value.get("log"), value.get("log_scale"))
    step = value.get("q", value.get("step"))
    if low is None or high is None:
        return range_of(low, high, log)
    # Under these names, W&B and Determined take the exponents of the bounds.
    is_exponent = value.get("distribution") in ("log_uniform", "q_log_uniform")
    if (is_exponent or ("minval" in value and log)) and max(abs(low), abs(high)) < 100:
        base = math.e if is_exponent else abs(_number(value.get("base")) or 10)
        low, high = (float(f"{base**each:.3g}") for each in (low, high))
    is_float = "int" not in kind and bool(re.search("uniform|float|double", kind))
    if (is_float and not step) or (low, high) == (0, 1):
        low, high = float(low), float(high)
    return range_of(low, high, log, step)


def _of_scipy(frozen: Any) -> Spelling:
    name = frozen.dist.name
    if name == "norm":
        return Spelling("randn", [_number(frozen.mean()), _number(frozen.std())])
    if name in ("uniform", "loguniform", "reciprocal", "randint"):
        kind: Any = int if name == "randint" else float
        low, high = map(kind, frozen.support())
        return range_of(low, high, name in ("loguniform", "reciprocal"))
    return Spelling("sample_from")


def _of_hyperopt(node: Any) -> Spelling:
    """`hp.uniform(label, a, b)` is float(hyperopt_param(label, uniform(a, b)))."""
    while node.name in ("float", "int", "hyperopt_param") and node.pos_args:
        node = node.pos_args[-1]
    arguments = [getattr(each, "obj", ...) for each in node.pos_args]
    if node.name == "switch":
        return choice_of(arguments[1:])
    if node.name == "loguniform" and len(arguments) == 2:
        return _of_bounds(arguments[0], arguments[1], "log", {"distribution": "log_uniform"})
    return _of_call(node.name, arguments)


def _number(value: Any) -> Any:
    """The value as an int or a float, or None. PyYAML reads 1e-4 as text, so text counts."""
    value = plain_scalar(value)
    if isinstance(value, str) and re.fullmatch(r"[-+]?(\d{1,30}\.?\d*|\.\d+)(e[-+]?\d+)?", value):
        return int(value) if value.lstrip("+-").isdecimal() else float(value)
    return value if type(value) in (int, float) else None


def is_uncalled(value: Any) -> bool:
    """Whether this is a function such as `tune.uniform` itself."""
    return any(value is getattr(domains, name) for name in (*DISTRIBUTIONS, "sample_from"))
