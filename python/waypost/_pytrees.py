"""Takes apart and rebuilds objects of the classes that are registered with JAX as pytrees."""

import sys
from typing import Any, NamedTuple


class Node(NamedTuple):
    children: dict[Any, Any]  # By field, key or position.
    structure: Any  # A PyTreeDef of this one level, which holds the static fields.


def node_of(value: Any) -> Node | None:
    """None for a leaf, and for Python's own containers."""
    tree_util = sys.modules.get("jax.tree_util")
    if not tree_util or value is None or isinstance(value, dict | list | tuple):
        return None
    if tree_util.all_leaves([value]):
        return None
    pairs, structure = tree_util.tree_flatten_with_path(value, lambda part: part is not value)
    children = {_name_of(path[0], index): child for index, (path, child) in enumerate(pairs)}
    if len(children) < len(pairs):
        children = {index: child for index, (_, child) in enumerate(pairs)}
    return Node(children, structure)


def _name_of(key: Any, index: int) -> str | int:
    name = getattr(key, "name", getattr(key, "key", index))
    return name if type(name) in (str, int) else index
