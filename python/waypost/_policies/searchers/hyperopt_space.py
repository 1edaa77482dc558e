"""Translates between a space, hyperopt's expression for it, and the values of its labels."""

from collections.abc import Iterator
from typing import Any

from waypost._policies.searchers.optuna_space import fits
from waypost._policies.searchers.scales import Scale, checked_number
from waypost._space.domains import Choice, Numeric
from waypost._space.other_tools import tool_of
from waypost._space.parameters import is_grid, joined, map_members, members_of
from waypost._util.errors import UsageError


def expression(space: Any, hp: Any, scales: dict[str, Scale], name: str = "") -> Any:
    """The space's parameters for hyperopt. Each of our numbers adds its scale to `scales`."""
    if is_grid(space):
        raise UsageError(f"HyperOpt cannot search the grid at '{name}'. Use tune.choice instead.")
    if isinstance(space, Numeric):
        scales[name] = Scale(space)
        return (hp.normal if scales[name].is_normal else hp.uniform)(name, 0, 1)
    if isinstance(space, Choice):
        options = enumerate(space.categories)
        return hp.choice(name, [expression(each, hp, scales, f"{name}/{i}") for i, each in options])
    if _is_node(space):
        return space
    return [expression(each, hp, scales, joined(name, key)) for key, each in members_of(space)]


def config_of(space: Any, values: dict[str, Any], pyll: Any, name: str = "") -> Any:
    """Constants stay the objects that they are, where hyperopt would turn lists into tuples."""
    if isinstance(space, Numeric):
        return values[name]
    if isinstance(space, Choice):
        return config_of(space.categories[values[name]], values, pyll, f"{name}/{values[name]}")
    if _is_node(space):
        nodes = (node for node in pyll.dfs(space) if label_of(node) in values)
        return pyll.rec_eval(space, memo={node: values[str(label_of(node))] for node in nodes})
    if not _varies(space):
        return space
    return map_members(space, lambda key, each: config_of(each, values, pyll, joined(name, key)))


def values_in(space: Any, config: Any, strict: bool, name: str = "") -> dict[str, Any]:
    """The values that give this config. Unless `strict`, those that cannot be told are left out."""
    if isinstance(space, Numeric):
        return {name: checked_number(name, config)}
    if _is_node(space):
        while space.name in ("float", "int"):
            space = space.pos_args[0]
        if label := label_of(space):
            return {label: checked_number(name, config) if strict else config}
    label, options = _options_of(space, name)
    for index, option in enumerate(options):
        if _is_option(option, config):
            return {label: index, **values_in(option, config, strict, f"{name}/{index}")}
    space = _opened(space)
    if strict and options:
        raise UsageError(f"A point has {config!r:.60} for '{name}', which is none of its choices.")
    if strict and _is_node(space):
        raise UsageError(
            f"'{name}' is computed by a hyperopt expression, so a point cannot set it. Leave it "
            "out of the point."
        )
    given = dict(members_of(config))
    found: dict[str, Any] = {}
    for key, member in members_of(space):
        if key in given:
            found |= values_in(member, given[key], strict, joined(name, key))
    return found


def active_labels(node: Any, values: dict[str, Any]) -> Iterator[str]:
    """The labels of an expression, without those under the options that were not picked."""
    if label := label_of(node):
        yield label
        return
    inputs = node.inputs()
    if node.name == "switch" and (label := label_of(inputs[0])):
        inputs = inputs[0], inputs[1 + values[label]]
    for each in inputs:
        yield from active_labels(each, values)


def _is_node(value: Any) -> bool:
    return tool_of(value) == "Hyperopt"


def label_of(node: Any) -> str | None:
    return str(node.pos_args[0].obj) if node.name == "hyperopt_param" else None


def _varies(space: Any) -> bool:
    is_parameter = isinstance(space, Numeric | Choice) or _is_node(space)
    return is_parameter or any(_varies(member) for _, member in members_of(space))


def _options_of(space: Any, name: str) -> tuple[str, list[Any]]:
    if _is_node(space) and space.name == "switch" and (label := label_of(space.pos_args[0])):
        return label, list(space.pos_args[1:])
    return name, space.categories if isinstance(space, Choice) else []


def _opened(space: Any) -> Any:
    """The constant, dict or list that a node stands for, if it is one."""
    if not _is_node(space):
        return space
    if space.name == "literal":
        return space.obj
    return {"dict": dict(space.named_args), "pos_args": list(space.pos_args)}.get(space.name, space)


def _is_option(option: Any, value: Any) -> bool:
    if options := _options_of(option, "")[1]:
        return any(_is_option(each, value) for each in options)
    if _is_node(option := _opened(option)):
        return isinstance(value, int | float)
    members, given = dict(members_of(option)), dict(members_of(value))
    if not members:
        return fits(option, value)
    return members.keys() == given.keys() and all(_is_option(members[k], given[k]) for k in given)
