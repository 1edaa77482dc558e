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
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import psutil
import torch

from loaders import make_loader
from savers import State, make_saver, sync_path, sync_tree

system, workload, storage = sys.argv[1:4]
options: dict[str, Any] = json.loads(sys.argv[4])
clock = time.perf_counter


def tensors_of_state() -> Iterator[tuple[str, torch.Tensor]]:
    """The 148 tensors and 498 MB of GPT-2 small, some number of times; or 10,000 of 1 KB.

    Every process gets the same values, and no two tensors are equal.
    """
    width = options.get("width", 768)
    shapes: dict[str, tuple[int, ...]] = {"wte.weight": (50257, width), "wpe.weight": (1024, width)}
    layers = {"ln_1": (width,), "attn.c_attn": (width, 3 * width), "attn.c_proj": (width, width)}
    layers |= {"ln_2": (width,), "mlp.c_fc": (width, 4 * width), "mlp.c_proj": (4 * width, width)}
    named = {f"h.{i}.{name}": shape for i in range(12) for name, shape in layers.items()}
    for name, shape in {**named, "ln_f": (width,)}.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[-1:]}
    copies = range(options.get("copies", 1))
    shapes = {f"{copy}.{name}": shape for copy in copies for name, shape in shapes.items()}
    if options.get("small"):
        shapes = {f"layer.{i}.weight": (256,) for i in range(10_000)}
    torch.manual_seed(0)
    longest = max(map(math.prod, shapes.values()))
    values = torch.rand(longest + len(shapes), device=options.get("device", "cpu"))
    for start, (name, shape) in enumerate(shapes.items()):
        yield name, values[start : start + math.prod(shape)].view(shape)


def make_state() -> State:
    return {name: tensor.clone() for name, tensor in tensors_of_state()}


def wait_until_idle() -> None:
    """Let a system finish starting its processes and warming its buffers."""

    def seconds_used() -> float:
        tree = [psutil.Process(), *psutil.Process().children(recursive=True)]
        return float(sum(sum(each.cpu_times()[:2]) for each in tree))

    before, deadline = -math.inf, clock() + 30
    while (now := seconds_used()) - before > 0.03 and clock() < deadline:
        before = now
        time.sleep(0.2)


def finish_kernels() -> None:
    if options.get("device") == "cuda":
        torch.cuda.current_stream().synchronize()


def drop_from_cache() -> None:
    for path in Path(storage).rglob("*"):
        with contextlib.suppress(FileNotFoundError, IsADirectoryError), open(path, "rb") as file:
            os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)


def time_saves(state: State, save: Callable[[State, int], Callable[[], Any]]) -> dict[str, float]:
    """Every tensor changes between saves, and each save starts on an idle disk."""
    wait_until_idle()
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
        figures[f"first {name}"] = times[0]
        if times[1:]:
            figures[name] = statistics.median(times[1:])
    return figures


def saving() -> dict[str, float]:
    state = make_state()
    save = make_saver(system, storage, state)
    figures = time_saves(state, lambda state, number: save(state, Path(storage, str(number))))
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

        ray.init("local", num_cpus=2, include_dashboard=False, object_store_memory=100 * 2**20)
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
        return {"figures": time_saves(make_state(), report)}

    run_config = tune.RunConfig(name="bench", storage_path=storage, verbose=0)
    result = tune.Tuner(tune.with_resources(train, {"cpu": 2}), run_config=run_config).fit()[0]
    return dict(result.metrics["figures"])


