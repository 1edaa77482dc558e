"""Saving and loading, beside Orbax, torch_checkpointing, DCP, safetensors, torch.save and Ray.

A ratio here is Waypost's figure over the peer's, so less is better.
"""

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
    systems += ["Orbax", "torch_checkpointing"]
    alone = measure(systems, "saving", **options)
    in_trials = measure(["waypost", "Ray"], "reporting", **options)
    for figure in ("blocked", "first blocked", "durable", "first durable"):
        yield from rows(f"{size}, {figure}", alone, figure)
        yield from rows(f"{size} in a trial, {figure}", in_trials, figure)


def restoring(size: str, **options: Any) -> Iterator[Row]:
    results = measure(["waypost", "torch.load", "safetensors"], "restoring", **options)
    for figure in ("cached", "from disk"):
        yield from rows(f"{size}, to_dict, {figure}", results, figure)


def save() -> Iterator[Row]:
    return saving("500 MB", copies=1, saves=6)


def restore() -> Iterator[Row]:
    return restoring("500 MB", copies=1)


def save_large() -> Iterator[Row]:
    return saving("5 GB", copies=10, saves=4, repeats=1)


def restore_large() -> Iterator[Row]:
    return restoring("5 GB", copies=10, repeats=1)


def saving_and_loading(size: str, **options: Any) -> Iterator[Row]:
    """A fresh process's first save, and then a resume from it in another."""
    systems = ["waypost", "Orbax", "torch_checkpointing", "DCP tuned", "safetensors"]
    results = measure(systems, "saving+loading", **options)
    results |= measure(["NumPy's new copy", "torch_checkpointing prewarmed"], "saving", **options)
    copy = measure(["copy"], "saving", **{**options, "saves": 4})["copy"]["blocked"]
    results["A warm copy"] = {"first blocked": copy, "blocked": copy}
    yield from rows(f"{size}, blocked by the first save", results, "first blocked")
    if options["saves"] > 1:
        yield from rows(f"{size}, blocked by a later save", results, "blocked")
    for figure in ("cached", "from disk"):
        yield from rows(f"{size}, latest().load_into, {figure}", results, figure)
    ours = results["waypost"]
    peers = ", ".join(f"{peer} {results[peer]['disk reads']:.2f}" for peer in systems[1:])
    yield f"{size}, times that a byte is read from the disk", f"{ours['disk reads']:.2f}", peers, ""
    yield f"{size}, times that a cached byte is read", f"{ours['read calls']:.2f}", "", ""


def tracking_and_resuming(size: str, **options: Any) -> Iterator[Row]:
    # Adam makes its moments in the first step, so that run saves after a few.
    for name, adam, steps in (("a model", False, 1), ("a model and Adam", True, 3)):
        workloads = "tracking+resuming" if adam else "tracking"
        results = measure(["waypost"], workloads, adam=adam, steps=steps, **options)
        ours = results["waypost"]
        results["A warm copy"] = {"first blocked": ours["warm copy"]}
        work = f"{size} of {name}, blocked by the first save after track"
        yield from rows(work, results, "first blocked")
    work = f"{size} of {name}, extra memory to resume"
    yield work, f"{ours['private']:.2f} of the state", "", ""
    yield f"{work}, shared for the next save", f"{ours['shared']:.2f} of the state", "", ""


def long_run() -> Iterator[Row]:
    return saving_and_loading("500 MB", copies=1, saves=2)


def long_run_large() -> Iterator[Row]:
    return saving_and_loading("5 GB", copies=10, saves=1, repeats=1)


def tracked() -> Iterator[Row]:
    return tracking_and_resuming("500 MB", copies=1)


def tracked_large() -> Iterator[Row]:
    return tracking_and_resuming("5 GB", copies=10, repeats=1)


def many_saves() -> Iterator[Row]:
    for case, saves in (("max_bytes", 200), ("a large num_to_keep", 200), ("reopening", 50)):
        figures = measure([case], "repeating", saves=saves)[case]
        few, many = figures["few"], figures["many"]
        work, tenth = f"{10 * saves:,} saves with {case}", f"{saves} saves {few * 1e3:,.0f} ms"
        yield work, f"{many * 1e3:,.0f} ms", tenth, f"{many / few:.1f}x"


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


GROUPS = (
    *(save, restore, save_large, restore_large, small, unchanged, slowdown),
    *(long_run, long_run_large, tracked, tracked_large, many_saves),
)
