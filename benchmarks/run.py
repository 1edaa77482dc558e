"""Prints the figures of docs/benchmarks.md. Start it through `make bench`.

Name groups on the command line to run only those.
"""

import os
import platform
import sys
from importlib.metadata import distributions

import buckets
import checkpoints
import cluster
import commands
import curve_quality
import elastic
import front_quality
import gpu
import importances
import pausing
import sampler_quality
import sampler_speed
import search
import watching
from harness import SCRATCH


def main() -> None:
    modules = (
        search,
        pausing,
        elastic,
        checkpoints,
        gpu,
        buckets,
        cluster,
        commands,
        curve_quality,
        front_quality,
        importances,
        sampler_quality,
        sampler_speed,
        watching,
    )
    groups = {group.__name__: group for module in modules for group in module.GROUPS}
    if unknown := set(sys.argv[1:]) - set(groups):
        raise SystemExit(f"There is no group {unknown.pop()}. Choose from: {' '.join(groups)}")
    SCRATCH.mkdir(exist_ok=True)
    peers: tuple[str, ...] = ("ray", "optuna", "rustuna", "torch", "safetensors", "obstore")
    peers += ("orbax-checkpoint", "torch-checkpointing")
    packages = sorted(
        f"{each.name} {each.version}"
        for each in distributions()
        if each.name.replace("_", "-") in peers
    )
    print(f"{os.cpu_count()} CPUs, Python {platform.python_version()}, {', '.join(packages)}\n")
    print("| Work | Waypost | Peer | Ratio |\n|---|---|---|---|")
    for name in sys.argv[1:] or groups:
        for row in groups[name]():
            print(f"| {' | '.join(row)} |", flush=True)


if __name__ == "__main__":
    main()
