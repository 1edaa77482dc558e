"""Keeps `Trial` objects in step with the engine's events, and passes those to the user's code."""

import os
import sys
from collections.abc import Callable
from typing import Any

from waypost import _core
from waypost._checkpoint import Checkpoint
from waypost._driver.hosting.callbacks import CallbackRunner
from waypost._driver.hosting.policy import (
    HostedResizer,
    HostedScheduler,
    HostedSearcher,
    HostedStopper,
)
from waypost._driver.hosting.user_code import UserCode
from waypost._policies.trial import Trial
from waypost._space.codec import bind_config, unbound
from waypost._trackers.callback import TrackerCallback
from waypost._util.errors import UsageError
from waypost._util.trial_error import rebuild_exception
from waypost._worker.resources import PlacementGroupFactory


class Host:
    """Runs the user's code for one search.

    Its public methods are the engine's hooks of those names.
    """

    def __init__(
        self,
        code: UserCode,
        path: str,
        space: dict[str, Any],
        settings: dict[str, Any],
        warn: Callable[[str], None],
    ) -> None:
        self._code, self._path, self._space, self._settings = code, path, space, settings
        self._trials: list[Trial] = []
        self._events_handled = 0
        self._is_set_up = False
        self._replayed = False
        hosted = settings["id"], warn
        self._stopper = self._scheduler = self._searcher = None
        if code.stop is not None:
            self._stopper = HostedStopper(code.stop, *hosted)
        if code.scheduler is not None and "class" in settings["scheduler"]:
            self._scheduler = HostedScheduler(code.scheduler, *hosted, self._trials)
        if code.search_alg is not None:
            code.search_alg._join(settings["id"], settings["seed"])
            constrained = [row[0] for row in settings.get("constraints", ())]
            self._searcher = HostedSearcher(code.search_alg, *hosted, space, constrained)
        self._policies = [each for each in (self._stopper, self._scheduler, self._searcher) if each]
        self._resizer = code.resizer and HostedResizer(code.resizer, settings, self._trials)
        self._total: int | None = None
        reporter = code.progress_reporter if settings["verbose"] else None
        self._callbacks = CallbackRunner(code.callbacks, reporter, self._trials, path, warn)
        self._trackers = [each for each in code.callbacks if isinstance(each, TrackerCallback)]
        for tracker in self._trackers:
            tracker._begin(settings["id"], path, warn)

    def decide(self, request: dict[str, Any]) -> str | None:
        trial = self._trials[request["trial"]]
        result = {**request["result"], "config": trial.config}
        if self._stopper and (self._stopper.stops(trial, result) or self._stopper.stops_all()):
            return "stopper"
        if self._scheduler and not request["must_stop"]:
            return self._scheduler.advise(trial, result, request["decision"])
        return None

    def choose(self, request: None) -> int | None:
        trial = self._scheduler.choose() if self._scheduler else None
        return trial._index if trial else None

    def resize(self, request: dict[str, Any]) -> Any:
        undrawn = sys.maxsize if self._total is None else self._total - len(self._trials)
        if limit := self._settings["max_concurrent_trials"]:
            undrawn = min(
                undrawn, max(0, limit - sum(not each.is_finished() for each in self._trials))
            )
        return self._resizer and self._resizer.resize(
            self._trials[request["trial"]], request, undrawn
        )

    def suggest(self, request: dict[str, Any]) -> Any:
        return self._searcher.suggest(request) if self._searcher else request["config"]

    def name_trial(self, request: dict[str, Any]) -> dict[str, str | None]:
        trial = self._new_trial(request["index"], {**request, "directory": request["id"]})
        name = _created_name(self._code.trial_name_creator, trial, "trial_name_creator")
        trial._name = name or trial._name
        directory = _created_name(self._code.trial_dirname_creator, trial, "trial_dirname_creator")
        return {"name": name, "directory": directory}

    def listen(self, request: dict[str, Any]) -> dict[str, Any]:
        self._replayed, self._total = request["replayed"], request.get("total")
        if not (self._replayed or self._is_set_up):
            self._is_set_up = True
            self._callbacks.set_up(self._settings, request["total"])
        for event in request["events"]:
            self._dispatch(event)
        requests = self._scheduler.take_requests() if self._scheduler else {"stop": [], "pause": []}
        if not self._replayed:
            for tracker in self._trackers:
                tracker._poll()
            self._callbacks.end_batch()
            if self._stopper and self._stopper.stops_all():
                requests["end"] = True
        return requests

    def finish(self, *, succeeded: bool, is_hurried: bool) -> None:
        try:
            for tracker in self._trackers:
                tracker._flush(is_hurried=is_hurried)
        finally:  # Ctrl-C skips only the wait.
            if succeeded:
                self._callbacks.finish()
            self._callbacks.store_states()
            if self._searcher:
                self._searcher.save(self._path)

    def close(self) -> None:
        for tracker in self._trackers:
            tracker._close()

    def _dispatch(self, event: dict[str, Any]) -> None:
        kind = event["event"]
        if kind == "created":
            self._trials.append(self._new_trial(event["trial"], event))
        trial = self._trials[event["trial"]]
        if kind == "result":
            event["result"]["config"] = trial.config
        elif kind == "ended" and "training_iteration" in trial.last_result:
            trial.last_result = {**trial.last_result, "done": True}
        for policy in self._policies:
            policy.on_event(self._events_handled, event, trial, self._replayed)
        self._events_handled += 1
        for tracker in self._trackers:
            tracker._on_event(event, trial, replayed=self._replayed)
        if handle := getattr(self, f"_on_{kind}", None):
            handle(trial, event)

    def _on_changed(self, trial: Trial, event: dict[str, Any]) -> None:
        trial.config = self._bound(event["config"])
        trial.evaluated_params = unbound(event["parameters"])

    def _on_started(self, trial: Trial, event: dict[str, Any]) -> None:
        trial.placement_group_factory = PlacementGroupFactory._of(event["resources"])
        self._fire("on_trial_start", trial)
        trial.status = Trial.RUNNING
        if event["restored"]:
            if event["result"]:
                trial.last_result = {**trial.last_result, **event["result"], "config": trial.config}
            self._fire("on_trial_restore", trial)

    def _on_result(self, trial: Trial, event: dict[str, Any]) -> None:
        result = event["result"]
        self._fire("on_trial_result", trial, result=(shown := dict(result)))
        trial.last_result = {**shown, **result, "experiment_tag": trial.experiment_tag}
        if event["is_first_report"]:
            trial._count(result)

    def _on_saved(self, trial: Trial, event: dict[str, Any]) -> None:
        checkpoint = Checkpoint._from_store(os.path.join(trial.path, event["name"]))
        self._fire("on_checkpoint", trial, checkpoint=checkpoint)
        trial.checkpoint = checkpoint
        self._fire("on_trial_save", trial)

    def _on_completed(self, trial: Trial, event: dict[str, Any]) -> None:
        trial.status, trial._error = Trial.TERMINATED, None
        self._fire("on_trial_complete", trial)

    def _on_failed(self, trial: Trial, event: dict[str, Any]) -> None:
        trial.num_failures += 1
        trial._error = rebuild_exception(str(trial), event["error"])
        if not event["retry"]:
            trial.status = Trial.ERROR
        self._fire("on_trial_recover" if event["retry"] else "on_trial_error", trial)

    def _on_status(self, trial: Trial, event: dict[str, Any]) -> None:
        trial.status = event["status"]

    def _fire(self, hook: str, trial: Trial, **details: Any) -> None:
        if not self._replayed:
            self._callbacks.fire(hook, trial, **details)

    def _new_trial(self, index: int, described: dict[str, Any]) -> Trial:
        return Trial(
            index=index,
            trial_id=described["id"],
            trainable_name=self._settings["trainable"],
            path=_core.trial_path(self._path, described["directory"]),
            config=self._bound(described["config"]),
            evaluated_params=unbound(described["parameters"]),
            name=described.get("name"),
        )

    def _bound(self, config: Any) -> Any:
        try:
            return bind_config(config, self._space)
        except UsageError:
            return unbound(config)  # The trial fails later, with an error that says why.


def _created_name(creator: Callable[[Trial], str] | None, trial: Trial, option: str) -> str | None:
    if creator is None:
        return None
    name = creator(trial)
    if not isinstance(name, str) or not name:
        raise UsageError(f"{option} must return a non-empty string, not {name!r}.")
    return str.__str__(name)
