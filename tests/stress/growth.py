"""Measures CPU time at one size and at ten times that, and fails if it grew faster than the work.

Each measurement is a process of its own, and includes the workers that it starts.
"""

import argparse
import os
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy

import waypost
from waypost import Checkpoint, tune

# Ten times the work may cost this much, to allow for caches and noise. Quadratic is 100.
MOST_GROWTH = 25
# A smaller difference from an empty run is noise.
LEAST_SECONDS = 0.05


def fit(trainable, space=None, **tuning):
    return tune.Tuner(
        trainable,
        param_space=space,
        tune_config=tune.TuneConfig(seed=0, **tuning),
        run_config=tune.RunConfig(name="run", storage_path=".", resume=True),
    ).fit()


def fit_well(*arguments, **tuning):
    results = fit(*arguments, **tuning)
    assert not results.errors, results.errors
    return results


def save_once(config):
    tune.report({"score": 1}, checkpoint=Checkpoint.from_dict({"step": 1}))


def config_keys(size):
    """Runs, resumes and clones a search in which every key is drawn."""
    space = {f"key{i}": tune.uniform(0, 1) for i in range(size)}
    fit_well(save_once, space)
    first = fit_well(save_once, space, num_samples=2)[0]
    waypost.open_experiment("run").clone(first, config=dict.fromkeys(space, 0), iterations=2)


def report_metrics(size):
    def train(config):
        for _ in range(3):
            tune.report({f"metric{i}": i for i in range(size)})

    assert len(fit_well(train)[0].metrics) > size


def new_metric_names(size):
    def train(config):
        for i in range(size):
            tune.report({f"metric{i}": i})

    fit_well(train)


def reports(size):
    def train(config):
        for i in range(size):
            tune.report({"score": i})

    fit_well(train)


def _save_and_load(make, load):
    def train(config):
        for _ in range(2):
            tune.report({"score": 1}, checkpoint=make())

    load(fit_well(train)[0].checkpoint)
    assert not waypost.open_experiment("run").verify()


def checkpoint_tensors(size):
    def make():
        return Checkpoint.from_dict({f"layer{i}": numpy.full(4, i) for i in range(size)})

    into = {f"layer{i}": numpy.full(4, 0) for i in range(size)}
    _save_and_load(make, lambda stored: (stored.to_dict(), stored.load_into(into)))


def checkpoint_values(size):
    _save_and_load(lambda: Checkpoint.from_dict({"order": list(range(size))}), Checkpoint.to_dict)


def checkpoint_files(size):
    source = Path("source").absolute()
    source.mkdir()
    for i in range(size):
        (source / f"file{i}").write_text(str(i))
    _save_and_load(
        lambda: Checkpoint.from_directory(source),
        lambda stored: Checkpoint.from_bytes(stored.to_bytes()).to_directory("copy"),
    )


def grid_values(size):
    """Starts on a grid with one long axis, which is ended after the first trial."""
    results = tune.run(
        lambda config: {"score": 1},
        config={"x": tune.grid_search(range(size))},
        stop=StopAtOnce(),
        storage_path=".",
    )
    assert results.trials


class StopAtOnce(tune.Stopper):
    has_heard = False

    def __call__(self, trial_id, result):
        self.has_heard = True
        return True

    def stop_all(self):
        return self.has_heard


def grid_points(size):
    space = {"x": tune.grid_search(range(size))}
    assert len(fit_well(lambda config: {"score": 1}, space, reuse_actors=True)) == size


def log_bytes(size):
    def train(config):
        for _ in range(size // 100_000):
            os.write(1, (b"x" * 99 + b"\n") * 1000)
            os.write(2, b"x" * 100_000)

    fit_well(train)


# The smaller size of each.
WORKLOADS = {
    config_keys: 5000,
    report_metrics: 50_000,
    new_metric_names: 10_000,
    reports: 10_000,
    checkpoint_tensors: 10_000,
    checkpoint_values: 500_000,
    checkpoint_files: 1000,
    grid_values: 50_000,
    grid_points: 1000,
    log_bytes: 30_000_000,
}


def cpu_seconds(name, size):
    def spent():
        return sum(resource.getrusage(resource.RUSAGE_CHILDREN)[:2])

    before = spent()
    with tempfile.TemporaryDirectory(prefix="waypost-growth-") as directory:
        command = [sys.executable, os.path.abspath(__file__), name, "--size", str(size)]
        subprocess.run(command, cwd=directory, check=True, stdout=subprocess.DEVNULL)
    return spent() - before


def main():
    by_name = {each.__name__: each for each in WORKLOADS}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help=f"by default all of {', '.join(by_name)}")
    parser.add_argument("--size", type=int, help="run once at this size, in this directory")
    arguments = parser.parse_args()
    if arguments.size:
        waypost.init(num_cpus=1)
        by_name[arguments.names[0]](arguments.size)
        return
    too_steep = []
    print(f"{'':20}{'size':>12}{'1x, s':>9}{'10x, s':>9}{'growth':>8}")
    for name in arguments.names or by_name:
        size = WORKLOADS[by_name[name]]
        empty, small, large = (cpu_seconds(name, each) for each in (1, size, 10 * size))
        small, large = max(small - empty, LEAST_SECONDS), large - empty
        print(f"{name:20}{size:12,}{small:9.2f}{large:9.2f}{large / small:8.1f}", flush=True)
        if large / small > MOST_GROWTH:
            too_steep.append(name)
    if too_steep:
        sys.exit(f"Cost grows faster than the work in: {', '.join(too_steep)}.")


if __name__ == "__main__":
    main()
