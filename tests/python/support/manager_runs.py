"""Runs of a CheckpointManager for the tests of the command and the page."""

import subprocess
import sys

import numpy as np

import waypost

KEEP = {
    "num_to_keep": 1,
    "checkpoint_score_attribute": "val",
    "checkpoint_score_order": "min",
    "checkpoint_frequency": 2,
    "keep_every": 4,
}

_DYING = """
import os, signal, sys
from support.manager_runs import train

def die(run, step):
    if step == int(sys.argv[2]):
        os.kill(os.getpid(), getattr(signal, sys.argv[3]))

train(sys.argv[1], after_report=die)
"""


def train(path, steps=10, after_report=lambda run, step: None, **keep):
    """By default it leaves steps 4 and 8 as milestones, 6 as the best and 10 as the newest."""
    model = {"w": np.zeros(3)}
    with waypost.CheckpointManager(path, waypost.CheckpointConfig(**(keep or KEEP))) as run:
        run.track(model=model)
        for done in run.steps(steps):
            step = done + 1
            model["w"] += 1
            run.report({"loss": 1 / step, **({} if step % 2 else {"val": abs(step - 6) + 1})})
            run.wait()
            after_report(run, step)
    return path


def train_until_signal(path, step, name):
    """Trains in another process, which signals itself once it has reported that step."""
    tests = __file__.rpartition("/support/")[0]
    command = [sys.executable, "-c", _DYING, str(path), str(step), name]
    assert subprocess.run(command, cwd=tests, check=False).returncode != 0
