"""Warns when a `max_t` that is a default, or was meant as epochs, cuts a trial's loop short."""

from collections.abc import Mapping
from typing import Any

from waypost._util import user_warnings


def default_iteration_limit(settings: Mapping[str, Any]) -> int | None:
    """The iteration at which a default `max_t` ends each trial, unless `stop=` does so first."""
    max_t: int | None = settings.get("default_max_t")
    if not max_t or settings["scheduler"].get("time_attr") != "training_iteration":
        return None
    own = (settings["stop"] or {}).get("training_iteration")
    return None if isinstance(own, int | float) and own <= max_t else max_t


def chosen_iteration_limit(settings: Mapping[str, Any]) -> float | None:
    """The `max_t` that the user gave, if it counts reports and ends trials."""
    scheduler = settings["scheduler"]
    counts_reports = scheduler.get("time_attr") == "training_iteration"
    is_chosen = not settings.get("default_max_t") and scheduler.get("stop_last_trials")
    return scheduler.get("max_t") if counts_reports and is_chosen else None


class ReportRateCheck:
    """Notices a loop of `max_t` steps that reports more often than once a step."""

    # A baseline and a final test may come on top of the steps' own reports.
    _SPARE_REPORTS = 2

    def __init__(self, steps: int) -> None:
        self._steps = steps
        self._reports = 0
        self._has_warned = False

    def on_report(self, step: int) -> None:
        self._reports += 1
        if not self._has_warned and self._reports > step + 1 + self._SPARE_REPORTS:
            self._has_warned = True
            user_warnings.warn(
                "limit",
                f"max_t={self._steps} counts reports, and tune.steps({self._steps}) reports "
                "several times a step, so trials end before their last step. Report once a "
                "step, or raise max_t to the number of reports in a new search.",
                "max_t",
            )


class DefaultLimitCheck:
    """Estimates how many reports a trial's loop will make, from its first steps."""

    def __init__(self, limit: int) -> None:
        self._limit = limit
        self._reports = 0  # Since the last step that made any.
        self._last_step: int | None = None
        self._is_settled = False

    def on_report(self) -> None:
        self._reports += 1

    def on_step_end(self, step: int, planned: int | None) -> None:
        if self._is_settled or planned is None or not self._reports:
            return
        # A step may report several times or not at all, so it takes two to know the rate.
        if self._last_step is not None:
            self._is_settled = True
            expected = planned * self._reports // (step - self._last_step)
            if expected > self._limit:
                self._warn(f"tune.steps({planned}) will make {expected} reports, and the", expected)
        self._last_step, self._reports = step, 0

    def on_ended_without_loop(self, reports: int) -> None:
        if reports == self._limit:
            self._warn("However many reports a trial would make, the", "<that number>")

    def _warn(self, opening: str, wanted: object) -> None:
        user_warnings.warn(
            "limit",
            f"{opening} scheduler ends each trial after {self._limit}, its default max_t. To train "
            f"to the end, give the scheduler max_t={wanted} in a new search.",
            "max_t",
        )
