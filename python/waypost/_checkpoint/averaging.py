"""Averages checkpoints. The engine does the arithmetic, and this module pairs the tensors."""

import contextlib
import math
import os
import shutil
import tempfile
import weakref
from collections.abc import Sequence
from typing import Any

from waypost import _core
from waypost._checkpoint import loading, stored_tree
from waypost._checkpoint.contents import Contents, OnDisk
from waypost._checkpoint.object_graph import Path, shown
from waypost._checkpoint.stored_tree import StoredTree, Tensor
from waypost._util.errors import UsageError

Term = tuple[_core.Tensors, Tensor, float]


def average(inputs: Sequence[Contents], key: Any, weights: Any) -> OnDisk:
    factors = _checked_weights(weights, len(inputs))
    names = [f"Checkpoint {i} ({each})" for i, each in enumerate(inputs)]
    with contextlib.ExitStack() as stack:
        trees = [stack.enter_context(stored_tree.opened(each)) for each in inputs]
        found = [_part_of(tree, key, name) for tree, name in zip(trees, names, strict=True)]
        floats = [_floats_in(node, path) for path, node in found]
        for own, name in zip(floats, names, strict=True):
            _require_alike(own, name, floats[-1], names[-1])
        if not floats[-1]:
            place = "" if key is None else f" under {key!r}"
            raise UsageError(f"The checkpoints have no floating-point tensor{place} to average.")
        terms = {
            tensor: [
                (tree.tensors, own[path], factor)
                for tree, own, factor in zip(trees, floats, factors, strict=True)
                if factor > 0
            ]
            for path, tensor in floats[-1].items()
        }
        path, node = found[-1]
        for above in reversed(path):
            node = {above: node}
        return _write(node, terms, trees[-1])


def _checked_weights(weights: Any, count: int) -> list[float]:
    if weights is None:
        return [1.0] * count
    try:
        if isinstance(weights, str | bytes | dict | set):
            raise TypeError
        factors = [float(each) for each in weights]
    except (TypeError, ValueError, OverflowError):
        raise UsageError(f"weights must be a list of numbers, not {weights!r}.") from None
    if len(factors) != count:
        raise UsageError(
            f"There are {len(factors)} weights for {count} checkpoints. Give each one."
        )
    if not all(0 <= each < math.inf for each in factors) or not any(factors):
        raise UsageError(f"weights must be finite, at least 0 and not all 0, but are {factors}.")
    return factors


def _part_of(tree: StoredTree, key: Any, name: str) -> tuple[Path, Any]:
    if tree.root is None:
        raise UsageError(
            f"{name} holds files, not a dict. Load them into a model with load_into, and give a "
            "copy of its state_dict to Checkpoint.from_dict."
        )
    try:
        return stored_tree.find(tree.root, key)
    except UsageError as error:
        raise UsageError(f"{name} cannot be averaged. {error}") from None


def _floats_in(node: Any, path: Path) -> dict[Path, Tensor]:
    return {
        stored_tree.plain_path(place): leaf
        for place, leaf in stored_tree.leaves(node, path)
        if isinstance(leaf, Tensor)
        and leaf.dtype_name.startswith(("float", "bfloat", "complex"))
        and place[0] != loading.RANDOM_STATES_KEY
    }


def _require_alike(
    own: dict[Path, Tensor], name: str, last: dict[Path, Tensor], last_name: str
) -> None:
    for path in own | last:
        here, there = (
            each[path].layout if path in each else "no floating-point tensor"
            for each in (own, last)
        )
        if here != there:
            raise UsageError(
                f"{name} has {here} at '{shown(path)}', and {last_name} has {there}. Average "
                "checkpoints of one model, or give key= for the part that they share."
            )


def _write(root: Any, averaged: dict[Tensor, list[Term]], last: StoredTree) -> OnDisk:
    paths = {leaf: path for path, leaf in stored_tree.leaves(root) if isinstance(leaf, Tensor)}
    means: dict[str, list[Term]] = {}
    indexes: dict[Any, int] = {}

    def encode(node: Any) -> Any:
        if not isinstance(node, Tensor):
            return node
        terms = averaged.get(node) or [(last.tensors, node, 1.0)]
        # Tensors stay tied only if they are tied in every checkpoint.
        identity = node in averaged, tuple(tensor.slices for _, tensor, _ in terms)
        if identity not in indexes:
            indexes[identity] = len(means)
            name = ".".join(map(str, paths.get(node, ["tensor"])))
            name = name if name.isprintable() and not name.startswith("$") else "tensor"
            while name in means or name == "__metadata__":
                name += f"#{len(means)}"
            means[name] = terms
        return _core.Tagged("$tensor", indexes[identity])

    structure = stored_tree.mapped(root, encode)
    directory = _TemporaryDirectory()
    try:
        _core.write_means(directory.path, structure, means)
    except BaseException:
        directory.remove()
        raise
    return OnDisk(directory.path, hold=directory)


class _TemporaryDirectory:
    """Lasts as long as this object. Unlike tempfile's, it outlives a forked child's exit."""

    def __init__(self) -> None:
        self.path = tempfile.mkdtemp(prefix="checkpoint_average_")
        self.remove = weakref.finalize(self, _remove_if_own, self.path, os.getpid())


def _remove_if_own(path: str, pid: int) -> None:
    if os.getpid() == pid:
        shutil.rmtree(path, ignore_errors=True)
