"""Callbacks that record results."""

import pprint
from collections.abc import Collection, Mapping
from typing import Any

from waypost._callbacks.callback import Callback
from waypost._policies.trial import Trial
from waypost._util.classes import built_in, is_built_in


class LoggerCallback(Callback):
    """A callback with a hook for each thing that a log would record."""

    def log_trial_start(self, trial: Trial) -> None:
        """A trial starts, or goes on after a pause, a failure or a resume."""

    def log_trial_restore(self, trial: Trial) -> None:
        """After a start from a checkpoint."""

    def log_trial_save(self, trial: Trial) -> None:
        """`trial.checkpoint` is committed."""

    def log_trial_result(self, iteration: int, trial: Trial, result: dict[str, Any]) -> None:
        """A trial has reported. An iteration that runs again after a resume comes again."""

    def log_trial_end(self, trial: Trial, failed: bool = False) -> None:
        """A trial has finished, or failed for good."""

    def on_trial_start(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self.log_trial_start(trial)

    def on_trial_restore(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self.log_trial_restore(trial)

    def on_trial_save(self, iteration: int, trials: list[Trial], trial: Trial, **info: Any) -> None:
        self.log_trial_save(trial)

    def on_trial_result(
        self, iteration: int, trials: list[Trial], trial: Trial, result: dict[str, Any], **info: Any
    ) -> None:
        self.log_trial_result(iteration, trial, result)

    def on_trial_complete(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self.log_trial_end(trial, failed=False)

    def on_trial_error(
        self, iteration: int, trials: list[Trial], trial: Trial, **info: Any
    ) -> None:
        self.log_trial_end(trial, failed=True)


class _EngineLogger(LoggerCallback):
    """Stands for files that the engine writes. Passing one turns them on, whatever else is set."""

    def _runs_in_engine(self) -> bool:
        return is_built_in(type(self))  # A subclass has hooks of its own to call.


@built_in
class JsonLoggerCallback(_EngineLogger):
    """Turns on params.json and result.json."""


@built_in
class CSVLoggerCallback(_EngineLogger):
    """Turns on progress.csv."""


@built_in
class TBXLoggerCallback(_EngineLogger):
    """Turns on TensorBoard events."""


def pretty_print(result: Mapping[str, Any], exclude: Collection[str] | None = None) -> str:
    """A "key: value" line for each of a result's values, without its config."""
    hidden = {"config", *([exclude] if isinstance(exclude, str) else exclude or ())}
    return "".join(
        f"{key}: {value if isinstance(value, str) else pprint.pformat(value)}\n"
        for key, value in sorted(result.items())
        if key not in hidden and value is not None
    )
