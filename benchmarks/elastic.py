"""Rescaling beside Ray Tune, and the elastic scheduler against fixed sizes in simulation."""

import json
import os
import statistics
import subprocess
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from harness import Figures, Row, compare, run_once

SCRIPT = "elastic_workloads.py"
SEEDS = 20
DEVICES = (16, 64)
EFFICIENCIES = (0.3, 0.5, 0.6, 0.7, 0.8, 0.9)


def rescale() -> Iterator[Row]:
    ray = run_once(SCRIPT, "ray", "resources", {})["gap"]  # It refuses reuse_actors here.
    for work, workload in (
        ("A DDP trial stands still to rescale", "ranks"),
        ("The same for more CPUs", "resources"),
    ):
        ours = compare(SCRIPT, ["waypost"], workload)["waypost"]["gap"]
        yield work, f"{ours * 1e3:,.0f} ms", f"Ray {ray * 1e3:,.0f} ms", f"{ray / ours:.0f}x"


def simulate(**options: Any) -> Figures:
    return dict(json.loads(subprocess.check_output(["elastic_simulation", json.dumps(options)])))


def over_seeds(figure: str, **options: Any) -> list[float]:
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        runs = list(pool.map(lambda seed: simulate(seed=seed, **options), range(SEEDS)))
    assert not any(run["unfinished"] for run in runs)
    return [run[figure] for run in runs]


def against_best(work: str, figure: str, rivals: list[dict[str, Any]], **options: Any) -> Row:
    """The rival is the one with the best mean. The ratio has twice its standard error."""
    ours = over_seeds(figure, **options)
    results = [(over_seeds(figure, **options, **rival), rival) for rival in rivals]
    theirs, rival = min(results, key=lambda result: sum(result[0]))
    ratio = sum(theirs) / sum(ours)
    residuals = [b - ratio * a for a, b in zip(ours, theirs, strict=True)]
    margin = 2 * statistics.stdev(residuals) / SEEDS**0.5 / statistics.mean(ours)
    return (
        f"Simulated: {work}",
        f"{statistics.mean(ours) / 60:.1f} min",
        f"{rival} {statistics.mean(theirs) / 60:.1f} min",
        f"{ratio:.2f}x ± {margin:.2f}, {1 - 1 / ratio:.0%} less",
    )


def elastic_simulated() -> Iterator[Row]:
    for devices in DEVICES:
        sizes = [{"size": size} for size in (1, 2, 3, 4, 6, 8, 16, 32) if size <= devices]
        for trials in (4 * devices, 16 * devices):
            work = f"ASHA, {trials} trials on {devices} devices"
            yield against_best(work, "time", sizes, workload="asha", devices=devices, trials=trials)
            alone = over_seeds("time", workload="asha", devices=1, size=1, trials=trials)
            share = f"{statistics.mean(alone) / devices / 60:.1f} min"
            yield "Its time on one device, divided by the devices", share, "", ""
        queue = {"workload": "queue", "devices": devices, "trials": devices * 3 // 2}
        work = f"mean completion in a queue on {devices} devices"
        yield against_best(work, "mean_completion", sizes, **queue)
        tuned = [{"efficiency": each} for each in EFFICIENCIES]
        yield against_best(f"{work}, each job sized", "mean_completion", tuned, **queue)


def elastic_across_nodes() -> Iterator[Row]:
    """The first rival is the same scheduler, when it takes the cluster for one machine."""
    sizes = [{"size": size} for size in (1, 2, 4, 8, 16)]
    for workload, figure, devices, trials in (
        ("asha", "time", 16, 64),
        ("asha", "time", 64, 256),
        ("queue", "mean_completion", 16, 24),
    ):
        work = f"{workload}, {trials} trials on {devices // 8} nodes of 8"
        options: dict[str, Any] = {"workload": workload, "devices": devices, "trials": trials}
        yield against_best(work, figure, [{"hide_nodes": True}], node_size=8, **options)
        yield against_best(work, figure, sizes, node_size=8, **options)


def planning() -> Iterator[Row]:
    for trials in (1000, 300):
        runs = [
            simulate(workload="asha", devices=1024, trials=trials, seed=seed, time_limit=200)
            for seed in range(3)
        ]
        longest = statistics.median(run["longest_plan"] for run in runs)
        yield (
            f"The longest plan, {trials:,} trials on 1,024 devices",
            f"{longest * 1e3:.1f} ms",
            "",
            "",
        )


GROUPS = (rescale, elastic_simulated, elastic_across_nodes, planning)
