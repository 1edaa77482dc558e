"""Runs a set of training loops unbroken, paused, killed, and with each tracked object left out."""

import contextlib
import functools
import io
import math
import os
import signal
import time
from pathlib import Path

import waypost
from waypost import tune
from waypost._checkpoint import summary
from waypost._driver.resume_check.comparison import compare
from waypost._driver.resume_check.runs import run_trials
from waypost._tracking import untracked, watch

STEPS = 4
_config = {}


def loop(registry):
    def register(function):
        registry[function.__name__] = function
        return function

    return register


def track(**objects):
    Path("tracked").write_text(" ".join(objects))
    tune.track(**{name: each for name, each in objects.items() if name != _config.get("omit")})


def steps():
    for step in tune.steps(STEPS):
        killed, is_first_rank = Path("killed"), tune.get_context().get_world_rank() == 0
        if _config.get("kill") and step == 2 and is_first_rank and not killed.exists():
            killed.touch()
            while not any(Path().glob("checkpoint_*")):
                time.sleep(0.005)
            os.kill(os.getpid(), signal.SIGKILL)
        yield step


def dispatch(loops, config):
    _config.update(config["case"], kill=config.get("kill"))
    if log := config.get("warnings"):
        # The search shows a warning once, and many loops use the same names.
        def note(kind, message, subject=""):
            with open(log, "a") as file:
                print(_config["loop"], _config.get("omit"), subject, file=file)

        untracked.warn = note
        # Each case stands for the first trial of a search of its own.
        watch._TRIALS_WATCHED_AT_ONCE = math.inf
    loops[_config["loop"]](config)


class PauseAlways(tune.schedulers.TrialScheduler):
    def on_trial_result(self, tune_controller, trial, result):
        return self.PAUSE


def run_all(loops, directory, how, wrap=lambda trainable: trainable):
    """Each loop's result, where `how` is "unbroken", "paused" or "killed"."""
    cases = [{"loop": name} for name in loops]
    results = tune.Tuner(
        wrap(functools.partial(dispatch, loops)),
        param_space={"case": tune.grid_search(cases), "kill": how == "killed"},
        tune_config=tune.TuneConfig(seed=0, scheduler=PauseAlways() if how == "paused" else None),
        run_config=tune.RunConfig(
            name=how,
            storage_path=directory,
            verbose=0,
            failure_config=tune.FailureConfig(max_failures=int(how == "killed")),
            checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=1),
        ),
    ).fit()
    return dict(zip(loops, results, strict=True))


def run_three_ways(loops, directory, **options):
    """The results of `run_all` for each way, and what each search wrote to standard error."""
    waypost.init(num_cpus=2)
    results, said = {}, {}
    for how in ("unbroken", "paused", "killed"):
        with contextlib.redirect_stderr(io.StringIO()) as stream:
            results[how] = run_all(loops, directory, how, **options)
        said[how] = stream.getvalue()
    waypost.shutdown()
    return results, said


def assert_same_bits(results, name):
    unbroken, paused, killed = (each[name] for each in results.values())
    assert outcome(paused) == outcome(unbroken)
    assert outcome(killed) == outcome(unbroken)
    assert paused.metrics_dataframe["pid"].nunique() == STEPS
    assert killed.metrics_dataframe["pid"].nunique() == 2


def outcome(result):
    """The bits of a trial's last checkpoint, and what it reported at each iteration."""
    assert result.error is None
    frame = result.metrics_dataframe
    own = frame.columns[: list(frame.columns).index("training_iteration")]
    return summary.summarize(result.checkpoint.to_dict()), frame[own].to_dict("list")


def leave_each_out(loops, tracked_names, directory):
    """For each omission that changes a run: the report, and whether a warning named it."""
    cases = [{"loop": name, "omit": each} for name in loops for each in tracked_names[name]]
    log = directory / "warnings"
    log.touch()
    space = {"case": tune.grid_search(cases), "warnings": str(log)}
    trainable = functools.partial(dispatch, loops)
    runs = [
        run_trials(trainable, space, directory / name, STEPS + 1, pauses=name == "resumed")
        for name in ("first", "second", "resumed")
    ]
    notes = (line.split() for line in log.read_text().splitlines())
    warned = {(name, omitted) for name, omitted, *named in notes if omitted in "".join(named)}
    found = {}
    for case, first, second, resumed in zip(cases, *runs, strict=True):
        key = case["loop"], case["omit"]
        if (first.metrics, first.state) != (resumed.metrics, resumed.state):
            found[key] = "\n".join(compare(first, second, resumed).problems), key in warned
    return found
