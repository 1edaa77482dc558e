"""How much hypervolume each sampler finds with several objectives or constraints, and how fast."""

import math
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from importlib.metadata import version
from typing import Any

import moocore
import numpy as np

from curve_searches import epoch_cost, run_search
from curve_tasks import curve_task_names, load_curve_task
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
# With more objectives than this, GPSampler gets only the first budget.
MAX_SLOW_OBJECTIVES = 3
CURVE_TRAININGS = (5, 20)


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
    is_too_slow = sampler == "Optuna GP" and task.sizes[0] > MAX_SLOW_OBJECTIVES
    count = min(BUDGETS) if is_too_slow else max(BUDGETS)
    outcomes += [next(trials) for _ in range(count - 1)]
    seconds = math.nan if is_too_slow else (time.process_time() - began) / (count - 1)
    return [*(task.hypervolume(outcomes[:n]) if n <= count else math.nan for n in BUDGETS), seconds]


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
            measured = rows & ~np.isnan(results["Optuna GP"][:, 0, column])
            percent = {name: 100 * each[measured, :, column] for name, each in results.items()}
            best = max(PEERS, key=lambda name: percent[name].mean())
            for ours, theirs in (*((each, best) for each in OURS), ("TPESearch", "Optuna TPE")):
                yield (
                    f"Mean hypervolume in percent at {budget}, {group} constraints",
                    f"{ours} {percent[ours].mean():.1f}",
                    f"{theirs} {percent[theirs].mean():.1f}",
                    f"Difference {interval(percent[ours], percent[theirs])}",
                )

    timed = ~np.isnan(results["Optuna GP"][:, 0, -1])
    seconds = {name: each[timed, :, -1].mean(axis=1) for name, each in results.items()}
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


def curve_volumes(search: str, task_name: str, seed: int) -> list[float]:
    """The hypervolume of regret and the logarithm of an epoch's cost, by last values."""
    task = load_curve_task(task_name)
    goal: dict[str, Any] = {"metric": ["loss", "cost"], "mode": ["min", "min"]}
    if search == "GPSearch":
        search, goal["scheduler"] = "ASHA, GPSearch", {"kind": "fifo"}
    volumes = []
    for trainings in CURVE_TRAININGS:
        outcome = run_search(search, task, seed, 1, trainings * task.max_t, **goal)
        last = dict(
            zip(
                map(id, outcome.configs),
                zip(outcome.losses, outcome.configs, strict=True),
                strict=True,
            )
        )
        points = [
            (task.regret(loss), math.log10(epoch_cost(config))) for loss, config in last.values()
        ]
        volumes.append(float(moocore.hypervolume(np.nan_to_num(points, nan=1), ref=(1, 2))))
    return volumes


def front_with_curves() -> Iterator[Row]:
    names = [name for name in curve_task_names(held_out=True) if name.startswith("LCBench")]
    searches = ("AutoSearch", "GPSearch", "ASHA, GPSearch", "ASHA, TPE", "ASHA, random")
    volumes = {
        search: np.array(
            [[curve_volumes(search, name, seed) for seed in range(SEEDS)] for name in names]
        )
        for search in searches
    }
    for search, own in volumes.items():
        columns = range(len(CURVE_TRAININGS))
        yield (
            f"Hypervolume after {CURVE_TRAININGS} trainings: {search}",
            "; ".join(f"{own[..., column].mean():.2f}" for column in columns),
            "",
            "Less AutoSearch's "
            + "; ".join(interval((own - volumes["AutoSearch"])[..., column]) for column in columns),
        )


GROUPS = (front_quality, front_with_curves)
