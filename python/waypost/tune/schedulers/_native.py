"""Settings for the schedulers that run inside the engine."""

from dataclasses import asdict, dataclass
from typing import Any

from waypost import _core
from waypost._plain import plain_numbers
from waypost.tune import _checks


@dataclass
class FIFOScheduler:
    """Runs every trial to its end, in order."""

    def _describe(self) -> dict[str, Any]:
        return {"kind": "fifo"}


@dataclass
class AsyncHyperBandScheduler:
    """ASHA: at each rung, stops a trial unless it is in the best 1/`reduction_factor` so far.

    Rungs are at `grace_period` times the powers of `reduction_factor`, measured in `time_attr`,
    and every trial stops at `max_t` if `stop_last_trials` is set. `metric` and `mode` default to
    TuneConfig's. Li et al., "A System for Massively Parallel Hyperparameter Tuning", 2020.
    """

    time_attr: str = "training_iteration"
    metric: str | None = None
    mode: str | None = None
    max_t: float = 100
    grace_period: float = 1
    reduction_factor: float = 4
    brackets: int = 1
    stop_last_trials: bool = True

    def __post_init__(self) -> None:
        _checks.instance("metric", self.metric, str, "a metric's name")
        _checks.one_of("mode", self.mode, "min", "max", None)
        _core.check_asha(self._describe())

    def _describe(self) -> dict[str, Any]:
        return {"kind": "asha", **plain_numbers(asdict(self))}


ASHAScheduler = AsyncHyperBandScheduler
