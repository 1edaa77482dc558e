"""Notes which device each tensor of a state is on, since a checkpoint's manifest does not say."""

import functools
import sys
from collections.abc import Collection
from typing import Any

from waypost._checkpoint import loading, object_graph, reading
from waypost._checkpoint.object_graph import Path, member_at
from waypost._util import gpus


def of_tensors_in(state: Any, skipped: Collection[Path] = ()) -> dict[Path, str]:
    """The device of each tensor that is not on the CPU. A pickled object notes its own."""
    if not gpus.has_started():
        return {}

    def enters(path: Path, value: Any) -> bool:
        return isinstance(value, dict | list | tuple) and path not in skipped

    kind, name_of = sys.modules["torch"].Tensor, functools.cache(gpus.stored_name)
    return {
        path: name_of(value.device)
        for path, value in object_graph.walk(state, enters=enters)
        if isinstance(value, kind) and not value.is_cpu
    }


def mark(outline: Any, devices: dict[Path, str]) -> None:
    """Have the tensors of a checkpoint's outline loaded onto those devices."""
    device_named = functools.cache(gpus.device_named)
    for path, name in devices.items():
        node = outline
        for key in path:
            is_named_tuple = getattr(node, "tag", None) == "$namedtuple"
            node = member_at([*node.inner.values()] if is_named_tuple else _inner(node), (key,))
        if loading.stored_layout(node):
            reading.send_to(loading.unwrap(node), device_named(name))


def _inner(node: Any) -> Any:
    inner = loading.unwrap(node)
    return inner if isinstance(inner, dict | list | tuple) else None


def move_to(state: Any, devices: dict[Path, str]) -> None:
    for path, name in devices.items():
        if hasattr(tensor := member_at(state, path), "is_cpu"):
            tensor.data = tensor.data.to(gpus.device_named(name))
