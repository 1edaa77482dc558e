"""Takes apart and re-registers the classes that are registered with JAX as pytrees."""

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any, NamedTuple


class Node(NamedTuple):
    children: dict[Any, Any]  # Keyed by field, key or position.
    structure: Any  # A PyTreeDef of this one level, which holds the static fields.


def node_of(value: Any) -> Node | None:
    """One level of a registered pytree, or None for a leaf and for Python's own containers."""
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


def is_registered(kind: type) -> bool:
    return kind in _registry()


def registration_of(kind: type) -> Callable[[type], object]:
    """A picklable function that registers a copy of the class as the original was registered."""
    import dataclasses

    from jax import tree_util

    flatten, unflatten = _registry()[kind][:2]
    # JAX keeps the children's names only in the closure of the flatten function that it builds.
    is_own = str(getattr(flatten, "__module__", "")).startswith("jax.")
    cells = (
        zip(flatten.__code__.co_freevars, flatten.__closure__ or (), strict=True) if is_own else ()
    )
    given = {name: cell.cell_contents for name, cell in cells}
    if "data_fields" in given:
        used = {name: given[name] for name in ("data_fields", "meta_fields")}
        fields = dataclasses.fields(kind) if dataclasses.is_dataclass(kind) else ()
        dropped = {each.name for each in fields}.difference(*used.values())
        return functools.partial(tree_util.register_dataclass, **used, drop_fields=sorted(dropped))
    with_keys = given.get("flatten_with_keys")
    if with_keys is None and hasattr(kind, "tree_flatten_with_keys"):
        with_keys = operator.methodcaller("tree_flatten_with_keys")
    functions = {"flatten_func": flatten, "unflatten_func": unflatten}
    if with_keys is None:
        return functools.partial(tree_util.register_pytree_node, **functions)
    return functools.partial(
        tree_util.register_pytree_with_keys, flatten_with_keys=with_keys, **functions
    )


def _registry() -> dict[type, Any]:
    return getattr(sys.modules.get("jax._src.tree_util"), "_registry", {})


def _name_of(key: Any, index: int) -> str | int:
    name = getattr(key, "name", getattr(key, "key", index))
    return name if type(name) in (str, int) else index
