import os
import tempfile
from pathlib import Path

from ray import tune

STORAGE = os.path.abspath("runs")


def train(config):
    first = 0
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as directory:
            first = int(Path(directory, "step").read_text()) + 1
    for step in range(first, 6):
        marker = Path(config["marker"])
        if step == 4 and not marker.exists():
            marker.touch()
            raise ValueError("once")
        with tempfile.TemporaryDirectory() as directory:
            Path(directory, "step").write_text(str(step))
            checkpoint = tune.Checkpoint.from_directory(directory) if step == 2 else None
            tune.report({"step": step, "first": first}, checkpoint=checkpoint)


def describe(results):
    keys = ("step", "first", "training_iteration", "iterations_since_restore")
    return {
        "counts": [results.num_errors, results.num_terminated],
        "last": [results[0].metrics[key] for key in keys],
        "errors": [isinstance(error, ValueError) for error in results.errors],
    }


def search(name, max_failures=0):
    failures = tune.FailureConfig(max_failures=max_failures)
    return tune.Tuner(
        train,
        param_space={"marker": os.path.abspath(name)},
        run_config=tune.RunConfig(name, STORAGE, failure_config=failures, verbose=0),
    ).fit()


answer = {"retried": describe(search("retried", max_failures=1))}
for choice in ("resume_errored", "restart_errored"):
    failed = search(choice)
    path = failed.experiment_path
    answer[choice] = [
        describe(failed),
        os.path.isfile(os.path.join(failed[0].path, "error.txt")),
        tune.Tuner.can_restore(path),
        describe(tune.Tuner.restore(path, train, **{choice: True}).fit()),
    ]
