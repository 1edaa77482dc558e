"""Reads the `space` of a sweep file."""

import inspect
import itertools
import re
from collections.abc import Iterator
from typing import Any

from waypost import _core, tune
from waypost._space.lookalikes import Reviewed, lookalikes_in
from waypost._space.other_tools import DISTRIBUTIONS
from waypost._space.parameters import joined, members_of
from waypost._ui.cli.yaml_nodes import Node

SAMPLERS = (*DISTRIBUTIONS, "constant")
# Other tools' names for samplers. Read as nested parameters, they would search nothing.
_OTHER_TOOLS_NAMES = {
    "values": "choice",
    "categorical": "choice",
    "grid": "grid_search",
    "normal": "randn",
}
_OPEN_CALL = re.compile(r"(?:tune\.)?(\w+)\([^)]*")
_NUMBER = re.compile(r"[-+]?[\d.]+([eE][-+]?\d+)?")


def reviewed_space(node: Node, space: dict[Any, Any], *, repeats: bool) -> Reviewed:
    """Warn, in the file's own spelling, of the constants that look like ranges."""
    written = list(_written(node, ""))
    first = dict(reversed(written))
    constants = [f"{path}/" for path, each in written if "constant" in dict(members_of(each.value))]
    for found in lookalikes_in(space, repeats=repeats):
        if found.spelling and not f"{found.path}/".startswith(tuple(constants)):
            first.get(found.path, node).warn(
                "space",
                f"'{found.path}' {found.problem}. To search it, write "
                f"`{found.spelling.in_yaml()}`, and to keep it, `{{constant: ...}}`.",
                found.path,
            )
    for path, each in dict(pair for pair in written if _is_python_none(pair[1])).items():
        each.warn("space", f"'{path}' has the text None. Write null, or quote the text.", path)
    for path, each in written:
        _warn_of_missing_commas(path, each)
        _warn_of_split_call(path, each)
    _warn_of_unindented_samplers(node)
    return Reviewed(space)


def _warn_of_missing_commas(path: str, node: Node) -> None:
    """Warn of a choice such as [adam sgd], which YAML reads as one text."""
    for key, member in members_of(node.value):
        if key in ("choice", "grid_search") and isinstance(options := member.value, list):
            for option in options:
                is_bare = isinstance(option.value, str) and not option.is_quoted
                words = option.value.split() if is_bare else []
                if len(words) > 1 and (len(options) == 1 or all(map(_NUMBER.fullmatch, words))):
                    option.warn(
                        "space",
                        f"'{path}' has {option.value!r} as one value. Put commas between the "
                        "values, or quote the text.",
                        path,
                    )
                    return


def _warn_of_split_call(path: str, node: Node) -> None:
    """Warn of {lr: uniform(0, 1)}, which YAML splits at the comma."""
    call = _OPEN_CALL.fullmatch(node.value) if isinstance(node.value, str) else None
    if call and call[1] in DISTRIBUTIONS and not node.is_quoted:
        advice = f"To search it, write `{{{call[1]}: [...]}}`."
        node.warn("space", f"'{path}' is the text {node.value!r}. {advice}", path)


def _warn_of_unindented_samplers(space: Node) -> None:
    for (name, above), (key, node) in itertools.pairwise(members_of(space.value)):
        if key in DISTRIBUTIONS and isinstance(node.value, list) and above.value is None:
            message = f"'{name}' is null, and {key} is read as another parameter. Indent {key}."
            node.warn("space", message, name)


def _is_python_none(node: Node) -> bool:
    return node.value == "None" and not node.is_quoted


def _written(node: Node, path: str) -> Iterator[tuple[str, Node]]:
    """Yield each node with its parameter's path. An option has the path of its choice."""
    yield path, node
    for key, member in members_of(node.value):
        if key in ("choice", "grid_search") and isinstance(member.value, list):
            for option in member.value:
                yield from _written(option, path)
        else:
            yield from _written(member, joined(path, key))


def space_of(node: Node, name: str = "space") -> dict[Any, Any]:
    return {key: _space_value(member) for key, member in node.members(name).items()}


def _space_value(node: Node) -> Any:
    if isinstance(node.value, list):
        return [_space_value(item) for item in node.value]
    if not isinstance(node.value, dict):
        return node.value
    for key, arguments in node.value.items():
        if key in SAMPLERS and len(node.value) > 1:
            raise arguments.error(f"{key} must stand alone, as in `lr: {{{key}: [...]}}`.")
        if key in SAMPLERS:
            with arguments.locating_errors():
                return _sampler(key, arguments)
        if len(node.value) == 1 and isinstance(arguments.value, list):
            _refuse_near_miss(key, arguments)
    return space_of(node)


def _refuse_near_miss(key: Any, arguments: Node) -> None:
    if hint := _core.did_you_mean(_OTHER_TOOLS_NAMES.get(key, str(key)), list(SAMPLERS)):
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
        return sampler([_space_value(option) for option in options])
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
