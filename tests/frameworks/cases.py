"""Runs a trial for each of several named cases, which are all `built` with one config."""

import subprocess
import sys

import pytest

from waypost import tune


class Pauses(tune.schedulers.FIFOScheduler):
    def on_trial_result(self, tune_controller, trial, result):
        return self.PAUSE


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


def run_python(*arguments):
    done = subprocess.run([sys.executable, *arguments], capture_output=True, text=True)
    return done.stdout + done.stderr
