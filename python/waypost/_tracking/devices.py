"""Notes which device each tensor of a state is on, since a checkpoint loads onto the CPU."""

import sys
from collections.abc import Collection
from typing import Any

from waypost._checkpoint import object_graph
from waypost._checkpoint.object_graph import Path, member_at


def of_tensors_in(state: Any, skipped: Collection[Path] = ()) -> dict[Path, str]:
    """The device of each tensor that is not on the CPU."""
    torch = sys.modules.get("torch")
    if not (torch and torch.cuda.is_initialized()):
        return {}

    def enters(path: Path, value: Any) -> bool:
        return isinstance(value, dict | list | tuple) and path not in skipped

    def name_of(device: Any) -> str:
        # Each rank has its own current device.
        is_current = device.type == "cuda" and device.index == torch.cuda.current_device()
        return device.type if is_current else str(device)

    return {
        path: name_of(value.device)
        for path, value in object_graph.walk(state, enters=enters)
        if isinstance(value, torch.Tensor) and not value.is_cpu
    }


def move_to(state: Any, devices: dict[Path, str]) -> None:
    for path, device in devices.items():
        if hasattr(tensor := member_at(state, path), "is_cpu"):
            tensor.data = tensor.data.to(device)
