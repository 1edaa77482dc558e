"""Helpers that Ray Tune scripts import."""

from collections.abc import Mapping
from typing import Any

from waypost._util.errors import WaypostError
from waypost._util.metric_values import flatten
from waypost.tune.trainable import Trainable

__all__ = ["flatten_dict", "validate_save_restore"]


def flatten_dict(dt: Mapping[Any, Any]) -> dict[str, Any]:
    """The leaves of nested dicts, by their "a/b" paths."""
    return flatten(dt)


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
