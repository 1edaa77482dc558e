"""Gives the values in an outline the names that `load_into`'s `rename` asks for.

A name is the keys that lead to a value, joined with slashes, as in "model/encoder.0.weight".
"""

import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from waypost import _core
from waypost._checkpoint import object_graph, wrappers
from waypost._checkpoint.loading import Wrapped, unwrap, with_inner, wrapped_layers
from waypost._checkpoint.object_graph import Path, shown
from waypost._util.errors import UsageError

Rename = Mapping[str, str | None] | Callable[[str], str | None]


@dataclass
class _Leaf:
    path: Path  # Without wrappers.
    stored_name: str
    wrapped: list[str]
    node: Any


def check(rename: Any) -> None:
    is_mapping = isinstance(rename, Mapping) and all(
        isinstance(old, str) and isinstance(new, str | None) for old, new in rename.items()
    )
    if not (rename is None or is_mapping or callable(rename)):
        raise UsageError(
            "rename takes a dict from the checkpoint's prefixes to the tree's, such as "
            f"{{'encoder.': 'backbone.'}}, or a function of a name, not {rename!r}."
        )


def renamed(root: Any, rename: Rename, target: Any) -> Any:
    live = [value for _, value in object_graph.walk(target)]
    tree = _Tree(root, is_module_real=any(map(_is_all_in_module, live)))
    if isinstance(rename, Mapping):
        names = _by_prefix(rename, tree.leaves)
    else:
        names = _by_function(rename, tree.leaves)
    keys = [key for each in live if isinstance(each, dict) for key in each]
    keys += [key for leaf in tree.leaves for key in leaf.path]
    slashed = {key for key in keys if isinstance(key, str) and "/" in key}
    moves = [
        (leaf, leaf.path if name == shown(leaf.path) else _split(name, slashed))
        for leaf, name in zip(tree.leaves, names, strict=True)
        if name is not None
    ]
    _require_distinct(moves)
    return tree.rebuilt(moves)


class _Tree:
    """An outline taken apart into its named values."""

    def __init__(self, root: Any, *, is_module_real: bool) -> None:
        self._is_module_real = is_module_real
        self._containers: dict[Path, Any] = {}
        self._versions: dict[Path, dict[str, Any]] = {}  # Of each model's layers.
        self.leaves = list(self._leaves_in(root, (), ()))

    def _leaves_in(self, node: Any, path: Path, stored_path: Path) -> Iterator[_Leaf]:
        self._containers[path] = node
        members, wrapped = unwrap(node), wrapped_layers(node)
        names = [key for key in members if isinstance(key, str)]
        if wrapped is None:
            wrapped = [] if self._is_module_real else wrappers.wrapped_by_names(names)
        if isinstance(node, Wrapped) and node.tag == "$ordered":
            versions = unwrap(node.extras[0].get("_metadata")) or {}
            self._versions[path] = {wrappers.plain_name(k, wrapped): v for k, v in versions.items()}
        plain = wrappers.plain_names(names, wrapped)
        for key, member in members.items():
            places = (*path, plain.get(key, key)), (*stored_path, key)
            if _has_names(unwrap(member)):
                yield from self._leaves_in(member, *places)
            else:
                yield _Leaf(places[0], shown(places[1]), wrapped, member)

    def rebuilt(self, moves: list[tuple[_Leaf, Path]]) -> Any:
        made: dict[Path, dict[Any, Any]] = {(): {}}
        versions: dict[Path, dict[str, Any]] = defaultdict(dict)
        for leaf, path in moves:
            for depth in range(1, len(path)):
                if path[:depth] not in made:
                    made[path[:depth]] = made[path[: depth - 1]][path[depth - 1]] = {}
            made[path[:-1]][path[-1]] = leaf.node
            if known := self._versions.get(leaf.path[:-1]):
                versions[path[:-1]] |= _moved_versions(known, str(leaf.path[-1]), str(path[-1]))
        for path, members in reversed(made.items()):
            old = self._containers.get(path)
            node: Any = members
            if path in versions:
                node = Wrapped("$ordered", members, [{"_metadata": versions[path]}])
            elif isinstance(old, Wrapped) and list(old.inner) == list(members):
                node = with_inner(old, members)
            if path:
                made[path[:-1]][path[-1]] = node
        return node


def _has_names(value: Any) -> bool:
    """An optimizer's state has one name, since what is in it follows the model's."""
    is_named = isinstance(value, dict) and all(isinstance(key, str) for key in value)
    return bool(is_named and value and "param_groups" not in value)


