"""The view of a search that a scheduler is given."""

import contextlib
from collections.abc import Iterator

from waypost._policies.trial import Trial


class TuneController:
    """What a scheduler may ask of the search."""

    def __init__(self, scheduler: object, trials: list[Trial], ranks_per_trial: int = 1) -> None:
        self._scheduler = scheduler
        self._trials = trials
        self._hidden: set[Trial] = set()
        self._built_in_decision = "CONTINUE"
        self._requests: dict[Trial, str] = {}
        self._ends = False
        self._capacity: dict[str, float] = {}
        self._undrawn = 0
        self._ranks = ranks_per_trial

    @property
    def _resource_updater(self) -> "TuneController":
        """The object on which Ray's example functions call `get_num_cpus` and `get_num_gpus`."""
        return self

    def get_num_cpus(self) -> float:
        """How many CPUs the search may use."""
        return self._capacity.get("CPU", 0)

    def get_num_gpus(self) -> float:
        """How many GPUs the search may use."""
        return self._capacity.get("GPU", 0)

    def get_trials(self) -> list[Trial]:
        """Every trial so far, in the order of creation."""
        return [trial for trial in self._trials if trial not in self._hidden]

    def get_live_trials(self) -> set[Trial]:
        """The trials that have not ended."""
        return {trial for trial in self.get_trials() if not trial.is_finished()}

    def get_trial(self, tid: str) -> Trial | None:
        """The trial with that id, if there is one."""
        return next((trial for trial in self._trials if trial.trial_id == tid), None)

    def pause_trial(self, trial: Trial, should_checkpoint: bool = True) -> None:
        """Pause the trial at its next save point."""
        self._requests.setdefault(trial, "pause")

    def stop_trial(self, trial: Trial) -> None:
        """End the trial."""
        self._requests[trial] = "stop"

    request_stop_trial = stop_trial

    def request_stop_experiment(self) -> None:
        """End the search."""
        self._ends = True

    # Only the driver calls a controller's private methods, before and after a scheduler's hooks.

    def _note_engine_decision(self, decision: str) -> None:
        """Record what the engine's scheduler decided about the result that is being handled."""
        self._built_in_decision = decision.upper()

    def _note_capacity(self, capacity: dict[str, float], undrawn: int) -> None:
        """Record the search's resources, and how many more trials are going to want a share."""
        self._capacity, self._undrawn = capacity, undrawn

    @contextlib.contextmanager
    def _hiding(self, trials: set[Trial]) -> Iterator[None]:
        self._hidden = trials
        try:
            yield
        finally:
            self._hidden = set()

    def _has_request(self, trial: Trial) -> bool:
        return trial in self._requests

    def _take_request(self, trial: Trial) -> str | None:
        """Remove and return the scheduler's request for this trial: "pause", "stop" or None."""
        return self._requests.pop(trial, None)

    def _take_requests(self) -> dict[Trial, str]:
        requests, self._requests = self._requests, {}
        return requests

    def _has_request_to_end(self) -> bool:
        return self._ends
