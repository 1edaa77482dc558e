"""Adapts schedulers, searchers and stoppers that are written in Python to the engine's events.

A resume replays the journal's events to each policy, so a policy needs no stored form.
"""

import contextlib
import os
from collections.abc import Callable, Mapping
from typing import Any

from waypost._core import Tagged
from waypost._policies.schedulers.base import TrialScheduler
from waypost._policies.schedulers.resizing import ResourceChangingScheduler
from waypost._policies.searchers.base import STATE_FILE, Searcher
from waypost._policies.stoppers import Stopper
from waypost._policies.trial import Trial
from waypost._policies.tune_controller import TuneController
from waypost._space.codec import unbound
from waypost._space.given_values import GivenValues
from waypost._util.errors import UsageError
from waypost._util.metric_values import flatten
from waypost._worker.resources import PlacementGroupFactory, plain_resources

# The attribute on a policy that holds an experiment's id and the number of its events handled.
# Pickled policies contain this name, so it cannot change.
_EVENT_COUNT_ATTRIBUTE = "_waypost_heard"
_ADVICE = {"CONTINUE": "continue", "NOOP": "continue", "PAUSE": "pause", "STOP": "stop"}


def has_been_used(policy: object) -> bool:
    return hasattr(policy, _EVENT_COUNT_ATTRIBUTE)


class HostedPolicy:
    """Passes an experiment's events to a policy, and counts them on the policy object itself.

    A policy that is reused for a resume in the same process is thus not given an event twice.
    """

    def __init__(self, policy: object, experiment_id: str, warn: Callable[[str], None]) -> None:
        self._policy = policy
        self._experiment_id = experiment_id
        self._warn = warn
        known, count = getattr(policy, _EVENT_COUNT_ATTRIBUTE, (None, 0))
        self._events_handled: int = count if known == experiment_id else 0
        if known != experiment_id and hasattr(policy, "_forget_trials"):
            policy._forget_trials()
        self._is_repeat = False  # Whether the policy was given the present event before.
        self._has_warned = False

    def on_event(self, number: int, event: dict[str, Any], trial: Trial, replayed: bool) -> None:
        self._is_repeat = number < self._events_handled
        self._handle(event, trial, replayed)
        if not self._is_repeat:
            with contextlib.suppress(AttributeError):
                setattr(self._policy, _EVENT_COUNT_ATTRIBUTE, (self._experiment_id, number + 1))

    def _handle(self, event: dict[str, Any], trial: Trial, replayed: bool) -> None:
        raise NotImplementedError

    def _warn_of_mismatch(self, what: str) -> None:
        if not self._has_warned:
            self._has_warned = True
            self._warn(
                f"When the resume replayed its calls, {type(self._policy).__name__} {what}. Its "
                "recorded answers are used instead. Seed its random numbers to make a resume "
                "exact."
            )


class HostedStopper(HostedPolicy):
    _policy: Stopper

    def stops(self, trial: Trial, result: dict[str, Any]) -> bool:
        return bool(self._policy(trial.trial_id, dict(result)))

    def stops_all(self) -> bool:
        return bool(self._policy.stop_all())

    def _handle(self, event: dict[str, Any], trial: Trial, replayed: bool) -> None:
        if (
            replayed
            and not self._is_repeat
            and event["event"] == "result"
            and event["is_first_report"]
        ):
            self.stops(trial, event["result"])


class HostedScheduler(HostedPolicy):
    _policy: TrialScheduler

    def __init__(
        self,
        policy: TrialScheduler,
        experiment_id: str,
        warn: Callable[[str], None],
        trials: list[Trial],
    ) -> None:
        super().__init__(policy, experiment_id, warn)
        self._controller = TuneController(policy, trials)
        self._added: set[Trial] = set()
        self._asked_to_pause: set[Trial] = set()
        self._paused_by_user: set[Trial] = set()

    def advise(self, trial: Trial, result: dict[str, Any], built_in_decision: str) -> str:
        self._controller._note_engine_decision(built_in_decision)
        answer = self._policy.on_trial_result(self._controller, trial, flatten(result))
        if not isinstance(answer, str) or answer not in _ADVICE:
            raise UsageError(
                f"{type(self._policy).__name__}.on_trial_result returned {answer!r}. Return "
                "TrialScheduler.CONTINUE, PAUSE, STOP or NOOP."
            )
        requested = self._controller._take_request(trial)
        return "stop" if answer == "STOP" else requested or _ADVICE[answer]

    def choose(self) -> Trial | None:
        controller = self._controller
        with controller._hiding(self._paused_by_user):
            chosen = self._policy.choose_trial_to_run(controller)
        if not (chosen is None or isinstance(chosen, Trial)):
            raise UsageError(f"choose_trial_to_run returned {chosen!r}. Return a trial or None.")
        if (
            chosen is not None
            and chosen.status in (Trial.PENDING, Trial.PAUSED)
            and chosen not in self._paused_by_user
            and not controller._has_request(chosen)
        ):
            return chosen
        pending = (trial for trial in controller.get_trials() if trial.status == Trial.PENDING)
        return next((trial for trial in pending if not controller._has_request(trial)), None)

    def take_requests(self) -> dict[str, Any]:
        requests = self._controller._take_requests()
        self._asked_to_pause.update(trial for trial, verb in requests.items() if verb == "pause")
        by_kind = {
            kind: [trial._index for trial, verb in requests.items() if verb == kind]
            for kind in ("stop", "pause")
        }
        return {**by_kind, "end": self._controller._has_request_to_end()}

    def _handle(self, event: dict[str, Any], trial: Trial, replayed: bool) -> None:
        kind, policy = event["event"], self._policy
        if kind == "status":
            is_by_user = event["held"] and trial not in self._asked_to_pause
            (self._paused_by_user.add if is_by_user else self._paused_by_user.discard)(trial)
        elif kind == "chosen":
            self._asked_to_pause.discard(trial)
            if replayed and not self._is_repeat and self.choose() is not trial:
                self._warn_of_mismatch(f"did not choose trial {trial.trial_id} to run")
        elif kind == "result" and replayed and not self._is_repeat:
            recorded = event["advice"]
            if recorded in _ADVICE.values():
                advice = self.advise(trial, event["result"], recorded)
                if advice != recorded:
                    self._warn_of_mismatch(
                        f"said {advice}, not {recorded}, for trial {trial.trial_id}"
                    )
        elif kind in ("ended", "failed") and trial in self._added:
            self._added.remove(trial)
            if kind == "failed":
                self._call(policy.on_trial_error, trial)
            elif trial.status == Trial.RUNNING:
                self._call(policy.on_trial_complete, trial, flatten(trial.last_result))
            else:
                self._call(policy.on_trial_remove, trial)
            if event.get("retry"):
                self._add(trial)
        elif kind in ("created", "reopened"):
            self._add(trial)

    def _add(self, trial: Trial) -> None:
        self._added.add(trial)
        self._call(self._policy.on_trial_add, trial)

    def _call(self, hook: Callable[..., None], *arguments: Any) -> None:
        if not self._is_repeat:
            hook(self._controller, *arguments)


