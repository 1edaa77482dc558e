"""Searches that pause: PBT beside Ray Tune, and promoting against stopping ASHA."""

import itertools
import json
import statistics
import subprocess
from collections.abc import Iterator
from typing import Any

from harness import Figures, Row, compare, run_once

SCRIPT = "pausing_workloads.py"
SEEDS = 20
SLOTS = (1, 4, 16)


def beside_ray(workload: str, **options: Any) -> tuple[Figures, Figures]:
    """Ray runs once, since it can take minutes."""
    ours = compare(SCRIPT, ["waypost"], workload, **options)["waypost"]
    return ours, run_once(SCRIPT, "ray", workload, options)


def pbt() -> Iterator[Row]:
    def describe(figures: Figures) -> str:
        return (
            f"{figures['seconds']:.1f} s for {figures['training']:.1f} core-seconds; "
            f"slots train {figures['busy']:.0%}"
        )

    for work, reuse in (("PBT, 8 torch trials on digits", False), ("PBT with reuse", True)):
        ours, ray = beside_ray("pbt_on_digits", reuse=reuse, batch_size=16)
        yield (
            work,
            describe(ours),
            f"Ray {describe(ray)}",
            f"{ray['seconds'] / ours['seconds']:.1f}x",
        )
        shorter = compare(SCRIPT, ["waypost"], "pbt_on_digits", reuse=reuse, batch_size=32)
        yield "The same with epochs half as long", describe(shorter["waypost"]), "", ""


def pause() -> Iterator[Row]:
    for work, reuse in (("From a pause to the next step", False), ("The same with reuse", True)):
        ours, ray = (each["gap"] for each in beside_ray("pause_to_resume", reuse=reuse))
        yield work, f"{ours * 1e3:.1f} ms", f"Ray {ray * 1e3:,.0f} ms", f"{ray / ours:.0f}x"


def paired(work: str, promoting: list[float], stopping: list[float]) -> Row:
    """Means over the seeds, and their difference with twice its standard error."""
    differences = [a - b for a, b in zip(promoting, stopping, strict=True)]
    margin = 2 * statistics.stdev(differences) / len(differences) ** 0.5
    return (
        work,
        f"promoting {statistics.mean(promoting):.3f}",
        f"stopping {statistics.mean(stopping):.3f}",
        f"{statistics.mean(differences):+.3f} ± {margin:.3f}",
    )


def promotion_simulated() -> Iterator[Row]:
    def simulate(**options: Any) -> list[list[Figures]]:
        def once(promote: bool, seed: int) -> Figures:
            argument = json.dumps({**options, "promote": promote, "seed": seed})
            return dict(json.loads(subprocess.check_output(["asha_simulation", argument])))

        return [[once(promote, seed) for seed in range(SEEDS)] for promote in (True, False)]

    for slots, cost in itertools.product(SLOTS, (0.1, 2)):
        work = f"{slots} slots, a start costs {cost} steps"
        runs = simulate(slots=slots, start_cost=cost, samples=-1, time_limit=200)
        yield paired(f"{work}: regret after 200", *([r["regret"] for r in each] for each in runs))
        runs = simulate(slots=slots, start_cost=cost, samples=128, time_limit=1e9)
        for figure in ("regret", "time"):
            yield paired(
                f"{work}: {figure} of 128 trials", *([r[figure] for r in each] for each in runs)
            )


def promotion() -> Iterator[Row]:
    for slots in SLOTS:
        runs = run_once(SCRIPT, "waypost", "asha_both_ways", {"slots": slots, "seeds": SEEDS})
        losses = ([runs[f"{promote} {seed}"] for seed in range(SEEDS)] for promote in (True, False))
        yield paired(f"{slots} slots: best loss after 2 s", *losses)


GROUPS = (pbt, pause, promotion_simulated, promotion)
