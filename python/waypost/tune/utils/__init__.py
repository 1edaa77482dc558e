"""Helpers that Ray Tune scripts import."""

from collections.abc import Mapping
from typing import Any

from waypost._util.errors import UsageError, WaypostError
from waypost.tune.trainable import Trainable

__all__ = ["flatten_dict", "unflatten_dict", "validate_save_restore"]


def flatten_dict(
    dt: Mapping[Any, Any],
    delimiter: str = "/",
    prevent_delimiter: bool = False,
    flatten_list: bool = False,
) -> dict[str, Any]:
    """The leaves of nested dicts, and with `flatten_list` of lists, by their "a/b" paths.

    With `prevent_delimiter`, a key that holds the delimiter is an error.
    """
    flat: dict[str, Any] = {}
    for key, value in dt.items():
        if prevent_delimiter and delimiter in str(key):
            raise UsageError(f"The key {key!r} holds {delimiter!r}, the delimiter. Rename it.")
        members = dict(enumerate(value)) if flatten_list and isinstance(value, list) else value
        if isinstance(members, Mapping):
            leaves = flatten_dict(members, delimiter, prevent_delimiter, flatten_list)
            flat |= {f"{key}{delimiter}{path}": leaf for path, leaf in leaves.items()}
        else:
            flat[str(key)] = value
    return flat


def unflatten_dict(dt: Mapping[str, Any], delimiter: str = "/") -> dict[str, Any]:
    """Nested dicts from "a/b" paths."""
    nested: dict[str, Any] = {}
    for path, value in dt.items():
        *parents, key = path.split(delimiter)
        place = nested
        for parent in parents:
            place = place.setdefault(parent, {})
        place[key] = value
    return nested


def validate_save_restore(
    trainable_cls: type[Trainable], config: Mapping[str, Any] | None = None, num_gpus: int = 0
) -> bool:
    """Train an instance, restore its state into a second, and check that both go on."""
    first, second = trainable_cls(config), trainable_cls(config)
    try:
        for _ in range(3):
            first.train()
        second.restore_from_object(first.save_to_object())
        expected, got = (each.train()["training_iteration"] for each in (first, second))
    finally:
        first.stop()
        second.stop()
    if got != expected:
        raise WaypostError(
            f"The restored {trainable_cls.__name__} is at iteration {got}, not {expected}."
        )
    return True
