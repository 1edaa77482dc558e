"""How good the configs of each sampler are, on the held-out tasks."""

import random
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from typing import Any

import numpy as np

from harness import Row, kept
from sampler_drivers import make_driver
from sampler_tasks import load_task, task_names

BUDGETS = (100, 300)
SEEDS = 20
RESAMPLES = 2000
COMPARED = ("tpe", "optuna", "random")
GP_BUDGETS = (25, 50, 100, 300)
GP_SEEDS = 2
# GPSampler gets one seed and only these, since a run of 300 takes it two minutes.
PEER_BUDGETS = GP_BUDGETS[:3]


def least_regrets(sampler: str, task_name: str, seed: int, budgets: tuple[int, ...]) -> list[float]:
    """The least regret seen within each budget. The budgets share one run."""
    task = load_task(task_name)
    driver, noise = make_driver(sampler, task.parameters, seed), random.Random(seed)
    seen = []
    for _ in range(max(budgets)):
        seen.append(task.regret(driver.ask(), noise))
        driver.tell(seen[-1])
    return [min(seen[:budget]) for budget in budgets]


def regrets(sampler: str, task_name: str) -> list[list[float]]:
    return [least_regrets(sampler, task_name, seed, BUDGETS) for seed in range(SEEDS)]


def gp_regrets(sampler: str, task_name: str) -> list[list[float]]:
    if sampler != "optuna gp":
        return [least_regrets(sampler, task_name, seed, GP_BUDGETS) for seed in range(GP_SEEDS)]
    name = f"optuna {version('optuna')}/GPSampler/{task_name}"
    return [kept(name, lambda: least_regrets(sampler, task_name, 0, PEER_BUDGETS))]


def ranks(results: Any) -> Any:
    """Among the samplers of the first axis. Ties share their ranks."""
    beaten_by = (results[:, None] > results[None]).sum(axis=1)
    tied_with = (results[:, None] == results[None]).sum(axis=1) - 1
    return 1 + beaten_by + tied_with / 2


def interval(values: Any, less: Any = None) -> str:
    """The mean of a table of tasks by seeds, and its 95% range when both are resampled.

    `less` is a table to subtract, with the same tasks and any number of seeds.
    """
    generator = np.random.default_rng(0)
    rows = generator.integers(len(values), size=(RESAMPLES, len(values), 1))

    def resampled(table: Any) -> Any:
        columns = generator.integers(table.shape[1], size=(RESAMPLES, *table.shape))
        return table[rows, columns].mean(axis=(1, 2))

    less = np.zeros_like(values) if less is None else less
    low, high = np.quantile(resampled(values) - resampled(less), [0.025, 0.975])
    return f"{values.mean() - less.mean():.2f} ({low:.2f} to {high:.2f})"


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


def share_won(ours: Any, theirs: Any) -> Any:
    """For each task and each of our runs, the share of their runs that it beats. A tie is half."""
    return (1 + np.sign(theirs[:, None] - ours[:, :, None])).mean(axis=2) / 2


def gp_quality() -> Iterator[Row]:
    names = task_names(held_out=True)
    with ProcessPoolExecutor() as pool:
        results = {
            sampler: np.array(list(pool.map(gp_regrets, [sampler] * len(names), names)))
            for sampler in ("gp", "auto", "tpe", "optuna gp")
        }
    for ours, theirs in (
        ("gp", "optuna gp"),
        ("auto", "optuna gp"),
        ("auto", "tpe"),
        ("auto", "gp"),
    ):
        budgets = GP_BUDGETS[: results[theirs].shape[-1]]
        won = share_won(results[ours][..., : len(budgets)], results[theirs])
        shares = "; ".join(interval(won[..., column]) for column in range(len(budgets)))
        yield f"The share of runs in which {ours} beats {theirs}, at {budgets}", shares, "", ""


GROUPS = (sampler_quality, gp_quality)
