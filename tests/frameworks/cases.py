"""Runs a trial for each of several named cases, which are all `built` with one config."""

import subprocess
import sys
from pathlib import Path

import pytest

import waypost
from waypost import tune


class Pauses(tune.schedulers.FIFOScheduler):
    """Pauses each trial at every result, unless its case's name ends with "unbroken"."""

    def on_trial_result(self, tune_controller, trial, result):
        return self.CONTINUE if trial.config["case"].endswith("unbroken") else self.PAUSE


class Interrupted(Exception):
    pass


class EndsTheRunAtAResume(tune.Callback):
    def on_trial_start(self, trial, **info):
        if trial.last_result.get("training_iteration"):
            raise Interrupted


def search_cases(built, trainable, cases, directory, scheduler=None, **options):
    return tune.Tuner(
        trainable,
        param_space={"case": tune.grid_search(list(cases)), **built},
        tune_config=tune.TuneConfig(scheduler=scheduler),
        run_config=tune.RunConfig("run", directory, resume=True, **options),
    ).fit()


def paused_and_moved_cases(built, trainable, cases, tmp_path):
    with pytest.raises(Interrupted):
        search_cases(
            built, trainable, cases, tmp_path / "old", Pauses(), callbacks=[EndsTheRunAtAResume()]
        )
    assert list(tmp_path.glob("old/run/trials/*/checkpoint_*"))
    results = search_cases(
        built, trainable, cases, (tmp_path / "old").rename(tmp_path / "new"), Pauses()
    )
    assert not results.errors
    return results


def cloned_cases(built, trainable, changes, directory):
    """Maps each case in `changes` to its trial and to a clone with those changes to its config.

    A case that stops early is cloned at its end, and any other at its second checkpoint.
    """
    waypost.init(num_cpus=2)
    donors = list(search_cases(built, trainable, changes, directory))
    experiment = waypost.open_experiment(directory / "run")
    for case, donor in zip(changes, donors, strict=True):
        second = None if "stop" in case else sorted(Path(donor.path).glob("checkpoint_*"))[1]
        experiment.clone(donor, second, changes[case])
    clones = list(search_cases(built, trainable, changes, directory))[len(changes) :]
    return dict(zip(changes, zip(donors, clones, strict=True), strict=True))


def run_python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    return done.stdout + done.stderr
