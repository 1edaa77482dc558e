"""A sweep file's `space`."""

import inspect
from typing import Any

from waypost import _core, tune
from waypost._ui.cli.yaml_nodes import Node

_NUMERIC = ("uniform", "loguniform", "randint", "lograndint", "randn")
_SAMPLERS = (*_NUMERIC, *(f"q{name}" for name in _NUMERIC), "choice", "grid_search", "constant")
# Other tools' names for samplers. Read as nested parameters, they would search nothing.
_FOREIGN = {"values": "choice", "categorical": "choice", "grid": "grid_search", "normal": "randn"}


def space_of(node: Node, name: str = "space") -> dict[Any, Any]:
    return {key: _value_of(member) for key, member in node.members(name).items()}


def _value_of(node: Node) -> Any:
    if isinstance(node.value, list):
        return [_value_of(item) for item in node.value]
    if not isinstance(node.value, dict):
        return node.value
    for key, arguments in node.value.items():
        if ":" in str(key) and arguments.typed == "":
            raise arguments.error(f"{key!r} has no value. Put an ordinary space after the colon.")
        if key in _SAMPLERS and len(node.value) > 1:
            raise arguments.error(f"{key} must stand alone, as in `lr: {{{key}: [...]}}`.")
        if key in _SAMPLERS:
            with arguments.locating_errors():
                return _sampler(key, arguments)
        if len(node.value) == 1 and isinstance(arguments.value, list):
            _refuse_near_miss(key, arguments)
    return space_of(node)


def _refuse_near_miss(key: Any, arguments: Node) -> None:
    if hint := _core.did_you_mean(_FOREIGN.get(key, str(key)), list(_SAMPLERS)):
        raise arguments.error(
            f"There is no sampler {key!r}.{hint} For a parameter of that name with a fixed list, "
            f"write `{key}: {{constant: [...]}}`."
        )


def _sampler(name: str, arguments: Node) -> Any:
    if name == "constant":
        return arguments.plain()
    sampler = getattr(tune, name)
    if name in ("choice", "grid_search"):
        if not (options := arguments.items(name)):
            raise arguments.error(f"{name} needs at least one value.")
        return sampler([_value_of(option) for option in options])
    signature = inspect.signature(sampler)
    # `base` has no effect, and accepting it would hide a stray third number.
    names = [each for each in signature.parameters if each != "base"]
    if isinstance(arguments.value, dict):
        given = arguments.members(name, names)
    else:
        given = dict(zip(names, items := arguments.items(name), strict=False))
        if len(items) > len(names):
            raise arguments.error(f"{name} takes [{', '.join(names)}], not {arguments}.")
    required = (each for each in names if signature.parameters[each].default is signature.empty)
    if any(each not in given for each in required):
        raise arguments.error(f"{name} takes [{', '.join(names)}], not {arguments}.")
    return sampler(**{key: each.number(f"{name}'s {key}") for key, each in given.items()})
