"""Notices a clone whose own loading code has given its optimizer the donor's settings."""

import gc
import sys
from collections.abc import Mapping
from typing import Any

from waypost._checkpoint import Checkpoint
from waypost._util import user_warnings
from waypost._util.metric_values import flatten


def warn_if_restored(donor: Checkpoint, config: Mapping[str, Any]) -> None:
    """Call this once the clone has trained. `load_state_dict` leaves an optimizer's defaults."""
    if not (torch := sys.modules.get("torch")):
        return
    with donor._contents.open() as reader:
        before = flatten(reader.about("config") or {}) if reader else {}
    changes = [
        (key, before[key], value)
        for key, value in flatten(config).items()
        if isinstance(value, float) and isinstance(before.get(key), float) and before[key] != value
    ]
    objects = gc.get_objects() if changes else ()
    for optimizer in (each for each in objects if issubclass(type(each), torch.optim.Optimizer)):
        for key, old, new in changes:
            if setting := _undone_setting(optimizer, old, new):
                user_warnings.warn(
                    "clone",
                    f"Its config has {key}={new:g}, but it trains with its donor's {old:g}, which "
                    f"load_state_dict has put back. After loading, set {setting} in each of the "
                    "optimizer's param_groups, or let tune.track save the optimizer.",
                    key,
                )


def _undone_setting(optimizer: Any, old: float, new: float) -> str | None:
    for name, built in vars(optimizer).get("defaults", {}).items():
        if not (isinstance(built, float) and built == new):
            continue
        for group in optimizer.param_groups:
            # A schedule has moved the rate, and kept the one that it began from.
            used = group.get("initial_lr", group[name]) if name == "lr" else group.get(name)
            if isinstance(used, float) and used == old and group[name] != new:
                has_schedule = name == "lr" and "initial_lr" in group
                return "'lr' and 'initial_lr'" if has_schedule else repr(name)
    return None
