"""The base of the trackers' callbacks, which turns a search's events into one run for each trial.

On a resume it is also given the events in the journal. So whatever a tracker has missed, through
its own failure or a kill of the driver, is sent then.
"""

import hashlib
import math
import os
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from waypost import _core
from waypost._callbacks.loggers import LoggerCallback
from waypost._policies.trial import Trial
from waypost._trackers.outbox import Outbox
from waypost._trackers.runs import Backend, Row, Status, Update, plain_config, run_key
from waypost._trackers.secret import Secret, redacted
from waypost._util import checks, user_warnings
from waypost._util.log import logger
from waypost._util.metric_values import flatten

_SLOW_SECONDS = 30
_QUIET_WAIT_SECONDS = 10  # A longer wait at the end is announced. After a signal, there is none.
_MAX_ERROR_LENGTH = 600
_LARGEST = sys.float_info.max
_NOT_METRICS = ("config", "done", "should_checkpoint", "pid", "timestamp")


@dataclass
class Target:
    """Where a callback sends to."""

    open_backend: Callable[[], Backend]  # It is pickled, and called in the sender's process.
    address: tuple[Any, ...]  # Another address gets all the runs again.
    variables: dict[str, str]  # For the sender's environment.


@dataclass
class _Search:
    """A callback's state while a search runs."""

    id: str
    outbox: Outbox
    address: str
    warn: Callable[[str], None]
    is_repeat: bool = False  # Whether the result at hand is of an iteration that ran before.
    warned: set[str] = field(default_factory=set)


