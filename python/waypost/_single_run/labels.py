"""What a manager stores beside a checkpoint, and the checkpoints that its engine chooses."""

import sys
from collections.abc import Callable, Mapping
from contextlib import AbstractContextManager
from typing import Any

from waypost import _core
from waypost._checkpoint import Checkpoint
from waypost._checkpoint.contents import OnDisk
from waypost._util import metric_values

# Gives the engine for a block, and then logs its notices.
OpenEngine = Callable[[], AbstractContextManager[_core.Manager]]


def label_of(metrics: Mapping[str, Any], **fields: Any) -> _core.Label:
    """`fields` are those of a manager's `committed` fact in docs/formats.md."""
    return _core.Label.of(metrics, _simplify, fields)


def checkpoint_at(
    path: str, fields: dict[str, Any], lease: _core.Lease | None = None
) -> Checkpoint:
    """One with a lease has just been verified."""
    contents = OnDisk(
        path, committed=True, hold=lease, is_current=lease is not None, step=fields.get("step")
    )
    return Checkpoint._of(contents)


def cursor_in(fields: dict[str, Any]) -> dict[str, Any]:
    """A checkpoint that was saved with only a step continues after that step."""
    by_step = {"loop": False, "steps": fields["step"], "by_step": True} if "step" in fields else {}
    return fields.get("cursor") or by_step


def _simplify(value: Any, name: str) -> Any:
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor) and value.numel() == 1:
        return value.item()
    return metric_values.simplify(value, name)
