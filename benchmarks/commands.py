"""What running a program as a trial costs."""

import contextlib
import os
import shutil
import statistics
import tempfile
import time
from collections.abc import Iterator

import waypost
from harness import REPEATS, SCRATCH, Row
from waypost import tune

COUNT = 3000
PROGRAM = [shutil.which("echo") or "echo", "loss=1"]


def bare_seconds() -> float:
    quiet = [(os.POSIX_SPAWN_OPEN, 1, os.devnull, os.O_WRONLY, 0)]
    environment = dict(os.environb)
    began = time.perf_counter()
    for _ in range(COUNT):
        os.waitpid(os.posix_spawn(PROGRAM[0], PROGRAM, environment, file_actions=quiet), 0)
    return (time.perf_counter() - began) / COUNT


def trial_seconds() -> float:
    waypost.init(num_cpus=1)
    with (
        tempfile.TemporaryDirectory(dir=SCRATCH) as storage,
        open(os.devnull, "w") as nowhere,
        contextlib.redirect_stdout(nowhere),  # Each trial's line is echoed.
    ):
        tuner = tune.Tuner(
            tune.command(PROGRAM),
            tune_config=tune.TuneConfig(metric="loss", mode="min", num_samples=COUNT),
            run_config=tune.RunConfig(storage_path=storage, verbose=0),
        )
        began = time.perf_counter()
        assert tuner.fit().num_terminated == COUNT
        return (time.perf_counter() - began) / COUNT


def command() -> Iterator[Row]:
    pairs = [(trial_seconds(), bare_seconds()) for _ in range(REPEATS)]
    ours, bare = map(statistics.median, zip(*pairs, strict=True))
    figures = f"{ours * 1e3:.2f} ms", f"A bare start {bare * 1e3:.2f} ms", f"{ours / bare:.1f}x"
    yield "An empty command trial", *figures


GROUPS = (command,)
