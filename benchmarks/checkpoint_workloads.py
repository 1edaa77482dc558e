"""One measurement of one system, in a process of its own. checkpoints.py runs this.

The last line of output is the result, as JSON.
"""

import contextlib
import json
import math
import os
import random
import statistics
import sys
import tempfile
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from savers import State, make_saver, sync_path, sync_tree

system, workload, storage = sys.argv[1:4]
options: dict[str, Any] = json.loads(sys.argv[4])
clock = time.perf_counter


def make_state() -> State:
    """The 148 tensors and 498 MB of GPT-2 small, some number of times; or 10,000 of 1 KB."""
    if options.get("small"):
        return {f"layer.{i}.weight": torch.rand(256) for i in range(10_000)}
    width = 768
    shapes: dict[str, tuple[int, ...]] = {"wte.weight": (50257, width), "wpe.weight": (1024, width)}
    layers = {"ln_1": (width,), "attn.c_attn": (width, 3 * width), "attn.c_proj": (width, width)}
    layers |= {"ln_2": (width,), "mlp.c_fc": (width, 4 * width), "mlp.c_proj": (4 * width, width)}
    named = {f"h.{i}.{name}": shape for i in range(12) for name, shape in layers.items()}
    for name, shape in {**named, "ln_f": (width,)}.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    return {
        f"{copy}.{name}": torch.rand(shape, device=options.get("device", "cpu"))
        for copy in range(options.get("copies", 1))
        for name, shape in shapes.items()
    }


def finish_kernels() -> None:
    if options.get("device") == "cuda":
        torch.cuda.current_stream().synchronize()


def drop_from_cache() -> None:
    for path in Path(storage).rglob("*"):
        with contextlib.suppress(FileNotFoundError, IsADirectoryError), open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def time_saves(save: Callable[[State, int], Callable[[], Any]]) -> dict[str, float]:
    """Every tensor changes between saves, and each save starts on an idle disk."""
    state = make_state()
    blocked, durable = [], []
    for number in range(options["saves"]):
        for tensor in state.values():
            tensor.add_(1)
        finish_kernels()
        os.sync()
        # Memory that a virtual machine has not used lately is slow, which would tax some systems.
        drop_from_cache()
        began = clock()
        wait = save(state, number)
        finish_kernels()
        blocked.append(clock() - began)
        wait()
        durable.append(clock() - began)
    figures: dict[str, float] = {}
    for name, times in (("blocked", blocked), ("durable", durable)):
        figures |= {f"first {name}": times[0], name: statistics.median(times[1:])}
    return figures


def saving() -> dict[str, float]:
    save = make_saver(system, storage)
    figures = time_saves(lambda state, number: save(state, Path(storage, str(number))))
    lacks = (
        "durable" if system.endswith("copy") else "blocked" if system.startswith("raw") else None
    )
    return {name: value for name, value in figures.items() if name.split()[-1] != lacks}


def reporting() -> dict[str, float]:
    tune: Any
    os.environ["PYTHONPATH"] = os.path.dirname(os.path.abspath(__file__))  # For Ray's workers.
    if system == "Ray":
        os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"
        import ray.tune

        ray.init(num_cpus=2, include_dashboard=False, object_store_memory=100 * 2**20)
        tune = ray.tune
    else:
        from waypost import tune

    def report(state: State, number: int) -> Callable[[], Any]:
        pattern = f"bench/**/checkpoint_{number:06}"
        if system == "Ray":
            with tempfile.TemporaryDirectory() as directory:
                torch.save(state, Path(directory, "state"))
                tune.report({}, checkpoint=tune.Checkpoint.from_directory(directory))
            return lambda: sync_tree(next(Path(storage).glob(pattern)))
        tune.report({}, checkpoint=tune.Checkpoint.from_dict(state))

        def wait() -> None:
            directory = Path(tune.get_context().get_trial_dir(), f"checkpoint_{number:06}")
            while not directory.exists():
                time.sleep(0.002)
            sync_path(directory.parent)

        return wait

    def train(config: dict[str, Any]) -> dict[str, Any]:
        torch.set_num_threads(2)
        return {"figures": time_saves(report)}

    run_config = tune.RunConfig(name="bench", storage_path=storage, verbose=0)
    result = tune.Tuner(tune.with_resources(train, {"cpu": 2}), run_config=run_config).fit()[0]
    return dict(result.metrics["figures"])


def restoring() -> dict[str, float]:
    import safetensors.torch

    import waypost

    state = make_state()
    make_saver(system, storage)(state, Path(storage, "0"))()
    file, directory = Path(storage, "0", "state"), Path(storage, "checkpoint_000000")

    def load_latest() -> Any:
        latest = waypost.CheckpointManager(storage).latest()
        return latest and latest.to_dict()

    loaders: dict[str, Callable[[], Any]] = {
        "waypost": lambda: waypost.Checkpoint(directory).to_dict(),
        "waypost latest": load_latest,
        "waypost in place": lambda: waypost.Checkpoint(directory).load_into(state),
        "torch.load": lambda: torch.load(file),
        # It only maps the file, so the copy is what reads it.
        "safetensors": lambda: {k: v.clone() for k, v in safetensors.torch.load_file(file).items()},
    }
    times = []
    drop_from_cache()
    for _ in range(4):
        began = clock()
        loaded = loaders[system]()
        times.append(clock() - began)
        assert all(loaded[name].equal(tensor) for name, tensor in state.items())
        del loaded
    return {"from disk": times[0], "cached": statistics.median(times[1:])}


def storing() -> dict[str, float]:
    state, save, draw = make_state(), make_saver(system, storage), random.Random(0)
    for number in range(10):
        for name in draw.sample(list(state), math.ceil(len(state) / 100)):
            state[name].add_(1)
        save(state, Path(storage, str(number)))()
    blocks = {path.stat().st_ino: path.stat().st_blocks for path in Path(storage).rglob("*")}
    return {"stored": sum(blocks.values()) * 512 / sum(each.nbytes for each in state.values())}


def training() -> dict[str, float]:
    state, save = make_state(), make_saver(system, storage)
    model = torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(4)))
    optimizer, batch = torch.optim.SGD(model.parameters(), lr=1e-4), torch.rand(128, 512)
    torch.set_num_threads(options["threads"])

    def steps_while(goes_on: Callable[[], bool]) -> tuple[int, float]:
        steps, began = 0, clock()
        while goes_on():
            optimizer.zero_grad()
            model(batch).square().mean().backward()
            optimizer.step()
            steps += 1
        return steps, clock() - began

    def idle_rate() -> float:
        end = clock() + 0.5
        steps, seconds = steps_while(lambda: clock() < end)
        return steps / seconds

    lost, speeds = [], []
    for number in range(6):
        for tensor in state.values():
            tensor.add_(1)
        before, began = idle_rate(), clock()
        writer = threading.Thread(target=save(state, Path(storage, str(number))))
        blocked = clock() - began
        writer.start()
        steps, seconds = steps_while(writer.is_alive)
        rate = (before + idle_rate()) / 2
        lost.append(blocked + seconds - steps / rate)
        speeds.append(steps / seconds / rate)
    return {"lost": statistics.median(lost[1:]), "speed": statistics.median(speeds[1:])}


if __name__ == "__main__":
    workloads = {each.__name__: each for each in (saving, reporting, restoring, storing, training)}
    print(json.dumps(workloads[workload]()), flush=True)
