"""What the tests of executors run. Nodes import it."""

import os
import time
from pathlib import Path

import numpy as np

import waypost
from support.helpers import wait_for
from waypost import Checkpoint, tune


def node():
    return os.environ.get("TEST_NODE") or os.environ.get("SLURMD_NODENAME") or "here"


def steps_of(config):
    """Waits for the file `fault_done`, if given, so that no trial ends before the fault.

    It waits at `held_step`, or else halfway.
    """
    count = config.get("steps", 6)
    for step in tune.steps(count):
        if config.get("fault_done") and step == config.get("held_step", count // 2):
            wait_for(Path(config["fault_done"]).exists, 200)
        yield step


def walk(config):
    state = {"frozen": np.arange(600_000.0), "weights": np.zeros(4)}
    tune.track(state=state)
    for _ in steps_of(config):
        time.sleep(config.get("seconds", 0))
        state["weights"] += np.random.rand(4) * config.get("rate", 1)
        tune.report({"sum": state["weights"].sum(), "node": node(), "cwd": os.getcwd()})


def search(executor, storage, trainable=walk, space=None, keep=1, **options):
    if trainable is walk:
        options["checkpoint_config"] = tune.CheckpointConfig(keep, checkpoint_frequency=1)
    options = {"name": "run", "resume": True, "num_samples": 4, "seed": 0, **options}
    return tune.run(trainable, config=space, storage_path=storage, executor=executor, **options)


def opened(storage):
    def try_to_open():
        try:
            return waypost.open_experiment(f"{storage}/run")
        except waypost.UsageError:
            return None

    return wait_for(try_to_open)


def column(analysis, key):
    return [frame[key].tolist() for frame in analysis.trial_dataframes.values()]


def sharded(config):
    """Each rank owns rows of one matrix, and adds 1 to them in each step."""
    import torch
    import torch.distributed as dist
    from torch.distributed.tensor import Shard, distribute_tensor, init_device_mesh

    dist.init_process_group("gloo")
    mesh = init_device_mesh("cpu", (dist.get_world_size(),))
    start = torch.arange(12 * 50_000.0).reshape(12, -1)
    state = {"matrix": distribute_tensor(start, mesh, [Shard(0)])}
    tune.track(state=state)
    context = tune.get_context()
    for steps_here, _ in enumerate(tune.steps(), 1):
        time.sleep(0.1)
        state["matrix"] += 1
        places = [None] * context.get_world_size()
        dist.all_gather_object(places, f"{node()}:{os.environ['LOCAL_RANK']}")
        done = len(places) == config["ends_with"] and steps_here == 3
        tune.report({"places": " ".join(places), "ranks": len(places), "done": done})


def writes_files(config):
    print("said on", os.environ.get("TEST_NODE", "a node"))
    with open("own.txt", "a") as file:
        file.write("attempt\n")
    if checkpoint := tune.get_checkpoint():
        with checkpoint.as_directory() as directory:
            tune.report({"found": sorted(os.listdir(directory))})
        return
    with tune.staging_dir() as directory:
        Path(directory, "empty").mkdir()
        Path(directory, "model.bin").write_bytes(bytes(range(256)) * 20_000)
        Path(directory, "model.bin").chmod(0o755)
        tune.report({"found": None}, checkpoint=Checkpoint.from_directory(directory))
    raise ValueError("Once.")