def restoring() -> dict[str, float]:
    import safetensors.torch

    import waypost

    state = make_state()
    make_saver(system, storage)(state, Path(storage, "0"))()
    file, directory = Path(storage, "0", "state"), Path(storage, "checkpoint_000000")
    loaders: dict[str, Callable[[], Any]] = {
        "waypost": lambda: waypost.Checkpoint(directory).to_dict(),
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


def bytes_read() -> tuple[int, int]:
    """What this process has read from the disk, and what it has asked for by `read` calls."""
    counters = psutil.Process().io_counters()
    return counters.read_bytes, counters.read_chars


def loading() -> dict[str, float]:
    """Follows `saving`, in a new process, as a resume does."""
    state = {name: torch.zeros_like(tensor) for name, tensor in tensors_of_state()}
    size = sum(tensor.nbytes for tensor in state.values())
    load = make_loader(system, Path(storage, str(options["saves"] - 1)))
    drop_from_cache()
    times, reads = [], []
    for _ in range(4):
        before, began = bytes_read(), clock()
        load(state)
        times.append(clock() - began)
        reads.append([(now - then) / size for now, then in zip(bytes_read(), before, strict=True)])
        for name, tensor in tensors_of_state():
            sample = tensor.view(-1)[::997]
            assert state[name].view(-1)[::997].allclose(sample + options["saves"]), name
            state[name].view(-1)[::997] = 0
    figures = {"from disk": times[0], "cached": statistics.median(times[1:])}
    return {**figures, "disk reads": reads[0][0], "read calls": reads[-1][1]}


def tracked_objects() -> dict[str, Any]:
    """A model of the whole state; or, with Adam, of six layers, which makes 510 MB with moments."""
    layers = tuple(f"h.{i}." for i in range(6)) if options["adam"] else ""
    model = torch.nn.ParameterList(
        tensor.clone()
        for name, tensor in tensors_of_state()
        if name.partition(".")[2].startswith(layers)
    )
    if not options["adam"]:
        return {"model": model}
    return {"model": model, "optimizer": torch.optim.Adam(model.parameters(), fused=True)}


def tracked_tensors(objects: dict[str, Any]) -> State:
    states = objects["optimizer"].state.values() if options["adam"] else ()
    tensors = [*objects["model"], *(each for state in states for each in state.values())]
    return {str(i): tensor.detach() for i, tensor in enumerate(tensors)}


def open_run() -> Any:
    import waypost

    config = waypost.CheckpointConfig(checkpoint_frequency=options["steps"])
    return waypost.CheckpointManager(storage, config)


def tracking() -> dict[str, float]:
    """The first save follows the last step. Steps mostly sleep, as those that wait for a GPU do."""
    objects = tracked_objects()
    gaps = []
    with open_run() as run:
        run.track(**objects)
        ended = clock()
        for step in run.steps(options["steps"] + 1):
            gaps.append(clock() - ended)
            if step == options["steps"]:
                break
            for parameter in objects["model"] if options["adam"] else ():
                parameter.grad = parameter.detach()
            if options["adam"]:
                objects["optimizer"].step()
                objects["optimizer"].zero_grad()
            time.sleep((0.5 + 0.5 * options["copies"]) / options["steps"])
            ended = clock()
            run.report({"loss": 0.0})
    assert any(Path(storage).glob("checkpoint_*"))
    copy, state, times = make_saver("copy", storage), tracked_tensors(objects), []
    for _ in range(4):
        began = clock()
        copy(state, Path(storage))
        times.append(clock() - began)
    return {"first blocked": gaps[-1], "warm copy": statistics.median(times[1:])}


def resuming() -> dict[str, float]:
    """Follows `tracking`. The memory is the peak beyond the restored state, as a share of it."""
    objects = tracked_objects()
    run = open_run()
    built = sum(each.nbytes for each in tracked_tensors(objects).values())
    process = psutil.Process()
    samples = [process.memory_info()]
    has_resumed = threading.Event()

    def sample() -> None:
        while not has_resumed.wait(0.001):
            samples.append(process.memory_info())

    sampler = threading.Thread(target=sample)
    sampler.start()
    with run:
        run.track(**objects)
        for step in run.steps(options["steps"] + 1):
            assert step == options["steps"]
            samples.append(process.memory_info())
            has_resumed.set()
            break
    sampler.join()
    size = sum(each.nbytes for each in tracked_tensors(objects).values())
    private = [each.rss - each.shared for each in samples]
    return {
        "private": (max(private) - private[0] - (size - built)) / size,
        "shared": (max(each.shared for each in samples) - samples[0].shared) / size,
    }


def repeating() -> dict[str, float]:
    """The processor time of some saves and of ten times as many. No disk's syncs dilute it."""
    from waypost import Checkpoint, CheckpointConfig, CheckpointManager

    def save_all(path: str, count: int, config: CheckpointConfig, each_opening: int) -> None:
        for first in range(0, count, each_opening):
            with CheckpointManager(path, config) as manager:
                for i in range(first, first + each_opening):
                    manager.save(Checkpoint.from_dict({"i": i}), {"score": i * 7919 % 1000})
                    manager.wait()

    def cost(count: int) -> float:
        half = CheckpointConfig(num_to_keep=count // 2, checkpoint_score_attribute="score")
        config, each_opening = {
            "max_bytes": (CheckpointConfig(max_bytes=10**12), count),
            "a large num_to_keep": (half, count),
            "reopening": (CheckpointConfig(num_to_keep=2), 1),
        }[system]
        with tempfile.TemporaryDirectory(dir="/dev/shm") as path:
            began = time.process_time()
            save_all(path, count, config, each_opening)
            return time.process_time() - began

    cost(10)
    return {"few": cost(options["saves"]), "many": cost(10 * options["saves"])}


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
    known = (
        saving,
        reporting,
        restoring,
        storing,
        training,
        loading,
        tracking,
        resuming,
        repeating,
    )
    workloads = {each.__name__: each for each in known}
    print(json.dumps(workloads[workload]()), flush=True)
