"""The processor time that each sampler takes to suggest a config and take in its result."""

import statistics
import time
from collections.abc import Iterator
from typing import Any

from harness import Row
from sampler_drivers import Driver, make_driver
from sampler_tasks import Parameters

SAMPLERS = ("tpe", "optuna", "rustuna")
FINISHED = (100, 1_000, 10_000)
# Few, since each adds to the history that is being measured.
SUGGESTIONS = 10
STUDIES = 7

FLOAT = ("float", -5.0, 5.0)
SPACES: dict[str, list[tuple[Any, ...]]] = {
    "10 floats": [FLOAT] * 10,
    "6 floats, 2 integers, 2 categories": [FLOAT] * 6 + [("integer", 10), ("category", 5)] * 2,
}


def loss_of(values: list[Any]) -> float:
    return sum((float(value) - 1) ** 2 for value in values)


def run_trial(driver: Driver) -> None:
    driver.tell(loss_of(driver.ask()))


def seconds_per_suggestion(sampler: str, parameters: Parameters, finished: int, seed: int) -> float:
    """The tell is timed too, so that no sampler gains by where it does its work."""
    driver, source = make_driver(sampler, parameters, seed), make_driver("random", parameters, seed)
    for _ in range(finished - 1):
        values = source.ask()
        driver.add(values, loss_of(values))
    run_trial(driver)  # Fills whatever the sampler caches.
    began = time.process_time()
    for _ in range(SUGGESTIONS):
        run_trial(driver)
    return (time.process_time() - began) / SUGGESTIONS


def sampler_speed() -> Iterator[Row]:
    for space, kinds in SPACES.items():
        parameters = {f"x{i}": kind for i, kind in enumerate(kinds)}
        for finished in FINISHED:
            # They take turns, so that drift reaches all alike.
            studies = [
                [seconds_per_suggestion(each, parameters, finished, seed) for each in SAMPLERS]
                for seed in range(STUDIES)
            ]
            ours, optuna, rustuna = (1e6 * statistics.median(s) for s in zip(*studies, strict=True))
            yield (
                f"A suggestion after {finished:,} trials, {space}",
                f"{ours:,.0f} µs",
                f"Optuna {optuna:,.0f} µs; Rustuna {rustuna:,.0f} µs",
                f"{optuna / ours:.0f}x; {rustuna / ours:.1f}x",
            )


def gp_speed() -> Iterator[Row]:
    parameters = {f"x{i}": FLOAT for i in range(10)}

    def milliseconds(sampler: str, finished: int) -> float:
        runs = (seconds_per_suggestion(sampler, parameters, finished, seed) for seed in range(3))
        return 1e3 * statistics.median(runs)

    ours, optuna = milliseconds("gp", 200), milliseconds("optuna gp", 200)
    work = "A suggestion of GPSearch after {:,} trials, 10 floats"
    yield work.format(200), f"{ours:.1f} ms", f"GPSampler {optuna:.0f} ms", f"{optuna / ours:.0f}x"
    # GPSampler's time is cubic in the trials, so it is not run with this many.
    yield work.format(10_000), f"{milliseconds('gp', 10_000):.1f} ms", "", ""


GROUPS = (sampler_speed, gp_speed)
