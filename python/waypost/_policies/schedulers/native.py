"""Settings for the schedulers that run inside the engine."""

from collections.abc import Callable
from dataclasses import KW_ONLY, dataclass, fields
from typing import Any, ClassVar

from waypost import _core
from waypost._policies.schedulers.base import TrialScheduler
from waypost._policies.trial import Trial
from waypost._util import checks, goal
from waypost._util.classes import built_in, built_in_base
from waypost._util.errors import UsageError
from waypost._util.scalars import DefaultInt, plain_numbers

# Takes the engine's request and the search's space, and gives a clone's config.
Explorer = Callable[[dict[str, Any], Any], Any]


class NativeScheduler(TrialScheduler):
    """A scheduler that the engine runs.

    A subclass may override `on_trial_` hooks to overrule it.
    """

    # It is no option of the scheduler's, so it is kept out of `vars`.
    __slots__ = ("_unchosen_max_t",)

    _kind: ClassVar[str]
    _chooses_in_engine = True

    def __post_init__(self) -> None:
        if isinstance(max_t := getattr(self, "max_t", None), DefaultInt):
            vars(self)["max_t"] = self._unchosen_max_t = int(max_t)
        given = self.metric, getattr(self, "mode", None)
        if (checked := goal.checked_objectives(*given)) != given:
            self.metric, vars(self)["mode"] = checked
        for field in getattr(self, "__dataclass_fields__", {}).values():
            if field.type is bool:
                checks.flag(field.name, getattr(self, field.name))
        _core.check_scheduler(self._describe())

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        if getattr(tune_controller, "_scheduler", None) is not self:
            raise UsageError(
                f"{type(self).__name__} runs inside the engine, so it decides only as "
                "TuneConfig's scheduler. Subclass it instead of wrapping it."
            )
        return str(tune_controller._built_in_decision)

    def _describe(self) -> dict[str, Any]:
        base: Any = built_in_base(type(self))
        options = {field.name: getattr(self, field.name) for field in fields(base)}
        for flag in (field.name for field in fields(base) if field.type is bool):
            options[flag] = options[flag] if options[flag] is None else bool(options[flag])
        return {"kind": self._kind, **plain_numbers(options)}

    def _default_max_t(self) -> float | None:
        max_t: int | None = getattr(self, "_unchosen_max_t", None)
        stops_there = vars(self).get("stop_last_trials") and vars(self).get("max_t") == max_t
        return max_t if stops_there else None


@built_in
@dataclass
class AsyncHyperBandScheduler(NativeScheduler):
    """ASHA: at each rung, stops a trial unless it is in the best 1/`reduction_factor` so far.

    Rungs are at `grace_period` times the powers of `reduction_factor`, measured in `time_attr`,
    and every trial stops at `max_t` if `stop_last_trials` is set. `metric` and `mode` default to
    TuneConfig's. With `promote`, a trial is paused rather than stopped, and goes on if it later
    turns out to be among the best. Li et al., "A System for Massively Parallel Hyperparameter
    Tuning", 2020.
    """

    time_attr: str = "training_iteration"
    metric: goal.Names = None
    mode: goal.Names = None
    max_t: float = DefaultInt(100)
    grace_period: float = 1
    reduction_factor: float = 4
    brackets: int = 1
    stop_last_trials: bool = True
    _: KW_ONLY
    promote: bool = False

    _kind = "asha"


ASHAScheduler = AsyncHyperBandScheduler


@built_in
@dataclass
class HyperBandScheduler(NativeScheduler):
    """Synchronous HyperBand: the trials of a bracket pause at each milestone, and the best go on.

    Li et al., "Hyperband: A Novel Bandit-Based Approach to Hyperparameter Optimization", 2018.
    """

    time_attr: str = "training_iteration"
    metric: str | None = None
    mode: str | None = None
    max_t: float = DefaultInt(81)
    reduction_factor: float = 3
    stop_last_trials: bool = True

    _kind = "hyperband"


@built_in
@dataclass
class HyperBandForBOHB(HyperBandScheduler):
    """`HyperBandScheduler`, under the name that Ray pairs with `TuneBOHB`."""


@built_in
@dataclass
class MedianStoppingRule(NativeScheduler):
    """Stops a trial whose best score is worse than the median of the others' means so far.

    Until `min_samples_required` others have got as far, it yields to waiting trials after each
    `min_time_slice`. Without `hard_stop` it is paused rather than stopped, and runs last.
    """

    time_attr: str = "time_total_s"
    metric: str | None = None
    mode: str | None = None
    grace_period: float = 60.0
    min_samples_required: int = 3
    min_time_slice: float = 0
    hard_stop: bool = True

    _kind = "median"
