"""A running trial whose trainable is a class."""

import contextlib
import signal
from typing import Any, NoReturn

from waypost._util import random_state
from waypost._util.classes import overrides
from waypost._util.errors import UsageError
from waypost._util.metric_values import simplify
from waypost._util.paths import removed_unless_taken
from waypost._worker import class_state
from waypost._worker.session import Session
from waypost._worker.trainable import Trainable

# The instance that the last trial left in a reused worker, if any.
_kept: list[Trainable] = []


class ClassSession(Session):
    def run(self, kind: type[Trainable], config: dict[str, Any]) -> None:
        trainable = _reused(config) or kind(config)
        try:
            self._train(trainable, saves=overrides(kind, Trainable, "save_checkpoint"))
        except BaseException:
            with contextlib.suppress(Exception):
                trainable.stop()
            raise
        if self.start["reuse"] and overrides(kind, Trainable, "reset_config"):
            _kept.append(trainable)
        else:
            trainable.stop()

    def _train(self, trainable: Trainable, *, saves: bool) -> None:
        if self.checkpoint:
            trainable._waypost_load(self.checkpoint, self._stored_cursor.get("counters", {}))
        if states := self._stored_cursor.get("random"):
            random_state.set_plain_global_states(states)
        self._begin_own_stream()
        if saves:
            self._defer_signals()
            self._client.announce_tracking()
        stop = False
        while not stop:
            if self._probe:
                attributes = {f"self.{k}": v for k, v in vars(trainable).items() if k[0] != "_"}
                self._probe.note_variables(trainable.iteration + 1, attributes, set())
            metrics = trainable._waypost_take_step()
            self._check_donor_settings()
            self._forget_snapshot()
            stop, _ = self._client.report(metrics, simplify, tracked=saves, can_pause=saves)
            if saves:
                stop, save = self._client.save_point(trainable.iteration, scored=True)
                if save:
                    self._save(trainable)

    def _save(self, trainable: Trainable) -> None:
        with removed_unless_taken(self.new_staging_directory()) as directory:
            checkpoint = class_state.capture(trainable, directory)
            if self._probe:
                self._probe.note_state(trainable.iteration, checkpoint._given_dict())
            cursor = {
                "counters": trainable._waypost_counters(),
                "random": random_state.plain_global_states(),
            }
            with checkpoint._source() as source:
                self._client.save(source, cursor)

    def _check_caller(self) -> NoReturn:
        raise UsageError(
            "tune.report, track and steps are for functions. A Trainable returns its metrics from "
            "step(), and its state from save_checkpoint()."
        )


def _reused(config: dict[str, Any]) -> Trainable | None:
    if not _kept:
        return None
    trainable = _kept.pop()
    if trainable.reset(config):
        return trainable
    trainable.stop()
    return None


def clean_up_kept(seconds: float) -> None:
    """Stop the kept instance. SIGALRM kills the process if that takes over `seconds`."""
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    signal.setitimer(signal.ITIMER_REAL, seconds)
    while _kept:
        _kept.pop().stop()
