"""Other libraries' searches on tasks with curves, each through its own public calls."""

import datetime
import math
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from curve_tasks import CurveTask
from sampler_drivers import StudyDriver, labels


class Peer(Protocol):
    def begin(self) -> tuple[Any, list[Any]]:
        """A new trial's handle, and its parameters' values."""

    def goes_on(self, trial: Any, losses: list[float], is_last: bool) -> bool:
        """Takes the losses so far, and ends the trial if it returns False."""


class OptunaPeer:
    def __init__(
        self, sampler: str, first_rung: int | None, task: CurveTask, seed: int, slots: int
    ) -> None:
        import optuna

        self.states = optuna.trial.TrialState
        self.driver = StudyDriver("optuna", task.parameters, seed)
        self.driver.study = optuna.create_study(
            study_name=str(seed),  # Hyperband's brackets are drawn from it.
            sampler=optuna.samplers.GPSampler(seed=seed)
            if sampler == "gp"
            else optuna.samplers.TPESampler(seed=seed, constant_liar=slots > 1),
            pruner=optuna.pruners.HyperbandPruner(first_rung, task.max_t)
            if first_rung
            else optuna.pruners.NopPruner(),
        )
        self.prunes = first_rung is not None

    def begin(self) -> tuple[Any, list[Any]]:
        values = self.driver.ask()
        return self.driver.trial, values

    def goes_on(self, trial: Any, losses: list[float], is_last: bool) -> bool:
        if is_last:
            lowest = float(np.nanmin([*losses, math.inf]))
            if math.isfinite(lowest):
                self.driver.study.tell(trial, lowest)
            else:
                self.driver.study.tell(trial, state=self.states.FAIL)
            return False
        if self.prunes:
            trial.report(losses[-1], len(losses))
            if trial.should_prune():
                self.driver.study.tell(trial, state=self.states.PRUNED)
                return False
        return True


class SyneTunePeer:
    def __init__(self, first_rung: int, task: CurveTask, seed: int) -> None:
        from syne_tune import config_space
        from syne_tune.backend.trial_status import Trial
        from syne_tune.optimizer.baselines import ASHACQR

        def domain(kind: str, *bounds: Any) -> Any:
            if kind == "category":
                return config_space.choice(labels(*bounds))
            if kind == "integer":
                return config_space.randint(0, bounds[0] - 1)
            return config_space.uniform(*bounds)

        self.space = {name: domain(*parameter) for name, parameter in task.parameters.items()}
        self.scheduler = ASHACQR(
            self.space, "loss", "epoch", task.max_t, random_seed=seed, grace_period=first_rung
        )
        self.new_trial = Trial
        self.trials = 0
        # Its model takes no NaN, so a diverged trial reports a poor loss.
        self.poor_loss = 2 * task.median - task.best

    def begin(self) -> tuple[Any, list[Any]]:
        config = self.scheduler.suggest().config
        trial = self.new_trial(self.trials, config, datetime.datetime.now())
        self.trials += 1
        self.scheduler.on_trial_add(trial)
        return trial, [config[name] for name in self.space]

    def goes_on(self, trial: Any, losses: list[float], is_last: bool) -> bool:
        loss = losses[-1] if math.isfinite(losses[-1]) else self.poor_loss
        decision = self.scheduler.on_trial_result(trial, {"loss": loss, "epoch": len(losses)})
        if decision == "CONTINUE" and not is_last:
            return True
        self.scheduler.on_trial_remove(trial)
        return False


# Each takes the task, the seed and the number of slots.
PEERS: dict[str, Callable[[CurveTask, int, int], Peer]] = {
    "Optuna TPE, Hyperband": lambda *run: OptunaPeer("tpe", 1, *run),
    "Optuna TPE, Hyperband from 4": lambda *run: OptunaPeer("tpe", 4, *run),
    "Optuna GP": lambda *run: OptunaPeer("gp", None, *run),
    "Optuna GP, Hyperband from 4": lambda *run: OptunaPeer("gp", 4, *run),
    "ASHACQR": lambda task, seed, _: SyneTunePeer(1, task, seed),
    "ASHACQR from 4": lambda task, seed, _: SyneTunePeer(4, task, seed),
}


def run_peer(name: str, task: CurveTask, seed: int, slots: int, epochs: int) -> list[float]:
    """Every loss in the order of its report. The slots take turns, an epoch at a time."""
    peer, train = PEERS[name](task, seed, slots), task.new_trainer()
    running: dict[int, tuple[Any, list[float], int]] = {}
    seen: list[float] = []
    while len(seen) < epochs:
        slot = len(seen) % slots
        for free in sorted(set(range(slots)) - set(running)):
            trial, values = peer.begin()
            running[free] = trial, train(values), 0
        trial, curve, done = running.pop(slot)
        seen.append(curve[done])
        if peer.goes_on(trial, curve[: done + 1], done + 1 == len(curve)):
            running[slot] = trial, curve, done + 1
    return seen
