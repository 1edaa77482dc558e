"""The schedulers that change the resources or the ranks of running trials."""

import math
from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any

from waypost._policies.schedulers.base import FIFOScheduler, TrialScheduler
from waypost._policies.trial import Trial
from waypost._util import checks
from waypost._util.errors import UsageError
from waypost._worker.resources import PlacementGroupFactory

_Amounts = Mapping[str, float]
_LEAST_FAIRNESS = -10


class ResizingScheduler(TrialScheduler):
    """A scheduler that only sizes the trials, and leaves every other decision to `_base`."""

    _base: TrialScheduler
    _has_given_base = True

    def _take_base(self, base: TrialScheduler | None) -> None:
        self._base, self._has_given_base = base or FIFOScheduler(), base is not None

    def _describe_over(self, base_settings: dict[str, Any]) -> dict[str, Any]:
        """The settings of the engine's scheduler, given those of `_base`."""
        return base_settings

    def _default_max_t(self) -> float | None:
        return self._base._default_max_t()

    def _resizer(self) -> "ResourceChangingScheduler | None":
        """The object that Python asks for a trial's resources after each result, if any."""
        return None


class DistributeResources:
    """Shares the CPUs and GPUs evenly among the live trials, none getting less than it began with.

    They grow in units of `increase_by`, by default what they began with, at most
    `increase_by_times` times. With `add_bundles`, each unit is a bundle of its own.
    """

    def __init__(
        self,
        add_bundles: bool = False,
        increase_by: _Amounts | None = None,
        increase_by_times: int = -1,
        reserve_resources: _Amounts | None = None,
    ) -> None:
        self.add_bundles = add_bundles
        self.increase_by = increase_by
        self.increase_by_times = increase_by_times
        self.reserve_resources = reserve_resources or {}

    def __call__(
        self,
        tune_controller: Any,
        trial: Trial,
        result: dict[str, Any],
        scheduler: "ResourceChangingScheduler",
    ) -> PlacementGroupFactory | None:
        base = scheduler.base_trial_resources or PlacementGroupFactory([{"CPU": 1}])
        least = base.required_resources
        unit = self.increase_by or {name: least.get(name, 0) for name in ("CPU", "GPU")}
        unit = {name: amount for name, amount in unit.items() if amount}
        others = [each for each in tune_controller.get_live_trials() if each is not trial]
        running = [each for each in others if each.status == Trial.RUNNING]
        times = math.inf if self.increase_by_times < 0 else self.increase_by_times
        for name, amount in unit.items():
            total = tune_controller._capacity.get(name, 0) - self.reserve_resources.get(name, 0)
            total /= tune_controller._ranks
            held = sum(
                each.placement_group_factory.required_resources.get(name, 0) for each in running
            )
            # Trials that have not been drawn yet get a share too.
            other_count = len(others) + tune_controller._undrawn
            share = self._share(total, other_count, least.get(name, 0), trial, others, scheduler)
            times = min(times, (min(share, total - held) - least.get(name, 0)) / amount + 1e-9)
        count = max(0, int(times)) if unit else 0
        if self.add_bundles:
            return PlacementGroupFactory([*base.bundles, *[unit] * count])
        return PlacementGroupFactory(
            [{name: least.get(name, 0) + count * unit.get(name, 0) for name in least | unit}]
        )

    def _share(
        self,
        total: float,
        other_count: int,
        least: float,
        trial: Trial,
        others: list[Trial],
        scheduler: Any,
    ) -> float:
        return total / (other_count + 1)


class DistributeResourcesToTopJob(DistributeResources):
    """Gives all that is spare to the best trial, by the search's metric unless one is given."""

    def __init__(
        self,
        add_bundles: bool = False,
        increase_by: _Amounts | None = None,
        increase_by_times: int = -1,
        reserve_resources: _Amounts | None = None,
        metric: str | None = None,
        mode: str | None = None,
    ) -> None:
        super().__init__(add_bundles, increase_by, increase_by_times, reserve_resources)
        self.metric = metric
        self.mode = mode

    def _share(
        self,
        total: float,
        other_count: int,
        least: float,
        trial: Trial,
        others: list[Trial],
        scheduler: Any,
    ) -> float:
        metric, mode = self.metric or scheduler.metric, self.mode or scheduler._mode
        if not (isinstance(metric, str) and isinstance(mode, str)):
            raise UsageError("DistributeResourcesToTopJob needs a metric and a mode, one of each.")
        scored = [each for each in (trial, *others) if metric in each.last_result]
        best = (max if mode == "max" else min)(
            scored, key=lambda each: each.last_result[metric], default=None
        )
        return total - other_count * least if best is trial else least


_EVENLY = DistributeResources()


class ResourceChangingScheduler(ResizingScheduler):
    """Gives a trial the resources that a function names for it at each result.

    `resources_allocation_function(tune_controller, trial, result, scheduler)` returns a dict, a
    PlacementGroupFactory, or None for no change. The trial saves and goes on with those once they
    are free. `base_scheduler` stops, pauses or clones as usual.
    """

    def __init__(
        self,
        base_scheduler: TrialScheduler | None = None,
        resources_allocation_function: Callable[..., Any] | None = _EVENLY,
    ) -> None:
        checks.instance(
            "base_scheduler", base_scheduler, TrialScheduler, "one such as ASHAScheduler()"
        )
        function = resources_allocation_function
        checks.instance("resources_allocation_function", function, Callable, "a function")
        self._take_base(base_scheduler)
        self._function = function
        self.base_trial_resources: PlacementGroupFactory | None = None

    @property
    def _base_trial_resources(self) -> PlacementGroupFactory | None:
        """The name that Ray's example reads."""
        return self.base_trial_resources

    def _resizer(self) -> "ResourceChangingScheduler | None":
        return self if self._function else None


class ElasticScheduler(ResizingScheduler):
    """Shares the machine among trials of `with_workers(function, (least, most))`, by their goodput.

    `base` is the built-in scheduler that stops, pauses or clones them. `fairness` is the power of
    the mean speed-up that is maximised: 1 favours throughput, and less is fairer.
    """

    def __init__(self, base: TrialScheduler | None = None, *, fairness: float = -1) -> None:
        checks.instance("base", base, TrialScheduler, "one such as ASHAScheduler()")
        power = float(fairness) if isinstance(fairness, Real) else math.nan
        if not _LEAST_FAIRNESS <= power <= 1:
            raise UsageError(f"fairness must be from {_LEAST_FAIRNESS} to 1, not {fairness!r}.")
        self._take_base(base)
        self._fairness = power

    def _describe_over(self, base_settings: dict[str, Any]) -> dict[str, Any]:
        if "class" in base_settings:
            raise UsageError(
                "The base of ElasticScheduler must be a built-in scheduler, with no hook "
                "overridden."
            )
        return {**base_settings, "elastic": {"fairness": self._fairness}}
