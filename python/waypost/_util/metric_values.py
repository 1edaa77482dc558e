"""Finds, flattens and converts the values in a dict of metrics."""

import datetime
import os
import sys
from collections.abc import Mapping
from numbers import Integral, Real
from typing import Any

from waypost import _core
from waypost._util.errors import UsageError

ABSENT = object()


def find(metrics: Mapping[Any, Any], name: str) -> Any:
    """The value under `name`, or ABSENT. The name "a/b" also finds "b" in a dict under "a"."""
    if name in metrics:
        return metrics[name]
    for key, inner in metrics.items():
        if isinstance(inner, Mapping) and name.startswith(f"{key}/"):
            return find(inner, name.removeprefix(f"{key}/"))
    return ABSENT


def flatten(nested: Mapping[Any, Any], prefix: str = "") -> dict[str, Any]:
    flat = {}
    for key, value in nested.items():
        if isinstance(value, Mapping):
            flat.update(flatten(value, f"{prefix}{key}/"))
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def simplify(value: Any, name: str) -> Any:
    """Convert a reported value to a plain type, or raise if the journal cannot store it."""
    torch = sys.modules.get("torch")
    if torch and isinstance(value, torch.Tensor):
        raise UsageError(f"The metric '{name}' is a torch tensor. Report its .item() or .tolist().")
    if isinstance(value, Integral):
        return int(value)
    if isinstance(value, Real):
        return float(value)
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple):
        return list(value)
    if isinstance(value, datetime.date | datetime.timedelta):
        return str(value)
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist") and not isinstance(value, type):
        if isinstance(size := getattr(value, "size", 0), int) and size > _core.MAX_REPORT_VALUES:
            raise UsageError(
                f"The metric '{name}' holds more than {_core.MAX_REPORT_VALUES} values. "
                "Put large data in a checkpoint."
            )
        plain = value.tolist()
        if type(plain) is not type(value):
            return plain
    raise UsageError(
        f"The metric '{name}' is of type {type(value).__name__}. Report numbers, text, and lists "
        "or dicts of them; put other objects in a checkpoint."
    )
