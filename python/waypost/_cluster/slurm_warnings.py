"""Warns of a search that was started in a way that wastes or overbooks its Slurm job."""

import os

from waypost import _core
from waypost._util.user_warnings import warn_of_input


def warn_of_local_search() -> None:
    if "SLURM_JOB_NODELIST" in os.environ and "SLURMD_NODENAME" not in os.environ:
        warn_of_input(
            "idle",
            "This script runs outside its Slurm job's nodes, as under salloc, and so would its "
            "trials. Pass executor='slurm' to TuneConfig, or start it with srun --ntasks=1.",
            "nodes",
        )
    elif (nodes := _number("SLURM_JOB_NUM_NODES")) > 1 and _number("SLURM_STEP_NUM_TASKS") <= 1:
        warn_of_input(
            "idle",
            f"This Slurm job has {nodes} nodes, and trials run on only this one. Pass "
            "executor='slurm' to TuneConfig, or request one node.",
            "nodes",
        )
    # Tasks that each have their own GPUs may well run a search each.
    is_bound = any(f"SLURM_{each}" in os.environ for each in ("GPUS_PER_TASK", "GPU_BIND"))
    if _number("SLURM_LOCALID") == 1 and not is_bound and _core.gpu_count():
        _warn_of_copies("the same GPUs")


def warn_of_search_on_all_nodes() -> None:
    if _number("SLURM_PROCID") == 1:
        _warn_of_copies("all of the job's nodes")


def _warn_of_copies(shared: str) -> None:
    warn_of_input(
        "copies",
        f"srun has started several copies of this script, and each would use {shared}. Start it "
        "without srun, or with srun --nodes=1 --ntasks=1.",
    )


def _number(variable: str) -> int:
    text = os.environ.get(variable, "")
    return int(text) if text.isdecimal() else 0
