"""Runs a trial unbroken, or paused and moved, or as a clone."""

import contextlib
import os
import subprocess
import sys
import textwrap
from pathlib import Path

import waypost
from waypost import tune

EXAMPLES = Path(__file__).parents[2] / "examples"


class PausesAt(tune.schedulers.FIFOScheduler):
    def __init__(self, *iterations):
        super().__init__()
        self.iterations = iterations

    def on_trial_result(self, tune_controller, trial, result):
        return self.PAUSE if result["training_iteration"] in self.iterations else self.CONTINUE


def search(train, directory, config=None, scheduler=None, stop=None):
    waypost.init(num_cpus=2)
    try:
        return tune.Tuner(
            train,
            param_space=config or {},
            tune_config=tune.TuneConfig(seed=0, scheduler=scheduler),
            run_config=tune.RunConfig("run", directory, resume=True, verbose=0, stop=stop),
        ).fit()
    finally:
        waypost.shutdown()


def run(train, directory, config=None, **options):
    (result,) = search(train, directory, config, **options)
    assert result.error is None, result.error
    return result


def error_of(train, directory):
    return str(search(train, directory)[0].error)


def paused_and_moved(train, directory, config, at):
    """The trial pauses, the search ends, and it resumes in another directory."""

    class PausesThenEnds(PausesAt):
        def choose_trial_to_run(self, tune_controller):
            trial = super().choose_trial_to_run(tune_controller)
            is_first_run = (directory / "before").exists()
            if trial and trial.status == "PAUSED" and is_first_run:
                raise KeyboardInterrupt
            return trial

    with contextlib.suppress(KeyboardInterrupt):
        search(train, directory / "before", config, PausesThenEnds(at))
    (trial,) = waypost.open_experiment(directory / "before" / "run").trials
    assert (trial.status, trial.iteration) == ("PAUSED", at)
    (directory / "before").rename(directory / "after")
    return run(train, directory / "after", config, scheduler=PausesThenEnds(at))


def cloned(train, directory, config, changes, at):
    """The donor as it was stopped at that iteration, and its clone at the end."""
    donor = run(train, directory, config, stop={"training_iteration": at})
    waypost.open_experiment(directory / "run").clone(donor, config=changes)
    clone = search(train, directory, config)[1]
    assert clone.error is None, clone.error
    return donor, clone


def history(result, key):
    return result.metrics_dataframe[key].tolist()


def python(*arguments, cwd, **environment):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)],
        cwd=cwd,
        env={**os.environ, **environment},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        check=False,
    )
    assert done.returncode == 0, done.stdout
    return done.stdout


def output_of_search_over(module, directory):
    """`module` is the source of one with a `train`, which each trial has to import."""
    (directory / "started.py").write_text(textwrap.dedent(module))
    source = (
        "import started, waypost; from waypost import tune; waypost.init(num_cpus=2)\n"
        "trainable = tune.with_resources(started.train, {'cpu': 2})\n"
        "results = tune.Tuner(trainable, run_config=tune.RunConfig('run', '.')).fit()\n"
        "print('answer', results[0].metrics['answer'])"
    )
    return python("-c", source, cwd=directory)


def error_without(package, directory):
    source = (
        f"import sys; sys.modules['{package}'] = None\n"
        f"try: import waypost.tune.integration.{package}\n"
        "except ImportError as error: print(error)"
    )
    return python("-c", source, cwd=directory)
