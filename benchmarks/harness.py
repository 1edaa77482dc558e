"""Runs measurements, each in a process of its own."""

import contextlib
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

import psutil

REPEATS = int(os.environ.get("BENCH_REPEATS", "3"))
# Beside the checkout, since the temporary directory may be memory, where syncing is free.
SCRATCH = Path(__file__).parent.parent / "build"

Row = tuple[str, str, str, str]
Figures = dict[str, float]


def kept(name: str, compute: Callable[[], Any]) -> Any:
    """A seeded result that takes long, which is computed once and then read from build/kept."""
    path = SCRATCH / "kept" / f"{name}.json"
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = path.with_suffix(f".{os.getpid()}")
        unfinished.write_text(json.dumps(compute()))
        unfinished.replace(path)
    return json.loads(path.read_text())


def tree_memory_mb(root: int) -> float:
    """Proportional set size, which counts a shared page once over all processes."""
    total = 0
    with contextlib.suppress(psutil.Error):
        for process in [psutil.Process(root), *psutil.Process(root).children(recursive=True)]:
            with contextlib.suppress(psutil.Error):
                total += process.memory_full_info().pss
    return total / 1e6


def run_once(script: str, system: str, workload: str, options: dict[str, Any]) -> Figures:
    """Workloads that are joined by "+" run in turn, on one storage."""
    figures: Figures = {}
    with tempfile.TemporaryDirectory(dir=SCRATCH) as storage:
        for each in workload.split("+"):
            figures |= run_process(script, system, each, storage, options)
    return figures


def run_process(
    script: str, system: str, workload: str, storage: str, options: dict[str, Any]
) -> Figures:
    with tempfile.TemporaryFile("w+") as log:
        os.sync()
        began = time.time()
        command = [
            sys.executable,
            str(Path(__file__).with_name(script)),
            system,
            workload,
            storage,
            json.dumps(options),
        ]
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
    result: Figures = json.loads([line for line in lines if line.startswith('{"')][-1])
    if "finished_at" in result:
        result = {"seconds": result["finished_at"] - began, "memory": peak}
    return result


def compare(
    script: str, systems: Iterable[str], workload: str, **options: Any
) -> dict[str, Figures]:
    """The median of each figure, by system. They take turns, so that drift reaches all alike."""
    runs: dict[str, list[Figures]] = {system: [] for system in systems}
    for _ in range(options.get("repeats", REPEATS)):
        for system, results in runs.items():
            results.append(run_once(script, system, workload, options))
    medians: dict[str, Figures] = {system: {} for system in runs}
    for system, results in runs.items():
        for figure in results[0]:
            values = [result[figure] for result in results]
            listed = ", ".join(f"{value:.4g}" for value in values)
            print(f"{system} {workload} {options} {figure}: {listed}", file=sys.stderr, flush=True)
            medians[system][figure] = statistics.median(values)
    return medians
