"""What a program is told as a trial, and what becomes of its reports."""

import json
import os

from surface import HERE
from waypost import tune


def lines(scratch):
    log = scratch / "heard"
    (result,) = tune.Tuner(
        tune.command(["sh", HERE / "worker.sh", log]),
        run_config=tune.RunConfig(
            storage_path=scratch,
            stop={"training_iteration": 3},
            failure_config=tune.FailureConfig(max_failures=1),
            verbose=0,
        ),
    ).fit()
    start, *answers = log.read_text().splitlines()
    yield from (f"ready is answered with {key}" for key in json.loads(start))
    yield f"ready is answered by {json.loads(start)['op']}"
    yield from (f"report {n} is answered by {answer}" for n, answer in enumerate(answers, 1))
    yield f"the reports give {result.metrics_dataframe['state'].tolist()}"
    yield from (f"a result has {key}" for key in result.metrics.keys() - {"state"})
    for line in log.with_suffix(".variables").read_text().splitlines():
        if (name := line.partition("=")[0]) not in os.environ:
            yield f"the environment has {name}"
