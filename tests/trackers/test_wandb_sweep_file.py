"""A W&B sweep file whose program speaks only to the real wandb."""

import os
import subprocess
import sys

from waypost import tune

SWEEP = """\
program: fit.py
project: p
method: grid
metric: {name: score, goal: maximize}
parameters: {x: {values: [0.25]}}
"""
PROGRAM = """\
import numpy, wandb
run = wandb.init(config={"x": 5}, settings={"x_disable_stats": True, "x_disable_meta": True})
print("score=99")
wandb.log({"score": 0})
run.log({"score": numpy.float32(wandb.config.x), "own": run.project == "p", "note": "a"})
wandb.summary["score"] = 2
run.summary.update({"score": 3})
run.finish()
"""


def test_its_config_logs_and_summary(tmp_path, monkeypatch):
    monkeypatch.setenv("PATH", os.path.dirname(sys.executable), prepend=os.pathsep)
    (tmp_path / "fit.py").write_text(PROGRAM)
    (tmp_path / "sweep.yaml").write_text(SWEEP)
    command = [sys.executable, "-m", "waypost", "run", "sweep.yaml", "--storage-path", "runs"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    (history,) = tune.ExperimentAnalysis(tmp_path / "runs/sweep").trial_dataframes.values()
    assert list(history["score"]) == [0, 0.25, 2, 3] and history["own"][1]
