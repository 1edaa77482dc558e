"""The search, as a scheduler sees it."""

from waypost._policies.trial import Trial


class TuneController:
    """What a scheduler may ask of the search."""

    def __init__(self, scheduler: object, trials: list[Trial]) -> None:
        self._scheduler = scheduler
        self._trials = trials
        self._hidden: set[Trial] = set()
        self._built_in_decision = "CONTINUE"
        self._requests: dict[Trial, str] = {}
        self._ends = False
        self._capacity: dict[str, float] = {}
        self._undrawn = 0
        self._ranks = 1  # Of each trial.

    @property
    def _resource_updater(self) -> "TuneController":
        """Where the allocation functions of Ray's examples look for the next two."""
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