class TrackerCallback(LoggerCallback):
    _tracker: str  # Its name in messages.
    _library: str
    _key_variable: str  # Where its library looks for credentials.
    _step_keys: tuple[str, ...] = ("training_iteration",)

    def __init__(self, upload_timeout: float, secrets: list[Secret]) -> None:
        self._upload_timeout = checks.seconds("upload_timeout", upload_timeout) or math.inf
        self._secrets = secrets
        self._search: _Search | None = None
        self._receipts: dict[str, dict[str, str]] = {}  # By address, and then by run.

    def log_trial_start(self, trial: Trial) -> None:
        self._open_run(trial)

    def log_trial_result(self, iteration: int, trial: Trial, result: dict[str, Any]) -> None:
        if self._search and not self._search.is_repeat:
            self._search.outbox.add(self._opened(trial), self._row(result))

    def log_trial_end(self, trial: Trial, failed: bool = False) -> None:
        self._end_run(trial, "failed" if failed else "finished")

    def get_state(self) -> Any:
        if self._search:
            return {self._search.address: self._search.outbox.receipts()}
        return self._receipts

    def set_state(self, state: Any) -> None:
        self._receipts = state

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_search": None, "_receipts": {}}

    def _target(self, experiment: str) -> Target:
        raise NotImplementedError

    def _config_of(self, trial: Trial) -> dict[str, Any]:
        return plain_config(trial.config)

    def _metrics_of(self, result: Mapping[str, Any]) -> dict[str, Any]:
        return flatten({key: each for key, each in result.items() if key not in _NOT_METRICS})

    # The driver calls the next five.

    def _begin(self, experiment_id: str, path: str, warn: Callable[[str], None]) -> None:
        target = self._target(path)
        address = hashlib.sha256(repr(target.address).encode()).hexdigest()
        outbox = Outbox(target.open_backend, target.variables, self._upload_timeout)
        self._search, self._receipts = _Search(experiment_id, outbox, address, warn), {}

    def _on_event(self, event: dict[str, Any], trial: Trial, *, replayed: bool) -> None:
        """Comes before the event's hook. A replayed event has no hook."""
        assert self._search
        kind = event["event"]
        if kind == "result":
            self._search.is_repeat = not event["is_first_report"]
        elif kind == "saved":
            checkpoint = os.path.join(trial.path, event["name"])
            self._search.outbox.change(self._opened(trial), checkpoint=checkpoint)
        if not replayed:
            return
        if kind == "started":
            self._open_run(trial)
        elif kind == "result" and event["is_first_report"]:
            # A subclass may filter or rename the metrics there.
            self.log_trial_result(0, trial, dict(event["result"]))
        elif kind == "completed" or (kind == "failed" and not event["retry"]):
            self._end_run(trial, "finished" if kind == "completed" else "failed")

    def _poll(self) -> None:
        """Start to send, now that the journal is replayed, and pass on any trouble."""
        assert self._search
        outbox = self._search.outbox
        outbox.start(self._receipts.get(self._search.address, {}))
        for message in outbox.take_warnings():
            self._warn_once(message, message)
        goes_on = "The search goes on, and its results are sent when that is possible."
        if outbox.failures > 1:  # A single failure that the next try mends is not worth a word.
            self._warn_once("failed", f"Logging to {self._tracker} fails. {goes_on} {self._why()}")
        elif outbox.seconds_unanswered() > _SLOW_SECONDS:
            silence = f"{self._tracker} has not answered for {_SLOW_SECONDS:g} s."
            self._warn_once("slow", f"{silence} {goes_on} Check its server.")

    def _flush(self, *, is_hurried: bool) -> None:
        assert self._search
        self._search.warn = lambda text: logger.warning("%s", text)  # The display has closed.
        outbox, limit = self._search.outbox, self._upload_timeout
        outbox.start(self._receipts.get(self._search.address, {}))
        incomplete = outbox.flush(min(limit, _QUIET_WAIT_SECONDS))
        if outbox.is_sending() and limit > _QUIET_WAIT_SECONDS and not is_hurried:
            waiting = f"Waiting up to {limit:g} s for {self._tracker}. Ctrl-C skips that."
            self._warn_once("waiting", waiting)
            incomplete = outbox.flush(limit - _QUIET_WAIT_SECONDS)
        for message in outbox.take_warnings():
            self._warn_once(message, message)
        if incomplete:
            advice = "" if is_hurried else "Check its server, or raise upload_timeout."
            why = self._why() if outbox.failures else advice
            user_warnings.warn_of_input(
                "tracker",
                f"{self._tracker} lacks results of {incomplete} of the trials. The experiment has "
                f"them all, and resuming it sends the rest. {why}".rstrip(),
                self._library,
            )

    def _close(self) -> None:
        if self._search:
            self._search.outbox.close()
            self._receipts, self._search = self.get_state(), None

    def _key(self, trial: Trial) -> str:
        assert self._search
        return run_key(self._search.id, trial.trial_id, "callback")

    def _open_run(self, trial: Trial) -> None:
        if self._search:
            config = self._config_of(trial)
            state = Update(self._key(trial), str(trial), trial.path, config, None, "running", [])
            self._search.outbox.open_run(state)

    def _opened(self, trial: Trial) -> str:
        assert self._search
        if (key := self._key(trial)) not in self._search.outbox:
            self._open_run(trial)
        return key

    def _end_run(self, trial: Trial, status: Status) -> None:
        if self._search:
            self._search.outbox.change(self._opened(trial), status=status)

    def _row(self, result: Mapping[str, Any]) -> Row:
        # A trial may report any of these keys itself, with any value.
        steps = (result[key] for key in self._step_keys if key in result)
        step = next((int(each) for each in steps if _is_between(each, 0, 2**62)), 0)
        stamp = result.get("timestamp")
        values = {
            key: int(value) if _is_whole(value) else float(value)
            for key, value in self._metrics_of(result).items()
            if isinstance(value, float) or _is_between(value, -_LARGEST, _LARGEST)
        }
        return Row(step, stamp if stamp and _is_between(stamp, 1e9, 1e10) else time.time(), values)

    def _why(self) -> str:
        assert self._search
        error = redacted(self._search.outbox.last_error or "", (s.text for s in self._secrets))
        why = f"Check its address, credentials and settings: {error[:_MAX_ERROR_LENGTH]}"
        if any(each.was_dropped for each in self._secrets):
            why += f" The experiment does not store credentials, so set {self._key_variable}."
        return why

    def _warn_once(self, topic: str, message: str) -> None:
        assert self._search
        if topic not in self._search.warned:
            self._search.warned.add(topic)
            if text := _core.word_warning("tracker", self._library, message)[1]:
                self._search.warn(text)


def _is_whole(value: float) -> bool:
    return isinstance(value, int) and abs(value) <= sys.maxsize


def _is_between(value: Any, low: float, high: float) -> bool:
    return isinstance(value, int | float) and low <= value <= high
