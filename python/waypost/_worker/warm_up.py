"""Runs in the template what every tracked trial will run, so that each fork begins warm.

The first calls of a function fill caches, the interpreter's and torch's, in pages that every worker
would otherwise copy.
"""

import contextlib
import sys
from typing import Any

from waypost._tracking.tracked import Tracked

_ROUNDS = 10


def save_and_restore() -> None:
    # The script's settings may forbid even this, and a trial that runs cold is still right.
    with contextlib.suppress(Exception):
        checkpoint = None
        for _ in range(_ROUNDS):
            with contextlib.closing(Tracked(checkpoint, {}, lambda _, value: [value])) as tracked:
                tracked.add(_small_state())
                tracked.restore_random_states(0)
                with tracked.checkpoint() as saved:
                    # A load would import NumPy, which the trials may never need.
                    checkpoint = saved if "numpy" in sys.modules else None


def _small_state() -> dict[str, Any]:
    state: dict[str, Any] = {"counters": {"step": 0}}
    if torch := sys.modules.get("torch"):
        # It takes no optimizer's step, which would ask whether there is a GPU.
        model = torch.nn.Sequential(torch.nn.Linear(2, 2, device="cpu"), torch.nn.ReLU())
        optimizer = torch.optim.Adam(model.parameters())
        for each in model.parameters():
            moments = {name: torch.zeros_like(each) for name in ("exp_avg", "exp_avg_sq")}
            optimizer.state[each] = {"step": torch.ones((), device="cpu"), **moments}
        state |= {"model": model, "optimizer": optimizer}
    return state
