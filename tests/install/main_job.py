"""What a user first does with a new installation. It needs only Waypost's own dependencies."""

import json
import os
import platform
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np

import waypost

SEARCH = """
import os, signal, sys
import numpy as np
from waypost import tune

name, driver = sys.argv[1], os.getpid()
fuse = os.path.abspath(f"{name}.fuse")

def train(config):
    weights = np.zeros(50_000)
    tune.track(weights=weights)
    for step in tune.steps(8):
        weights += config["lr"] * (1 + np.random.randn(len(weights)) - weights)
        if step == 5 and os.path.exists(fuse):
            os.remove(fuse)
            os.kill(driver, signal.SIGKILL)
        tune.report({"loss": float(np.square(weights - 1).mean())})

tune.Tuner(
    train,
    param_space={"lr": tune.loguniform(1e-3, 1)},
    tune_config=tune.TuneConfig(
        metric="loss", mode="min", num_samples=12, seed=0, max_concurrent_trials=1,
        scheduler=tune.schedulers.ASHAScheduler(max_t=8),
    ),
    run_config=tune.RunConfig(name=name, storage_path="runs", resume=True, verbose=0),
).fit()
"""


def search(name):
    return subprocess.run([sys.executable, "search.py", name]).returncode


def outcome(name):
    results = waypost.open_experiment(f"runs/{name}").results()
    ends = [(each.config, each.metrics["loss"]) for each in results]
    return ends, results.get_best_result().checkpoint.to_dict()["weights"]


def command(*arguments):
    return subprocess.check_output(["waypost", *arguments], text=True)


assert Path(waypost.__file__).is_relative_to(sys.prefix), waypost.__file__
Path("search.py").write_text(SEARCH)
Path("killed.fuse").touch()
assert [search("whole"), search("killed"), search("killed")] == [0, -signal.SIGKILL, 0]
(ends, weights), (ends_after_kill, weights_after_kill) = outcome("whole"), outcome("killed")
assert len(ends) == 12
assert ends_after_kill == ends
assert np.array_equal(weights_after_kill, weights)

assert json.loads(command("status", "runs/killed", "--json"))["counts"]["TERMINATED"] == 12
command("verify", "runs/killed")
command("report", "runs/killed", "--output", "report.html")
assert "plotly.js v" in Path("report.html").read_text()
assert Path(waypost.__file__).with_name("py.typed").exists()
system = f"{platform.machine()}, {os.confstr('CS_GNU_LIBC_VERSION')}"
print(f"A killed search continued on Python {platform.python_version()}, {system}")
