"""How much hypervolume each sampler finds with several objectives or constraints, and how fast."""

import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from typing import Any

import numpy as np

from front_tasks import HELD_OUT, FrontTask, Outcome, load_front_task
from harness import Row, kept
from sampler_drivers import StudyDriver, waypost_space
from sampler_quality import interval
from waypost.tune.search import AutoSearch, GPSearch, TPESearch

BUDGETS = (50, 200)
OURS = {"AutoSearch": AutoSearch, "GPSearch": GPSearch, "TPESearch": TPESearch}
# NSGA-II's default population of 50 would leave the smaller budget to random search.
PEERS: dict[str, tuple[str, dict[str, Any]]] = {
    "Optuna GP": ("GPSampler", {}),
    "Optuna TPE": ("TPESampler", {}),
    "NSGA-II": ("NSGAIISampler", {}),
    "NSGA-II of 12": ("NSGAIISampler", {"population_size": 12}),
}
SEEDS = 5
# GPSampler gets only this many, since a run takes it minutes.
SLOW_SEEDS = 1


def our_trials(sampler: str, task: FrontTask, seed: int) -> Iterator[Outcome]:
    objectives, constraints = (
        [f"{k}{i}" for i in range(n)] for k, n in zip("fg", task.sizes, strict=True)
    )
    searcher = OURS[sampler](seed=seed)
    searcher.set_search_properties(
        objectives,
        ["min"] * len(objectives),
        waypost_space(task.parameters),
        constraints=dict.fromkeys(constraints, (None, 0)),
    )
    while True:
        values, limits = task.evaluate(list(searcher.suggest("trial").values()))
        result = dict(zip(objectives + constraints, values + limits, strict=True))
        searcher.on_trial_complete("trial", result)
        yield values, limits


def peer_trials(sampler: str, task: FrontTask, seed: int) -> Iterator[Outcome]:
    kind, options = PEERS[sampler]
    driver = StudyDriver("optuna", task.parameters, seed, kind, task.sizes[0], **options)
    while True:
        values, limits = task.evaluate(driver.ask())
        for index, limit in enumerate(limits):
            driver.trial.set_constraint(f"g{index}", limit)
        driver.study.tell(driver.trial, values)
        yield values, limits


def run(sampler: str, task_name: str, seed: int) -> list[float]:
    """The hypervolume within each budget, and then the processor seconds for each trial."""
    task = load_front_task(task_name)
    trials = (our_trials if sampler in OURS else peer_trials)(sampler, task, seed)
    outcomes = [next(trials)]  # The first one pays for imports.
    began = time.process_time()
    outcomes += [next(trials) for _ in range(max(BUDGETS) - 1)]
    seconds = (time.process_time() - began) / (max(BUDGETS) - 1)
    return [*(task.hypervolume(outcomes[:budget]) for budget in BUDGETS), seconds]


def runs(sampler: str, task_name: str) -> list[list[float]]:
    if sampler in OURS:
        return [run(sampler, task_name, seed) for seed in range(SEEDS)]
    seeds = range(SLOW_SEEDS if sampler == "Optuna GP" else SEEDS)
    name = f"optuna {version('optuna')}/fronts/{sampler}/{task_name}"
    figures: list[list[float]] = kept(name, lambda: [run(sampler, task_name, s) for s in seeds])
    return figures


def front_quality() -> Iterator[Row]:
    names = list(HELD_OUT)
    with ProcessPoolExecutor() as pool:
        # Each is an array of tasks by seeds by figures.
        results = {
            sampler: np.array(list(pool.map(runs, [sampler] * len(names), names)))
            for sampler in (*OURS, *PEERS)
        }

    def cells(samplers: Any, row: int) -> str:
        means = {sampler: results[sampler][row].mean(axis=0) for sampler in samplers}
        return "; ".join(f"{name} {a:.3f}, {b:.3f}" for name, (a, b, _) in means.items())

    for row, name in enumerate(names):
        yield f"Hypervolume at {BUDGETS}: {name}", cells(OURS, row), cells(PEERS, row), ""

    is_constrained = np.array([load_front_task(name).sizes[1] > 0 for name in names])
    for group, rows in (("without", ~is_constrained), ("with", is_constrained)):
        for column, budget in enumerate(BUDGETS):
            percent = {name: 100 * each[rows, :, column] for name, each in results.items()}
            best = max(PEERS, key=lambda name: percent[name].mean())
            for ours, theirs in (*((each, best) for each in OURS), ("TPESearch", "Optuna TPE")):
                yield (
                    f"Mean hypervolume in percent at {budget}, {group} constraints",
                    f"{ours} {percent[ours].mean():.1f}",
                    f"{theirs} {percent[theirs].mean():.1f}",
                    f"Difference {interval(percent[ours], percent[theirs])}",
                )

    seconds = {name: each[..., -1].mean(axis=1) for name, each in results.items()}
    for ours, theirs in (
        ("AutoSearch", "Optuna GP"),
        ("GPSearch", "Optuna GP"),
        ("TPESearch", "Optuna TPE"),
        ("TPESearch", "NSGA-II"),
    ):
        ratios = seconds[theirs] / seconds[ours]
        yield (
            "Time for a suggestion: the median task",
            f"{ours} {1000 * np.median(seconds[ours]):.2f} ms",
            f"{theirs} {1000 * np.median(seconds[theirs]):.2f} ms",
            f"{np.median(ratios):.0f}x, and at least {ratios.min():.1f}x",
        )


GROUPS = (front_quality,)
