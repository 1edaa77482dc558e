"""Made data/, with release 0.1. That is never made again: a later release adds a folder of its own.

It needs root, for namespaces in which no name, address or path of the machine can be seen.
"""

import functools
import json
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

import contents

import waypost
from waypost import Checkpoint, CheckpointConfig, CheckpointManager, tune

WORK = Path("/mnt/data")
NEUTRAL = """
mount -t tmpfs tmpfs /mnt; cp "$2"/*.py /mnt; cd /mnt
hostname example; ip link set lo up; echo 0 > id
mount --bind id /proc/sys/kernel/random/boot_id
[ ! -e /etc/machine-id ] || mount --bind id /etc/machine-id
"$1" make.py --inside; find data -type d -empty -delete; cp -r data "$2"
"""


def make_checkpoints():
    for name in ("plain", "torch", "jax"):
        checkpoint = Checkpoint.from_dict(getattr(contents, f"{name}_values")())
        checkpoint.to_directory(WORK / "checkpoints" / name)
    checkpoint = Checkpoint.from_dict({"step": 3, "weights": contents.plain_values()["tied"][0]})
    checkpoint.set_metadata(contents.METADATA)
    checkpoint.set_preprocessor(contents.PREPROCESSOR)
    (WORK / "checkpoints/bytes.tar").write_bytes(checkpoint.to_bytes())


def train_sharded(config):
    import torch
    from torch.distributed import tensor

    torch.distributed.init_process_group("gloo")
    mesh = tensor.init_device_mesh("cpu", (2,))
    whole = torch.arange(15.0).reshape(3, 5)
    places = {"rows": tensor.Shard(0), "columns": tensor.Shard(1), "copied": tensor.Replicate()}
    state = {key: tensor.distribute_tensor(whole, mesh, [place]) for key, place in places.items()}
    tune.track(state=state, generator=random.Random(tune.get_context().get_world_rank()))
    tune.report({"loss": 1.0})


def make_sharded():
    run = tune.RunConfig(name="sharded", storage_path="/mnt", verbose=0)
    (result,) = tune.Tuner(tune.with_workers(train_sharded, 2), run_config=run).fit()
    shutil.copytree(result.checkpoint.path, WORK / "checkpoints/sharded")


def make_manager():
    config = CheckpointConfig(1, "loss", "min")
    with CheckpointManager(WORK / "manager", config) as manager:
        with manager.staging_dir() as directory:
            Path(directory, "empty").mkdir()
            Path(directory, "nested").mkdir()
            Path(directory, "nested/notes.txt").write_text("Kept by a pin.\n")
            manager.pin(manager.save(Checkpoint.from_directory(directory), {"loss": 0.9}))
        manager.save(Checkpoint.from_dict({"step": 1, "loss": 0.5}))
    with CheckpointManager(WORK / "manager") as manager:
        for step, loss in ((2, 0.25), (3, 0.75)):
            data = {"step": step, "loss": loss, "frozen": contents.FROZEN}
            manager.save(Checkpoint.from_dict(data))
            manager.wait()


def meddle(accidents, driver, step):
    context = tune.get_context()
    match accidents.get((int(context.get_trial_id()[-5:]), step)):
        case "fail":
            raise ValueError("The loss has diverged.")
        case "pause":
            waypost.open_experiment(WORK / "half_done").pause(context.get_trial_id())
        case "kill":
            time.sleep(1)  # For the writes.
            os.kill(driver, signal.SIGKILL)
            time.sleep(60)


def run_until_killed(search, path, accidents):
    def run():
        search(path, functools.partial(meddle, accidents, os.getpid())).fit()

    driver = multiprocessing.get_context("fork").Process(target=run)
    driver.start()
    driver.join()
    assert driver.exitcode == -signal.SIGKILL
    experiment = waypost.open_experiment(path)
    experiment.gc()  # It releases the claim, which another machine would have to wait out.
    return experiment


def make_half_done():
    path = WORK / "half_done"
    run = functools.partial(run_until_killed, contents.half_done_search, path)
    experiment = run({(1, 2): "fail", (2, 1): "pause", (3, 1): "kill"})
    first, failed, _, killed = experiment.trials[:4]
    experiment.pin(first)
    experiment.retry(failed, from_scratch=True)
    experiment.stop(killed)
    experiment = run({(1, 1): "fail", (4, 2): "kill"})
    experiment.clone(first, config={"rate": 0.5}, iterations=6)
    experiment.extend(first, iterations=5)
    experiment.extend(num_samples=7)


def make_killed(name):
    is_population = name in ("pbt", "pb2")
    experiment = run_until_killed(
        contents.killed_search,
        WORK / "killed" / name,
        {(0, 1) if name == "elastic_median" else (1, 1) if is_population else (2, 0): "kill"},
    )
    if name == "elastic_median":
        experiment.rescale(experiment.trials[0], 2)


def record(search, path):
    """What it holds, and what a copy of it holds once it has been run to its end."""
    copy = shutil.copytree(path, Path("/mnt/resumed", path.name))
    experiment = waypost.open_experiment(copy)
    stored = contents.summary(experiment)
    experiment.resume()
    experiment.retry()
    search(copy).fit()
    return {"stored": stored, "resumed": contents.summary(experiment)}


def make_all():
    waypost.init(num_cpus=2)
    os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "1"
    make_half_done()
    for name in contents.POLICIES:
        make_killed(name)
    expected = {"half_done": record(contents.half_done_search, WORK / "half_done")}
    for name in contents.POLICIES:
        expected[name] = record(contents.killed_search, WORK / "killed" / name)
    (WORK / "expected.json").write_text(json.dumps(expected, indent=1) + "\n")
    del os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"]
    contents.ended_search(WORK / "ended", contents.CountsResults()).fit()
    make_manager()
    make_sharded()
    make_checkpoints()
    (WORK / ".gitattributes").write_text("* -text\n")


if __name__ == "__main__":
    here = Path(__file__).resolve().parent
    if sys.argv[1:] == ["--inside"]:
        make_all()
    elif (here / "data").exists():
        sys.exit("data/ is what release 0.1 wrote, and has to stay so.")
    else:
        namespaces = ["--uts", "--mount", "--net", "--pid", "--fork", "--mount-proc"]
        script = ["sh", "-ec", NEUTRAL, "sh", sys.executable, here]
        subprocess.run(["unshare", *namespaces, *script], check=True)