class HostedResizer:
    def __init__(
        self, policy: ResourceChangingScheduler, settings: dict[str, Any], trials: list[Trial]
    ) -> None:
        self._policy = policy
        ranks = (settings.get("workers") or {}).get("min", 1)
        self._controller = TuneController(policy, trials, ranks_per_trial=ranks)
        policy.set_search_properties(settings["metric"], settings["mode"])
        usual = settings["resources"]
        policy.base_trial_resources = PlacementGroupFactory._of(usual) if usual else None

    def resize(self, trial: Trial, request: dict[str, Any], undrawn: int) -> Any:
        policy, controller = self._policy, self._controller
        controller._note_capacity(request["capacity"], undrawn)
        policy.base_trial_resources = policy.base_trial_resources or trial.placement_group_factory
        result = flatten({**request["result"], "config": trial.config})
        wanted = policy._function(controller, trial, result, policy) if policy._function else None
        return None if wanted is None else plain_resources(wanted)


class HostedSearcher(HostedPolicy):
    _policy: Searcher

    def __init__(
        self,
        policy: Searcher,
        experiment_id: str,
        warn: Callable[[str], None],
        space: dict[str, Any],
        constrained: list[str],
    ) -> None:
        super().__init__(policy, experiment_id, warn)
        self._values = GivenValues(space)
        self._constrained = constrained
        # Each one's latest values of the constraints' metrics, which not every report has.
        self._unfinished: dict[Trial, dict[str, Any]] = {}

    def suggest(self, request: dict[str, Any]) -> Any:
        suggestion = self._policy.suggest(request["id"])
        if suggestion is None:
            return None
        if isinstance(suggestion, Mapping):
            return self._values.merge(request["config"], suggestion)
        if isinstance(suggestion, str) and suggestion == Searcher.FINISHED:
            return "finished"
        raise UsageError(
            f"{type(self._policy).__name__}.suggest returned {suggestion!r}. Return a dict, None "
            "or Searcher.FINISHED."
        )

    def save(self, experiment: str) -> None:
        # A failure is ignored: the file is for warm starts, and a resume needs only the journal.
        with contextlib.suppress(Exception):
            self._policy.save(os.path.join(experiment, STATE_FILE))

    def _handle(self, event: dict[str, Any], trial: Trial, replayed: bool) -> None:
        kind = event["event"]
        if kind == "created" and event["drawn"]:
            if self._is_repeat or not replayed or self._suggest_again(trial, event["config"]):
                self._unfinished[trial] = {}
        elif trial not in self._unfinished:
            return
        elif kind == "result":
            result = flatten(event["result"])
            self._unfinished[trial] |= {k: result[k] for k in self._constrained if k in result}
            if event["is_first_report"] and event["decision"] != "stop" and not self._is_repeat:
                self._policy.on_trial_result(trial.trial_id, result)
        elif kind == "ended" or (kind == "failed" and not event["retry"]):
            latest = self._unfinished.pop(trial)
            has_result = kind == "ended" and "training_iteration" in trial.last_result
            last = latest | flatten(trial.last_result) if has_result else None
            if not self._is_repeat:
                self._policy.on_trial_complete(trial.trial_id, result=last, error=kind == "failed")

    def _suggest_again(self, trial: Trial, recorded: Any) -> bool:
        """Replay a suggestion, and return whether the searcher gave a config for the trial."""
        self._policy._expect(trial.config)
        config = self.suggest({"id": trial.trial_id, "config": recorded})
        self._policy._expect(None)
        if repr(unbound(config)) != repr(unbound(recorded)):
            self._warn_of_mismatch(f"suggested another config for trial {trial.trial_id}")
        return isinstance(config, dict | Tagged)
