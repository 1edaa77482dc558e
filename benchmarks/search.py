"""Waypost beside Ray Tune and Optuna. Prints the table of docs/benchmarks.md.

Name groups on the command line to run only those. Start it through `make bench`.
"""

import contextlib
import json
import os
import platform
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from importlib.metadata import version
from pathlib import Path
from typing import Any

import psutil

REPEATS = 3
WORKLOADS = Path(__file__).with_name("search_workloads.py")
# Beside the checkout, since the temporary directory may be memory, where syncing is free.
SCRATCH = Path(__file__).parent.parent / "build"

Row = tuple[str, str, str, str]


def tree_memory_mb(root: int) -> float:
    """Proportional set size, which counts a shared page once over all processes."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in [psutil.Process(root), *psutil.Process(root).children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total / 1e6


def run_once(system: str, workload: str, options: dict[str, Any]) -> dict[str, float]:
    with tempfile.TemporaryDirectory(dir=SCRATCH) as storage, tempfile.TemporaryFile("w+") as log:
        os.sync()
        began = time.time()
        command = [sys.executable, str(WORKLOADS), system, workload, storage, json.dumps(options)]
        process = subprocess.Popen(command, stdout=log, stderr=log)
        peak = 0.0
        while "linger" in options and process.poll() is None:
            peak = max(peak, tree_memory_mb(process.pid))
            time.sleep(0.1)
        process.wait()
        log.seek(0)
        lines = log.read().splitlines()
    if process.returncode != 0:
        raise SystemExit("\n".join([f"{system} failed in {workload}:", *lines[-30:]]))
    result: dict[str, float] = json.loads([line for line in lines if line.startswith('{"')][-1])
    if "finished_at" in result:
        result = {"seconds": result["finished_at"] - began, "memory": peak}
    return result


def measure(system: str, workload: str, **options: Any) -> dict[str, float]:
    """The median of each figure."""
    runs = [run_once(system, workload, options) for _ in range(REPEATS)]
    for figure in runs[0]:
        values = ", ".join(f"{run[figure]:.4g}" for run in runs)
        print(f"{system} {workload} {options} {figure}: {values}", file=sys.stderr, flush=True)
    return {figure: statistics.median(run[figure] for run in runs) for figure in runs[0]}


def rate(system: str, workload: str, **options: Any) -> float:
    return measure(system, workload, **options)["rate"]


def per_second(value: float) -> str:
    return f"{value:,.0f}/s" if value >= 10 else f"{value:.2f}/s"


def rate_row(work: str, ours: float, peer: str, theirs: float) -> Row:
    return work, per_second(ours), f"{peer} {per_second(theirs)}", f"{ours / theirs:,.1f}x"


def start() -> Iterator[Row]:
    ours, ray = (measure(system, "one_trial")["seconds"] for system in ("waypost", "ray"))
    work = "Script start to result, one empty trial"
    yield work, f"{ours:.3f} s", f"Ray {ray:.2f} s", f"{ray / ours:.1f}x"
    ours, ray = (measure(system, "one_trial", linger=1)["memory"] for system in ("waypost", "ray"))
    yield (
        "Its peak memory, all processes",
        f"{ours:.0f} MB",
        f"Ray {ray:.0f} MB",
        f"{ray / ours:.1f}x",
    )


def fresh() -> Iterator[Row]:
    ours, ray = rate("waypost", "empty_trials", trials=2000), rate("ray", "empty_trials", trials=16)
    yield rate_row("Empty trials, a fresh process each", ours, "Ray", ray)
    ours = rate("waypost", "empty_trials", trials=300, torch=True)
    ray = rate("ray", "empty_trials", trials=12, torch=True)
    yield rate_row("The same with torch imported", ours, "Ray", ray)


def reuse() -> Iterator[Row]:
    ours = rate("waypost", "empty_trials", trials=1000, reuse=True)
    ray = rate("ray", "empty_trials", trials=300, reuse=True)
    optuna = max(rate("optuna", "optuna_trials", trials=1000, jobs=jobs) for jobs in (1, 2))
    many = rate("waypost", "empty_trials", trials=10_000, reuse=True)
    yield rate_row("Empty trials, `reuse_actors=True`", ours, "Ray", ray)
    yield rate_row("The same", ours, "Optuna's journal", optuna)
    yield "The same, 10,000 trials", per_second(many), "Waypost at 1,000", f"{many / ours:.2f}x"


def reports() -> Iterator[Row]:
    ours = rate("waypost", "reports", reports=100_000)
    ray = max(
        rate("ray", workload, reports=3000, buffered=buffered)
        for workload, buffered in (("reports", False), ("reports", True), ("class_reports", True))
    )
    yield rate_row("Reports from one trial", ours, "Ray's best", ray)


def asha() -> Iterator[Row]:
    def describe(figures: dict[str, float]) -> str:
        return (
            f"{figures['seconds']:.1f} s; slots train {figures['busy']:.0%} "
            f"and stand empty at the end {figures['drained']:.0%}"
        )

    for work, warm in (("ASHA, 32 torch trials on digits", False), ("The same with reuse", True)):
        ours, ray = (measure(system, "asha_on_digits", reuse=warm) for system in ("waypost", "ray"))
        yield (
            work,
            describe(ours),
            f"Ray {describe(ray)}",
            f"{ray['seconds'] / ours['seconds']:.1f}x",
        )


def main() -> None:
    groups = {group.__name__: group for group in (start, fresh, reuse, reports, asha)}
    if unknown := set(sys.argv[1:]) - set(groups):
        raise SystemExit(f"There is no group {unknown.pop()}. Choose from: {' '.join(groups)}")
    SCRATCH.mkdir(exist_ok=True)
    rows = [row for name in sys.argv[1:] or groups for row in groups[name]()]
    packages = ", ".join(f"{name} {version(name)}" for name in ("ray", "optuna", "torch"))
    print(f"{os.cpu_count()} CPUs, Python {platform.python_version()}, {packages}\n")
    print("| Work | Waypost | Peer | Ratio |\n|---|---|---|---|")
    for row in rows:
        print(f"| {' | '.join(row)} |")


if __name__ == "__main__":
    main()
