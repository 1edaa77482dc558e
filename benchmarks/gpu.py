"""Saving from a GPU, and starting trials on one. `make test-gpu` runs this file by itself.

A ratio here is Waypost's figure over the peer's, so less is better.
"""

import functools
import os
import subprocess
import sys
from collections.abc import Iterator

from checkpoints import measure, rows
from harness import SCRATCH, Row, compare

# A rehearsal only shows that the code runs, on the CPU and with a tiny state.
IS_REHEARSAL = "GPU_REHEARSAL" in os.environ
DEVICE = "cpu" if IS_REHEARSAL else "cuda"
WIDTH = 8 if IS_REHEARSAL else 2560
SIZE = "A rehearsal's 2 MB" if IS_REHEARSAL else "4.3 GB"
TARGET_SECONDS, TARGET_RATIO = 0.010, 1.1


@functools.cache
def can_run() -> bool:
    check = [sys.executable, "-c", "import sys, torch; sys.exit(not torch.cuda.is_available())"]
    return IS_REHEARSAL or subprocess.run(check, check=False).returncode == 0


def verdict(is_met: bool) -> str:
    return "not judged" if IS_REHEARSAL else "met" if is_met else "**missed**"


def cuda() -> Iterator[Row]:
    if not can_run():
        yield "Saving from a GPU", "not measured: there is no GPU", "", ""
        return
    full = "waypost without room"
    systems = ["waypost", full, "pinned copy", "DCP default", "DCP tuned"]
    results = measure(systems, "saving", width=WIDTH, saves=3, repeats=1, device=DEVICE)
    for figure in ("blocked", "first blocked"):
        yield from rows(f"{SIZE} on a GPU with room, {figure}", results, figure)
        yield from rows(f"{SIZE} on a full GPU, {figure}", results, figure, full)
    seconds = results["waypost"]["blocked"]
    target = f"Target with room: {TARGET_SECONDS * 1e3:g} ms"
    yield target, f"{seconds * 1e3:.1f} ms", "", verdict(seconds <= TARGET_SECONDS)
    ratio = results[full]["blocked"] / results["pinned copy"]["blocked"]
    target = f"Target on a full GPU: {TARGET_RATIO}x a pinned copy"
    yield target, f"{ratio:.2f}x", "", verdict(ratio <= TARGET_RATIO)


def cuda_start() -> Iterator[Row]:
    if not can_run():
        yield "Starting a trial on a GPU", "not measured: there is no GPU", "", ""
        return
    systems = ["waypost", "waypost reusing", "A new interpreter"]
    results = compare("gpu_workloads.py", systems, "starting", device=DEVICE, repeats=1)
    work = "From a trial's end to the next one's first kernel"
    yield from rows(work, results, "start")
    yield from rows(f"{work}, with reuse_actors", results, "start", "waypost reusing")


GROUPS = (cuda, cuda_start)

if __name__ == "__main__":
    if not can_run():
        raise SystemExit("There is no GPU, so nothing was measured.")
    SCRATCH.mkdir(exist_ok=True)
    print("| Work | Waypost | Peer | Ratio |\n|---|---|---|---|")
    for group in reversed(GROUPS):
        for row in group():
            print(f"| {' | '.join(row)} |", flush=True)
