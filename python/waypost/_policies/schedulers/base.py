"""The interface between a search and its scheduler."""

from collections.abc import Mapping
from typing import Any, ClassVar

from waypost._policies.trial import Trial
from waypost._util.classes import built_in


@built_in
class TrialScheduler:
    """The base of the policies that decide which trials go on.

    Subclass it and override any hooks. As it is, it runs every trial to its end, in order.
    `tune_controller` has `get_trials()`, `get_live_trials()`, `get_trial(id)`,
    `pause_trial(trial)`, `stop_trial(trial)` and `request_stop_experiment()`. A scheduler needs
    no stored form: a resumed search makes the same calls again, from the journal.
    """

    CONTINUE = "CONTINUE"
    PAUSE = "PAUSE"
    STOP = "STOP"
    NOOP = "NOOP"

    # Whether the engine picks the next trial to run, in place of `choose_trial_to_run`.
    _chooses_in_engine: ClassVar[bool] = False

    _metric: Any = None
    _mode: Any = None

    @property
    def metric(self) -> Any:
        return self._metric

    @metric.setter
    def metric(self, metric: Any) -> None:
        self._metric = metric

    def set_search_properties(self, metric: Any, mode: Any, **spec: Any) -> bool:
        """Offers TuneConfig's metric and mode."""
        self._metric, self._mode = self._metric or metric, self._mode or mode
        return True

    def on_trial_add(self, tune_controller: Any, trial: Trial) -> None:
        """The trial is new, or is tried again after a failure."""

    def on_trial_result(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> str:
        """Answer CONTINUE, PAUSE or STOP. Nested keys of the result come as "a/b"."""
        return self.CONTINUE

    def on_trial_complete(self, tune_controller: Any, trial: Trial, result: dict[str, Any]) -> None:
        """The trial has finished or been stopped while it ran."""

    def on_trial_error(self, tune_controller: Any, trial: Trial) -> None:
        """The trial has failed."""

    def on_trial_remove(self, tune_controller: Any, trial: Trial) -> None:
        """The trial has been stopped while it was pending or paused."""

    def choose_trial_to_run(self, tune_controller: Any) -> Trial | None:
        """A pending or paused trial for a free slot. With None, only a pending one starts."""
        trials: list[Trial] = tune_controller.get_trials()
        for status in (Trial.PENDING, Trial.PAUSED):
            if found := next((trial for trial in trials if trial.status == status), None):
                return found
        return None

    def debug_string(self) -> str:
        """A line that names the scheduler."""
        return f"Using {type(self).__name__}."

    def _describe(self) -> dict[str, Any]:
        """The settings of the engine's scheduler, which runs alongside this object's hooks."""
        return {"kind": "fifo"}

    def _default_max_t(self) -> float | None:
        """The `max_t` at which it stops every trial, if the user did not choose that."""
        return None

    def _mutations(self) -> Mapping[str, Any]:
        """The parameters that it changes in a clone, each with what it draws them from."""
        return {}

    def _complete_space(self, space: dict[str, Any]) -> dict[str, Any]:
        """Add the parameters that the scheduler changes and that the space lacks."""
        return space

    def _explorer(self) -> Any:
        """The Python function that changes a clone's config, or None if the engine does that."""
        return None


@built_in
class FIFOScheduler(TrialScheduler):
    """Runs every trial to its end, in order."""
