"""Stoppers and schedulers that are written in Python."""

from collections.abc import Callable
from typing import Any

from waypost._driver.hosting.policy import Hosted
from waypost._policies.schedulers.base import TrialScheduler
from waypost._policies.schedulers.resource_changing import ResourceChangingScheduler
from waypost._policies.stoppers import Stopper
from waypost._policies.trial import Trial
from waypost._policies.tune_controller import TuneController
from waypost._util.errors import UsageError
from waypost._util.metric_values import flatten
from waypost._worker.resources import PlacementGroupFactory, plain_resources

_ADVICE = {"CONTINUE": "continue", "NOOP": "continue", "PAUSE": "pause", "STOP": "stop"}


class HostedStopper(Hosted):
    _policy: Stopper

    def stops(self, trial: Trial, result: dict[str, Any]) -> bool:
        return bool(self._policy(trial.trial_id, dict(result)))

    def stops_all(self) -> bool:
        return bool(self._policy.stop_all())

    def _handle(self, event: dict[str, Any], trial: Trial, replayed: bool) -> None:
        if replayed and not self._is_known and event["event"] == "result" and event["is_news"]:
            self.stops(trial, event["result"])


class HostedScheduler(Hosted):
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
        self._held_by_hand: set[Trial] = set()

    def advise(self, trial: Trial, result: dict[str, Any], built_in_decision: str) -> str:
        self._controller._built_in_decision = built_in_decision.upper()
        answer = self._policy.on_trial_result(self._controller, trial, flatten(result))
        if not isinstance(answer, str) or answer not in _ADVICE:
            raise UsageError(
                f"{type(self._policy).__name__}.on_trial_result returned {answer!r}. Return "
                "TrialScheduler.CONTINUE, PAUSE, STOP or NOOP."
            )
        requested = self._controller._requests.pop(trial, None)
        return "stop" if answer == "STOP" else requested or _ADVICE[answer]

    def choose(self) -> Trial | None:
        controller = self._controller
        controller._hidden = self._held_by_hand
        chosen = self._policy.choose_trial_to_run(controller)
        controller._hidden = set()
        if not (chosen is None or isinstance(chosen, Trial)):
            raise UsageError(f"choose_trial_to_run returned {chosen!r}. Return a trial or None.")
        is_waiting = chosen and chosen.status in (Trial.PENDING, Trial.PAUSED)
        if is_waiting and chosen not in self._held_by_hand and chosen not in controller._requests:
            return chosen
        pending = (trial for trial in controller._trials if trial.status == Trial.PENDING)
        return next((trial for trial in pending if trial not in controller._requests), None)

    def take_requests(self) -> dict[str, Any]:
        requests, self._controller._requests = self._controller._requests, {}
        self._asked_to_pause.update(trial for trial, wish in requests.items() if wish == "pause")
        by_kind = {
            kind: [trial._index for trial, wish in requests.items() if wish == kind]
            for kind in ("stop", "pause")
        }
        return {**by_kind, "end": self._controller._ends}

    def _handle(self, event: dict[str, Any], trial: Trial, replayed: bool) -> None:
        kind, policy = event["event"], self._policy
        if kind == "status":
            is_by_hand = event["held"] and trial not in self._asked_to_pause
            (self._held_by_hand.add if is_by_hand else self._held_by_hand.discard)(trial)
        elif kind == "chosen":
            self._asked_to_pause.discard(trial)
            if replayed and not self._is_known and self.choose() is not trial:
                self._note_mismatch(f"did not choose trial {trial.trial_id} to run")
        elif kind == "result" and replayed and not self._is_known:
            recorded = event["advice"]
            if recorded in _ADVICE.values():
                advice = self.advise(trial, event["result"], recorded)
                if advice != recorded:
                    self._note_mismatch(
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
        if not self._is_known:
            hook(self._controller, *arguments)


class HostedResizer:
    def __init__(
        self, policy: ResourceChangingScheduler, settings: dict[str, Any], trials: list[Trial]
    ) -> None:
        self._policy = policy
        self._controller = TuneController(policy, trials)
        policy.set_search_properties(settings["metric"], settings["mode"])
        self._controller._ranks = (settings.get("workers") or {}).get("min", 1)
        usual = settings["resources"]
        policy.base_trial_resources = PlacementGroupFactory._of(usual) if usual else None

    def resize(self, trial: Trial, request: dict[str, Any], undrawn: int) -> Any:
        policy, controller = self._policy, self._controller
        controller._capacity, controller._undrawn = request["capacity"], undrawn
        policy.base_trial_resources = policy.base_trial_resources or trial.placement_group_factory
        result = flatten({**request["result"], "config": trial.config})
        wanted = policy._function(controller, trial, result, policy) if policy._function else None
        return None if wanted is None else plain_resources(wanted)
