"""Trainables and policies that both trackers are tested with."""

import os
import signal
import time
from pathlib import Path

from waypost import tune
from waypost.tune.schedulers import FIFOScheduler

STEPS = 6


def curve(x):
    return [(step, x * step) for step in range(1, STEPS + 1)]


def first_time(label):
    marker = Path(tune.get_context().get_trial_dir(), label)
    is_first = not marker.exists()
    marker.touch()
    return is_first


def train(config):
    """It saves every third step, so a retry repeats some."""
    checkpoint = tune.get_checkpoint()
    for step in range(checkpoint.to_dict()["step"] + 1 if checkpoint else 1, STEPS + 1):
        if step == 6 and (config["x"] < 0 or (config.get("flaky") and first_time("failed"))):
            raise RuntimeError("It has failed.")
        saved = tune.Checkpoint.from_dict({"step": step}) if step % 3 == 0 else None
        tune.report({"score": config["x"] * step}, checkpoint=saved)


def climb(config):
    state = {"score": 0}
    tune.track(state=state)
    for _ in tune.steps(STEPS):
        state["score"] += config["x"]
        tune.report(state)


class PauseAtThree(FIFOScheduler):
    def on_trial_result(self, tune_controller, trial, result):
        return self.PAUSE if result["training_iteration"] == 3 else self.CONTINUE


class KillOnce(tune.Callback):
    """Kills the driver in the second trial, once `is_ready` says that the tracker has something."""

    def __init__(self, is_ready):
        self.is_ready = is_ready

    def on_trial_result(self, iteration, trials, trial, result, **info):
        if result["score"] == 10 and not os.path.exists("killed"):
            Path("killed").touch()
            while not self.is_ready():
                time.sleep(0.1)
            os.kill(os.getpid(), signal.SIGKILL)
