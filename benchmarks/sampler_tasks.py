"""The problems that samplers are compared on. Lower is better in all of them.

TPE's defaults were chosen on the tuning half alone. The split alternates through each suite, and
was fixed before any result was seen.
"""

import functools
import random
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import cocoex
import hpo_benchmarks

# Each parameter is ("float", lower, upper), ("integer", count) or ("category", count).
Parameters = dict[str, tuple[Any, ...]]

BBOB_DIMENSIONS = (5, 10)
TABLES = {
    "HPOBench": (
        "australian",
        "blood_transfusion",
        "car",
        "credit_g",
        "kc1",
        "phoneme",
        "segment",
        "vehicle",
    ),
    "HPOLib": (
        "naval_propulsion",
        "parkinsons_telemonitoring",
        "protein_structure",
        "slice_localization",
    ),
    "NASBench201": ("cifar10", "cifar100", "imagenet"),
}


@dataclass(frozen=True)
class Task:
    parameters: Parameters
    # Takes the parameters' values in order, and the run's source of noise.
    regret: Callable[[list[Any], random.Random], float]


def task_names(held_out: bool) -> list[str]:
    functions = range(1 + held_out, 25, 2)
    bbob = [f"BBOB/{function}/{size}" for function in functions for size in BBOB_DIMENSIONS]
    tables = [f"{suite}/{name}" for suite, names in TABLES.items() for name in names]
    return bbob + tables[not held_out :: 2]


@functools.lru_cache(maxsize=1)
def load_task(name: str) -> Task:
    suite, *rest = name.split("/")
    return bbob_task(*map(int, rest)) if suite == "BBOB" else table_task(suite, *rest)


def bbob_task(function: int, size: int) -> Task:
    problem = cocoex.BareProblem("bbob", function, size, 1)
    least = problem.best_value()
    parameters: Parameters = {f"x{i}": ("float", -5.0, 5.0) for i in range(size)}
    return Task(parameters, lambda values, _: float(problem(values) - least))


def table_task(suite: str, dataset: str) -> Task:
    """A numeric parameter is the index of its value. A lookup gives one of the recorded runs."""
    table = getattr(hpo_benchmarks, suite)(dataset_name=dataset)
    ((metric, direction),) = table.directions.items()
    sign = 1 if direction == "minimize" else -1
    runs = {key: [sign * value for value in row[metric]] for key, row in table._dataset.items()}
    least = min(map(min, runs.values()))
    parameters: Parameters = {
        name: ("category" if table.param_types[name] is str else "integer", len(values))
        for name, values in table.search_space.items()
    }
    return Task(
        parameters,
        lambda values, noise: float(noise.choice(runs["".join(map(str, values))]) - least),
    )
