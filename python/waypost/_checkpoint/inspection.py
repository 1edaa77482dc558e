"""What a checkpoint holds, and what differs between two. Both are plain values, fit for JSON."""

import contextlib
import filecmp
import os
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from waypost import _core
from waypost._checkpoint import loading, stored_tree
from waypost._checkpoint.contents import OnDisk
from waypost._checkpoint.object_graph import Path, shown
from waypost._checkpoint.stored_tree import StoredTree, Tensor
from waypost._util.errors import UsageError

Entry = dict[str, Any]

_NOT_THERE = object()


@dataclass
class Listing:
    tree: StoredTree
    directory: str
    leaves: dict[Path, Any]
    files: dict[str, int]  # The size of each file that is not a part of the dict.

    def about(self) -> Entry:
        about = self.tree.tensors.about()
        about = about if isinstance(about, dict) else {}
        step = about.get("iteration") if about.get("step") is None else about["step"]
        return {"step": step, "metrics": about.get("metrics") or {}}


@contextlib.contextmanager
def listed(checkpoint: OnDisk | str, key: str | None) -> Iterator[Listing]:
    """List a checkpoint, or the safetensors file at a path. All of it is verified by the end."""
    if isinstance(checkpoint, str):
        directory, name = os.path.split(checkpoint)
        tree = StoredTree(_core.Tensors.of_directory(directory))
        yield Listing(tree, directory, _leaves_under(tree.tensors_in_file(name), key), {})
        return
    with stored_tree.opened(checkpoint) as tree:
        directory, of_dict = checkpoint.path, {_core.MANIFEST_NAME, *tree.tensors.tensor_files()}
        files = {
            path: os.path.getsize(os.path.join(directory, path))
            for path, _, is_directory in _core.list_tree(directory)
            if not is_directory and path not in of_dict and key is None
        }
        if tree.root is None and key is not None:
            raise UsageError(f"{directory} holds files, not a dict. Leave out the key {key!r}.")
        leaves = {} if tree.root is None else _leaves_under(tree.root, key)
        for file in files:
            if file.endswith(".safetensors"):
                leaves |= {(file, name): each for name, each in tree.tensors_in_file(file).items()}
        yield Listing(tree, directory, leaves, files)
        if key is None:
            tree.tensors.verify_rest()


def _leaves_under(root: Any, key: str | None) -> dict[Path, Any]:
    path, node = stored_tree.find(root, key)
    return dict(stored_tree.leaves(node, path))


def is_record(path: Path) -> bool:
    """Whether tracking added the value at this path, beside the user's own."""
    return path[:1] == (loading.RANDOM_STATES_KEY,) or stored_tree.PRETRAINED in path


def inspect(listing: Listing) -> Entry:
    first_paths: dict[Any, Path] = {}
    for path, leaf in listing.leaves.items():
        if isinstance(leaf, Tensor):
            first_paths.setdefault(leaf.slices, path)
    distinct = [listing.leaves[path] for path in first_paths.values()]
    counts = dict(zip(first_paths, listing.tree.tensors.count_non_finite(distinct), strict=True))
    entries = []
    for path, leaf in listing.leaves.items():
        entry = {"path": path, **_described(leaf)}
        if isinstance(leaf, Tensor):
            first = first_paths[leaf.slices]
            entry["nan"], entry["infinite"] = counts[leaf.slices]
            entry["tied_to"] = None if first == path else shown(first)
        entries.append(entry)
    files = [{"path": path, "bytes": size} for path, size in listing.files.items()]
    return {**listing.about(), "entries": entries, "files": files}


def compare(a: Listing, b: Listing) -> Entry:
    of_a, of_b = (
        {stored_tree.plain_path(path): leaf for path, leaf in side.leaves.items()}
        for side in (a, b)
    )
    pairs = {path: (of_a.get(path, _NOT_THERE), of_b.get(path, _NOT_THERE)) for path in of_a | of_b}
    tensors = {
        path: pair for path, pair in pairs.items() if all(isinstance(x, Tensor) for x in pair)
    }
    firsts, seconds = ([pair[side] for pair in tensors.values()] for side in (0, 1))
    numbers = dict(
        zip(tensors, a.tree.tensors.compare(firsts, b.tree.tensors, seconds), strict=True)
    )
    changes = []
    for path, (first, second) in pairs.items():
        if change := _change(first, second, numbers.get(path)):
            sides = {"a": _described(first), "b": _described(second)}
            changes.append({"path": path, "change": change, **sides, **(numbers.get(path) or {})})
    files = [
        {"path": path, "change": change, "a": a.files.get(path), "b": b.files.get(path)}
        for path in a.files | b.files
        if (change := _file_change(a, b, path))
    ]
    return {
        "same": not (changes or files),
        "a": a.about(),
        "b": b.about(),
        "compared": len(pairs),
        "entries": changes,
        "files": files,
    }


def _described(leaf: Any) -> Any:
    if leaf is _NOT_THERE:
        return None
    if not isinstance(leaf, Tensor):
        return {"kind": "value", "value": leaf}
    return {
        "kind": "tensor" if leaf.is_array else leaf.kind,
        "dtype": leaf.dtype_name,
        "shape": list(leaf.shape),
        "bytes": _core.tensor_bytes(leaf),
        "slices": len(leaf.slices),
    }


def _change(first: Any, second: Any, numbers: Entry | None) -> str | None:
    if first is _NOT_THERE or second is _NOT_THERE:
        return "added" if first is _NOT_THERE else "removed"
    if _described(first)["kind"] != _described(second)["kind"]:
        return "kind"
    if not isinstance(first, Tensor):
        # The encoding tells 1 from 1.0 and True, and has one NaN.
        return None if _core.to_json([first]) == _core.to_json([second]) else "value"
    if first.is_array and first.shape != second.shape:
        return "shape"
    if first.dtype != second.dtype:
        return "dtype"
    return None if numbers and not numbers["differing"] else "contents"


def _file_change(a: Listing, b: Listing, path: str) -> str | None:
    if path not in a.files or path not in b.files:
        return "removed" if path in a.files else "added"
    places = os.path.join(a.directory, path), os.path.join(b.directory, path)
    return None if filecmp.cmp(*places, shallow=False) else "contents"