def _is_all_in_module(value: Any) -> bool:
    """Whether this is a model whose only layer is really called `module`."""
    if not object_graph.is_module(value):
        return False
    names = wrappers.LiveNames(value)
    plain = [names.plain(key) for key in names.tensors()]
    return bool(plain and wrappers.wrapped_by_names(plain))


def _moved_versions(known: dict[str, Any], old: str, new: str) -> dict[str, Any]:
    """Follow a tensor up through its layers, for as long as they are the same layers."""
    moved: dict[str, Any] = {}
    while old and new:
        (old, _, old_name), (new, _, new_name) = old.rpartition("."), new.rpartition(".")
        if old in known and (old_name == new_name or old == new or not moved):
            moved[new] = known[old]
    return moved


def _by_prefix(rules: Mapping[str, str | None], leaves: list[_Leaf]) -> list[str | None]:
    # A prefix begins where a key does, and does not end inside a word: "fc1" leaves "fc10" alone.
    patterns = (
        re.escape(old) + r"(?![^./])" * old[-1:].isalnum()
        for old in sorted(rules, key=len, reverse=True)
    )
    pattern = re.compile(f"(?<![^/])(?:{'|'.join(patterns)})")
    used: set[str] = set()

    def apply(name: str) -> str | None:
        found: list[str] = []

        def replace(match: re.Match[str]) -> str:
            found.append(match[0])
            return match[0] if found.count(match[0]) > 1 else rules[match[0]] or ""

        new = re.sub(r"(?<![^/])[./]", "", pattern.sub(replace, name))
        used.update(found)
        return None if any(rules[each] is None for each in found) else new if found else name

    names: list[str | None] = []
    for leaf in leaves:
        plain = shown(leaf.path)
        name = apply(plain)
        # A prefix may also be given with its wrappers.
        if leaf.stored_name != plain and (other := apply(leaf.stored_name)) != leaf.stored_name:
            above, slash, key = (other or "").rpartition("/")
            other = other and f"{above}{slash}{wrappers.plain_name(key, leaf.wrapped)}"
            name = other if name == plain else name
        names.append(name)
    for old in (old for old in rules if old not in used):
        starts = {str(key).partition(".")[0] for leaf in leaves for key in leaf.path}
        raise UsageError(
            f"rename has '{old}', which begins none of the checkpoint's names."
            f"{_core.did_you_mean(old.rstrip('./'), sorted(starts))} {_examples(leaves)}"
        )
    return names


def _by_function(rename: Callable[[str], str | None], leaves: list[_Leaf]) -> list[str | None]:
    old = [shown(leaf.path) for leaf in leaves]
    names = [rename(name) for name in old]
    for before, name in zip(old, names, strict=True):
        if not isinstance(name, str | None):
            raise UsageError(
                f"rename gave {name!r} for '{before}'. Give a name, or None to leave it out."
            )
    if names == old:
        raise UsageError(f"rename changed none of the checkpoint's names. {_examples(leaves)}")
    return names


def _examples(leaves: list[_Leaf]) -> str:
    firsts = {leaf.path[0]: shown(leaf.path) for leaf in reversed(leaves)}
    listed = ", ".join(f"'{name}'" for name in list(reversed(firsts.values()))[:3])
    return f"Without the wrappers of torch.compile and DDP, they are such as {listed}."


def _split(name: str, slashed: set[str]) -> Path:
    """A key may have slashes of its own, as Haiku's do."""
    parts, keys = name.split("/"), []
    while parts:
        count = next((n for n in range(len(parts), 1, -1) if "/".join(parts[:n]) in slashed), 1)
        keys.append("/".join(parts[:count]))
        parts = parts[count:]
    return tuple(keys)


def _require_distinct(moves: list[tuple[_Leaf, Path]]) -> None:
    holders = {path[:depth]: leaf for leaf, path in moves for depth in range(1, len(path))}
    for leaf, path in moves:
        if path[-1] == "" and path != leaf.path:
            raise UsageError(f"rename leaves '{shown(leaf.path)}' without a name.")
        if (other := holders.setdefault(path, leaf)) is not leaf:
            raise UsageError(
                f"rename gives both '{shown(other.path)}' and '{shown(leaf.path)}' the name "
                f"'{shown(path)}'. Rename one of them to None to leave it out."
            )
