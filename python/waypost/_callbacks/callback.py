"""The base class of the user's callbacks, which follow a search from the driver."""

from typing import Any

from waypost._checkpoint import Checkpoint
from waypost._policies.trial import Trial


class Callback:
    """Hooks that follow a search, for `RunConfig(callbacks=[...])`. Override any of them.

    They are called with keywords, on the thread that called `fit`, while the search waits.
    `iteration` counts passes of the search's loop from 0, with one event in each.
    """

    def setup(
        self,
        stop: Any = None,
        num_samples: int | None = None,
        total_num_samples: int | None = None,
        **info: Any,
    ) -> None:
        """Before the first pass of each run."""

    def on_step_begin(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        """A pass begins."""

    def on_step_end(self, iteration: int, trials: list[Trial], **info: Any) -> None:
        """A pass has ended, and `iteration` has gone up by one."""

    def on_trial_start(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        """A trial starts, or goes on after a pause, a failure or a resume."""

    def on_trial_restore(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        """After a start from a checkpoint."""

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        """A trial has reported, and `trial.last_result` is still the result before."""

    def on_checkpoint(
        self, iteration: int, trials: list[Trial], trial: Trial, checkpoint: Checkpoint, **info: Any
    ) -> None:
        """A checkpoint is committed, and retention has not deleted what it replaces yet."""

    def on_trial_save(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        """After `on_checkpoint`, with `trial.checkpoint` set."""

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        """A trial has finished or been stopped, and its checkpoints are committed."""

    def on_trial_recover(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        """A trial has failed, and will be tried again."""

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        """A trial has failed for good."""

    def on_experiment_end(self, trials: list[Trial], **info: Any) -> None:
        """The run is over, finished or not."""

    def get_state(self) -> Any:
        """What `set_state` is to get when the search is resumed."""
        return None

    def set_state(self, state: Any) -> None:
        """Before `setup`, if a state was stored."""

    def _runs_in_engine(self) -> bool:
        """Whether the engine does this callback's work, so that its hooks are never called."""
        return False
