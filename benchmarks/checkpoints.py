"""Saving and loading, beside torch.save, safetensors, torch's async_save and Ray's report.

A ratio here is Waypost's figure over the peer's, so less is better.
"""

import subprocess
import sys
from collections.abc import Iterator
from typing import Any

from harness import Figures, Row, compare

SAVERS = ["torch.save", "safetensors", "DCP default", "DCP tuned"]


def measure(systems: list[str], workload: str, **options: Any) -> dict[str, Figures]:
    return compare("checkpoint_workloads.py", systems, workload, **options)


def rows(
    work: str, results: dict[str, Figures], figure: str, ours: str = "waypost"
) -> Iterator[Row]:
    """One for each peer that has the figure."""
    own = results[ours][figure]
    for peer, figures in results.items():
        if figure in figures and not peer.startswith("waypost"):
            theirs = figures[figure]
            yield (
                work,
                f"{own * 1e3:,.0f} ms",
                f"{peer} {theirs * 1e3:,.0f} ms",
                f"{own / theirs:.2f}x",
            )


def saving(size: str, **options: Any) -> Iterator[Row]:
    systems = ["waypost", "copy", "raw write", "raw direct write", *SAVERS]
    alone = measure(systems, "saving", **options)
    in_trials = measure(["waypost", "Ray"], "reporting", **options)
    for figure in ("blocked", "first blocked", "durable", "first durable"):
        yield from rows(f"{size}, {figure}", alone, figure)
        yield from rows(f"{size} in a trial, {figure}", in_trials, figure)


def restoring(size: str, **options: Any) -> Iterator[Row]:
    systems = ["waypost", "waypost latest", "waypost in place", "torch.load", "safetensors"]
    results = measure(systems, "restoring", **options)
    calls = {
        "waypost": "to_dict",
        "waypost latest": "latest().to_dict",
        "waypost in place": "load_into",
    }
    for figure in ("cached", "from disk"):
        for ours, call in calls.items():
            yield from rows(f"{size}, {call}, {figure}", results, figure, ours)


def save() -> Iterator[Row]:
    return saving("500 MB", copies=1, saves=6)


def restore() -> Iterator[Row]:
    return restoring("500 MB", copies=1)


def save_large() -> Iterator[Row]:
    return saving("5 GB", copies=10, saves=4, repeats=1)


def restore_large() -> Iterator[Row]:
    return restoring("5 GB", copies=10, repeats=1)


def small() -> Iterator[Row]:
    results = measure(["waypost", *SAVERS[:2]], "saving", small=True, saves=8)
    for figure in ("blocked", "durable"):
        yield from rows(f"10,000 small tensors, {figure}", results, figure)


def unchanged() -> Iterator[Row]:
    ours, theirs = (
        each["stored"] for each in measure(["waypost", "torch.save"], "storing").values()
    )
    work = "10 saves, 1% of tensors changing, in checkpoints' worth"
    yield work, f"{ours:.2f}", f"torch.save {theirs:.2f}", f"{ours / theirs:.2f}x"


def slowdown() -> Iterator[Row]:
    for threads in (1, 2):
        results = measure(["waypost", *SAVERS[2:]], "training", threads=threads)
        work = f"Training on {threads} of 2 cores"
        yield from rows(f"{work}, time lost to a 500 MB save", results, "lost")
        speeds = [f"{system} {figures['speed']:.0%}" for system, figures in results.items()]
        yield f"{work}, speed during the write", speeds[0].split()[-1], ", ".join(speeds[1:]), ""


def cuda() -> Iterator[Row]:
    check = "import sys, torch; sys.exit(not torch.cuda.is_available())"
    if subprocess.run([sys.executable, "-c", check], check=False).returncode != 0:
        yield "CUDA", "not measured: there is no GPU", "", ""
        return
    systems = ["waypost", "waypost without room", "copy", "pinned copy", *SAVERS[2:]]
    results = measure(systems, "saving", copies=9, saves=3, device="cuda")
    for figure in ("blocked", "first blocked"):
        yield from rows(f"4.5 GB on a GPU with room, {figure}", results, figure)
        yield from rows(f"4.5 GB on a full GPU, {figure}", results, figure, "waypost without room")


GROUPS = (save, restore, save_large, restore_large, small, unchanged, slowdown, cuda)
