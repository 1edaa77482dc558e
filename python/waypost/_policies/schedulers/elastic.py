"""The scheduler that gives trials more or fewer ranks."""

import math
from numbers import Real

from waypost._policies.schedulers.base import FIFOScheduler, TrialScheduler
from waypost._util import checks
from waypost._util.errors import UsageError

_LEAST_FAIRNESS = -10


class ElasticScheduler(TrialScheduler):
    """Shares the machine among trials of `with_workers(function, (least, most))`, by their goodput.

    `base` is the built-in scheduler that stops, pauses or clones them. `fairness` is the power of
    the mean speed-up that is maximised: 1 favours throughput, and less is fairer.
    """

    def __init__(self, base: TrialScheduler | None = None, *, fairness: float = -1) -> None:
        checks.instance("base", base, TrialScheduler, "one such as ASHAScheduler()")
        power = float(fairness) if isinstance(fairness, Real) else math.nan
        if not _LEAST_FAIRNESS <= power <= 1:
            raise UsageError(f"fairness must be from {_LEAST_FAIRNESS} to 1, not {fairness!r}.")
        self._base = base or FIFOScheduler()
        self._fairness = power
