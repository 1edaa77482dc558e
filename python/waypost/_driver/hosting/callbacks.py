"""Calls callbacks and the progress reporter, in passes of one event each."""

import os
import time
from collections import Counter
from collections.abc import Callable
from typing import Any

from waypost import _core
from waypost._callbacks.callback import Callback
from waypost._callbacks.loggers import LoggerCallback
from waypost._callbacks.reporters import ProgressReporter
from waypost._checkpoint import Checkpoint
from waypost._policies.trial import Trial
from waypost._util.classes import overrides
from waypost._util.errors import WaypostError

_STATE_NAME = "callbacks.tar"
_STORING_SHARE = 0.05  # The most of the search's time that storing the states may take.
_IDLE_PASS_SECONDS = 1


def follows_checkpoints(callback: Callback) -> bool:
    """Whether the callback overrides a hook that is called for each checkpoint."""
    base = LoggerCallback if isinstance(callback, LoggerCallback) else Callback
    hooks = ("on_checkpoint", "on_trial_save", "log_trial_save")
    return overrides(type(callback), base, *(name for name in hooks if hasattr(base, name)))


class CallbackRunner:
    """Calls the callbacks' hooks, and stores their states for a resume.

    A pass is the calls from `on_step_begin` to `on_step_end`.
    """

    def __init__(
        self,
        callbacks: list[Callback],
        reporter: ProgressReporter | None,
        trials: list[Trial],
        experiment: str,
        warn: Callable[[str], None],
    ) -> None:
        self._callbacks = callbacks
        self._reporter = reporter
        self._trials = trials
        self._state_path = os.path.join(experiment, _STATE_NAME)
        self._warn = warn
        self._iteration = 0
        self._pass_trial: Trial | None = None  # The trial of the open pass, if one is open.
        self._passed_at = time.monotonic()
        self._store_due = 0.0
        self._store_error = ""
        self._is_stored = True
        seen: Counter[str] = Counter()
        self._stateful = {}
        for callback in callbacks:
            if overrides(type(callback), Callback, "get_state"):
                seen[name := type(callback).__name__] += 1
                self._stateful[f"{name} {seen[name]}"] = callback

    def set_up(self, settings: dict[str, Any], total: int | None) -> None:
        self._load_states()
        for callback in self._callbacks:
            callback.setup(
                stop=settings["stop"] or {},
                num_samples=settings["num_samples"],
                total_num_samples=total,
            )
        if self._reporter:
            has_several = isinstance(settings["metric"], list) or isinstance(settings["mode"], list)
            self._reporter._constraints = settings.get("constraints", [])
            self._reporter.setup(
                start_time=time.time(),
                total_samples=total,
                metric=None if has_several else settings["metric"],
                mode=None if has_several else settings["mode"],
            )

    def fire(self, hook: str, trial: Trial, **details: Any) -> None:
        """Call a hook of every callback.

        Each event opens a new pass, except that a trial's completion or save joins the pass of the
        event that led to it.
        """
        if self._pass_trial is not trial or hook not in ("on_trial_complete", "on_trial_save"):
            self.end_pass()
            self._call("on_step_begin")
            self._pass_trial = trial
        if hook != "on_checkpoint":
            self._call(hook, trial=trial, **details)
            return
        try:
            self._call(hook, trial=trial, **details)
        except Exception as error:
            self._warn(f"on_checkpoint raised {error!r}. The checkpoint is kept all the same.")

    def end_pass(self) -> None:
        if self._pass_trial is not None:
            self._pass_trial = None
            self._finish_pass()

    def end_batch(self) -> None:
        """Close the pass and report progress.

        Call this after each batch of events, even an empty one.
        """
        self.end_pass()
        if time.monotonic() - self._passed_at >= _IDLE_PASS_SECONDS:
            self._call("on_step_begin")
            self._finish_pass()
        if time.monotonic() >= self._store_due:
            self.store_states()
        self._report(done=False)

    def finish(self) -> None:
        for callback in self._callbacks:
            callback.on_experiment_end(trials=self._trials)
        self._is_stored = False
        self._report(done=True)

    def store_states(self) -> None:
        if self._is_stored or not self._stateful:
            return
        began, self._is_stored = time.monotonic(), True
        states = {key: callback.get_state() for key, callback in self._stateful.items()}
        try:
            _core.replace_file(self._state_path, Checkpoint.from_dict(states).to_bytes())
        except WaypostError as error:
            # Each attempt names another temporary file, so the first error stands for them all.
            self._store_error = self._store_error or str(error)
            self._warn(f"The callbacks' state was not stored. {self._store_error}")
        self._store_due = began + (time.monotonic() - began) / _STORING_SHARE

    def _load_states(self) -> None:
        if not (self._stateful and os.path.isfile(self._state_path)):
            return
        try:
            with open(self._state_path, "rb") as file:
                states = Checkpoint.from_bytes(file.read()).to_dict()
        except WaypostError as error:
            self._warn(f"The callbacks start afresh, since {self._state_path} is damaged. {error}")
            return
        for key, callback in self._stateful.items():
            if states.get(key) is not None:
                callback.set_state(states[key])

    def _finish_pass(self) -> None:
        self._iteration += 1
        self._passed_at = time.monotonic()
        self._is_stored = False
        self._call("on_step_end")

    def _call(self, hook: str, **details: Any) -> None:
        for callback in self._callbacks:
            getattr(callback, hook)(iteration=self._iteration, trials=self._trials, **details)

    def _report(self, *, done: bool) -> None:
        if self._reporter and self._reporter.should_report(self._trials, done=done):
            self._reporter.report(self._trials, done)
