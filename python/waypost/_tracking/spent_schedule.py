"""Warns when an extended trial trains past the end of its learning-rate schedule."""

from collections.abc import Sequence
from typing import Any

from waypost._util import user_warnings

# A rate below this share of its first value moves no weight to speak of.
_NEGLIGIBLE = 1e-6


def warn_if_spent(optimizers: Sequence[Any], schedulers: Sequence[Any], length: str) -> bool:
    """Warn if a schedule is over, and say whether one is. `length` names what sets its length."""
    for scheduler in schedulers:
        if has_ended(scheduler):
            _warn(f"its learning-rate schedule ({type(scheduler).__name__})", scheduler, length)
            return True
    for optimizer in optimizers:
        if all(map(_is_negligible, optimizer.param_groups)):
            _warn("its learning-rate schedule", optimizer, length)
            return True
    return False


def has_ended(scheduler: Any) -> bool:
    """Whether the scheduler was made for a number of steps, and has taken them."""
    if parts := getattr(scheduler, "_schedulers", None):
        return has_ended(parts[-1])
    end = getattr(scheduler, "T_max", None) or getattr(scheduler, "total_steps", None)
    if hasattr(scheduler, "power"):  # Other schedulers with total_iters are warm-ups.
        end = getattr(scheduler, "total_iters", None)
    for function in getattr(scheduler, "lr_lambdas", ()):
        end = getattr(function, "keywords", {}).get("num_training_steps")  # From Transformers.
    return bool(end and getattr(scheduler, "last_epoch", 0) >= end)


def _is_negligible(group: dict[str, Any]) -> bool:
    first = group.get("initial_lr")
    return bool(first and float(group["lr"]) <= _NEGLIGIBLE * float(first))


def _warn(what: str, owner: Any, length: str) -> None:
    groups = getattr(owner, "optimizer", owner).param_groups
    advice = "to all the steps and start the run again"
    if user_warnings.client:
        advice = "from the config and clone the trial with a larger value"
    user_warnings.warn(
        "schedule",
        f"It was extended, but {what} is spent, and ended at a rate of "
        f"{max(float(group['lr']) for group in groups):.3g}. To train for longer, set {length} "
        f"{advice}, or use a constant rate.",
    )
