"""How good the configs of each sampler are, on the held-out tasks."""

import random
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import numpy as np

from harness import Row
from sampler_drivers import make_driver
from sampler_tasks import load_task, task_names

BUDGETS = (100, 300)
SEEDS = 20
RESAMPLES = 2000
COMPARED = ("tpe", "optuna", "random")


def regrets(sampler: str, task_name: str) -> list[list[float]]:
    """For each seed, the least regret seen within each budget. The budgets share one run."""
    task = load_task(task_name)
    by_seed = []
    for seed in range(SEEDS):
        driver, noise = make_driver(sampler, task.parameters, seed), random.Random(seed)
        seen = []
        for _ in range(max(BUDGETS)):
            seen.append(task.regret(driver.ask(), noise))
            driver.tell(seen[-1])
        by_seed.append([min(seen[:budget]) for budget in BUDGETS])
    return by_seed


def ranks(results: Any) -> Any:
    """Among the samplers of the first axis. Ties share their ranks."""
    beaten_by = (results[:, None] > results[None]).sum(axis=1)
    tied_with = (results[:, None] == results[None]).sum(axis=1) - 1
    return 1 + beaten_by + tied_with / 2


def interval(values: Any) -> str:
    """The mean of a table of tasks by seeds, and its 95% range when both are resampled."""
    generator = np.random.default_rng(0)
    tasks, seeds = values.shape
    rows = generator.integers(tasks, size=(RESAMPLES, tasks, 1))
    columns = generator.integers(seeds, size=(RESAMPLES, tasks, seeds))
    low, high = np.quantile(values[rows, columns].mean(axis=(1, 2)), [0.025, 0.975])
    return f"{values.mean():.2f} ({low:.2f} to {high:.2f})"


def summarise(names: list[str], results: dict[str, Any]) -> Iterator[Row]:
    """`results` has an array of tasks by seeds by budgets for each sampler."""
    is_bbob = np.array([name.startswith("BBOB") for name in names])
    suites = {"all tasks": np.ones_like(is_bbob), "BBOB": is_bbob, "tables": ~is_bbob}
    for column, budget in enumerate(BUDGETS):
        for suite, chosen in suites.items():
            regret = np.array([results[sampler][chosen, :, column] for sampler in COMPARED])
            # Where random search always finds the optimum, there is nothing to be a share of.
            unit = regret[-1].mean(axis=1, keepdims=True)
            shares = regret[:, unit[:, 0] > 0] / unit[unit[:, 0] > 0]
            for figure, (ours, optuna, chance) in (("rank", ranks(regret)), ("regret", shares)):
                yield (
                    f"Mean {figure} after {budget} trials, {suite}",
                    f"TPE {interval(ours)}",
                    f"Optuna {interval(optuna)}; random {interval(chance)}",
                    f"TPE less Optuna {interval(ours - optuna)}",
                )


def sampler_quality() -> Iterator[Row]:
    names = task_names(held_out=True)
    with ProcessPoolExecutor() as pool:
        results = {
            sampler: np.array(list(pool.map(regrets, [sampler] * len(names), names)))
            for sampler in COMPARED
        }
    return summarise(names, results)


GROUPS = (sampler_quality,)
