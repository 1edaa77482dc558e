"""The sections of a sweep file that stand for the library's objects.

Their keys and types are read from those objects' signatures, so the two cannot drift apart.
"""

import inspect
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, TypeVar

from waypost._cluster import executors
from waypost._ui.cli.sizes import parse_size
from waypost._ui.cli.sweep_space import space_of
from waypost._ui.cli.yaml_nodes import Node, nearest
from waypost.tune import schedulers, search

_Built = TypeVar("_Built")

_SCHEDULERS: dict[str, Callable[..., Any]] = {
    "fifo": schedulers.FIFOScheduler,
    "asha": schedulers.ASHAScheduler,
    "hyperband": schedulers.HyperBandScheduler,
    "median": schedulers.MedianStoppingRule,
    "pbt": schedulers.PopulationBasedTraining,
    "pb2": schedulers.PB2,
    "elastic": schedulers.ElasticScheduler,
}
_SEARCHERS: dict[str, Callable[..., Any]] = {
    "random": search.BasicVariantGenerator,
    "sobol": search.SobolSearch,
    "tpe": search.TPESearch,
}
_EXECUTORS = executors.EXECUTORS
_PYTHON_ONLY = {"custom_explore_fn", "space", "syncer", "upload_dir"}


def scheduler_of(node: Node) -> Any:
    return _one_of("scheduler", _SCHEDULERS, node)


def searcher_of(node: Node) -> Any:
    return _one_of("searcher", _SEARCHERS, node)


def executor_of(node: Node) -> Any:
    return _one_of("executor", _EXECUTORS, node)


def amounts_of(node: Node) -> dict[str, float]:
    return {
        str(name): _size_of(amount) if name == "memory" else amount.number(str(name))
        for name, amount in node.members("resources").items()
    }


def build(kind: Callable[..., _Built], node: Node, name: str) -> _Built:
    parameters = inspect.signature(kind).parameters
    members = node.members(name, [key for key in parameters if key not in _PYTHON_ONLY])
    with node.locating_errors():
        return kind(**arguments_for(kind, members))


def arguments_for(kind: Callable[..., Any], members: Mapping[str, Node]) -> dict[str, Any]:
    """Convert the members to arguments of `kind`. A key without a value keeps its default."""
    parameters = inspect.signature(kind).parameters
    return {
        key: _argument(parameters[key], node)
        for key, node in members.items()
        if node.value is not None
    }


def _argument(parameter: inspect.Parameter, node: Node) -> Any:
    name = parameter.name
    if reader := _READERS.get(name):
        return reader(node)
    types = set(re.findall(r"\w+", str(parameter.annotation)))
    if "bool" in types and ("str" not in types or node.is_flag()):
        return node.flag(name)
    if types & {"Mapping", "Sequence", "list", "tuple", "Any"}:
        return node.plain()
    if types & {"int", "float"} and ("str" not in types or not isinstance(node.value, str)):
        number = node.number(name)
        return int(number) if isinstance(number, float) and number.is_integer() else number
    return node.text(name)


def _size_of(node: Node) -> int:
    with node.locating_errors():
        return parse_size(node.text("A size"))


def _one_of(name: str, kinds: Mapping[str, Callable[..., Any]], node: Node) -> Any:
    members = dict(node.value) if isinstance(node.value, dict) else {"kind": node}
    if (chosen := members.pop("kind", None)) is None or chosen.typed is None:
        raise node.error(f"{name} needs a `kind`, which is one of: {', '.join(kinds)}.")
    if (kind := chosen.typed.lower()) not in kinds:
        raise chosen.error(f"There is no {name} {chosen.typed!r}.{nearest(kind, kinds)}")
    return build(kinds[kind], replace(node, value=members), f"The {name} {kind}")


_READERS: dict[str, Callable[[Node], Any]] = {
    "base": scheduler_of,
    "hyperparam_mutations": lambda node: space_of(node, "hyperparam_mutations"),
    "max_bytes": _size_of,
    "max_memory_bytes": _size_of,
    "resources": amounts_of,
}
