"""Runs 100,000 trials in one experiment, with a kill, a resume and an extension.

Fails if a trial is lost or doubled, or if one costs more in a large experiment than in a small one.
"""

import argparse
import os
import random
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import NamedTuple

import psutil

import waypost
from waypost import tune

MOST_GROWTH = 2  # Of the cost per trial, at ten times as many.
EXTENSION = 100


def train(config):
    """One trial in a hundred saves."""
    checkpoint = waypost.Checkpoint.from_dict(config) if config["x"] < 0.01 else None
    tune.report({"score": config["x"]}, checkpoint=checkpoint)


def search(path, trials, seed):
    tune.Tuner(
        train,
        param_space={"x": tune.uniform(0, 1), "depth": tune.randint(1, 10)},
        tune_config=tune.TuneConfig(
            metric="score",
            mode="min",
            num_samples=trials,
            seed=seed,
            scheduler=tune.schedulers.ASHAScheduler(max_t=2),
        ),
        run_config=tune.RunConfig(
            name=path.name,
            storage_path=path.parent,
            resume=True,
            checkpoint_config=tune.CheckpointConfig(experiment_num_to_keep=10),
        ),
    ).fit()


def check(path, trials, seed):
    experiment = waypost.open_experiment(path)
    results = experiment.results()
    assert len(results) == results.num_terminated == trials, results
    assert all(result.metrics["score"] == result.config["x"] for result in results)
    assert len({result.config["x"] for result in results}) == trials, "A config came twice."
    assert results.get_best_result().checkpoint.to_dict()["x"] == min(
        trial.config["x"] for trial in experiment.trials
    )
    for result in results:
        rows = (result.log_dir / "result.json").read_text().splitlines()
        assert len(rows) == result.metrics["training_iteration"] == 1, result.path
    assert not experiment.verify()


def extend(path, trials, seed):
    waypost.open_experiment(path).extend(num_samples=trials + EXTENSION)
    search(path, trials, seed)
    assert waypost.open_experiment(path).results().num_terminated == trials + EXTENSION


STEPS = {each.__name__: each for each in (search, check, extend)}


class Cost(NamedTuple):
    user_seconds: float
    kernel_seconds: float
    workers_seconds: float
    memory: int


def measure(command, kill_when=None):
    """What the process costs, to its end or to its kill."""
    process = psutil.Popen(command, stdout=subprocess.DEVNULL)
    while kill_when and process.status() != psutil.STATUS_ZOMBIE and not kill_when():
        time.sleep(1)
    if kill_when:
        assert process.status() != psutil.STATUS_ZOMBIE, "The search ended before its kill."
        # Nobody waits for the templates of a killed driver, so their time is read now.
        workers = sum(sum(each.cpu_times()[:4]) for each in process.children())
        process.kill()
    os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOWAIT)
    times = process.cpu_times()
    _, status, usage = os.wait4(process.pid, 0)
    if status != 0 and not kill_when:
        sys.exit(f"This failed: {' '.join(map(str, command))}")
    return Cost(*times[:2], sum(times[2:4]) + (workers if kill_when else 0), usage.ru_maxrss << 10)


def costs_of(path, trials, seed):
    def step(name):
        return [sys.executable, __file__, f"--trials={trials}", f"--seed={seed}", name, path]

    kill_at = random.Random(seed).uniform(0.3, 0.7) * trials

    def is_far_enough():
        return (path / "trials").exists() and len(os.listdir(path / "trials")) >= kill_at

    killed, resumed = measure(step("search"), is_far_enough), measure(step("search"))
    return {
        "run, kill and resume": Cost(*(killed[i] + resumed[i] for i in range(3)), resumed.memory),
        "resume with nothing left": measure(step("search")),
        "waypost status": measure([sys.executable, "-m", "waypost", "status", path]),
        "read every result, verify": measure(step("check")),
        f"extend by {EXTENSION} and run": measure(step("extend")),
    }


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--trials", type=int, default=100_000)
    parser.add_argument("step", nargs="?", choices=STEPS, help=argparse.SUPPRESS)
    parser.add_argument("path", nargs="?", type=Path, help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.step:
        STEPS[arguments.step](arguments.path, arguments.trials, arguments.seed)
        return
    costs = []
    for trials in (arguments.trials // 10, arguments.trials):
        with tempfile.TemporaryDirectory(prefix="waypost-many-") as directory:
            costs.append(costs_of(Path(directory, "run"), trials, arguments.seed))
            journal = sum(each.stat().st_size for each in Path(directory).glob("run/journal/*"))
        print(f"{trials:,} trials, with a journal of {journal / 1e6:.1f} MB")
        print(f"  {'':28}{'user, s':>10}{'kernel, s':>10}{'workers, s':>11}{'MB':>6}")
        for name, (user, kernel, workers, memory) in costs[-1].items():
            print(f"  {name:28}{user:10.2f}{kernel:10.2f}{workers:11.2f}{memory / 1e6:6.0f}")
        sys.stdout.flush()
    # Not the kernel's time, which depends on whether its caches still hold every trial's files.
    too_steep = [
        name
        for name, small in costs[0].items()
        for figure in ("user_seconds", "workers_seconds", "memory")
        if getattr(costs[1][name], figure) > 10 * MOST_GROWTH * max(getattr(small, figure), 0.1)
    ]
    if too_steep:
        sys.exit(f"The cost per trial grows with the experiment in: {'; '.join(too_steep)}.")


if __name__ == "__main__":
    main()
