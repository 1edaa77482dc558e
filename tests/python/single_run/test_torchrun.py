"""A manager's tracked run on several ranks, under the real torchrun."""

import json
import os
import random
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import torch

from support.helpers import needs_torch
from waypost import CheckpointManager

GPT = Path(__file__).parents[3] / "examples/gpt.py"

# Each job is a fork of this process, so that the seconds of imports are paid once.
LAUNCHER = """
import json, os, sys, torch._dynamo, torch.distributed.fsdp, torch.distributed.run, waypost
for line in sys.stdin:
    if pid := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1])
        try:
            os.killpg(pid, 9)
        except ProcessLookupError:
            pass
        print(status, flush=True)
        continue
    os.setsid()
    os.dup2(os.open("job.log", os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
    os.dup2(1, 2)
    options = "--rdzv-backend=c10d --rdzv-endpoint=127.0.0.1:0 --local-addr=127.0.0.1"
    options += " --start-method=fork --run-path --monitor-interval=0.01"
    torch.distributed.run.main([*options.split(), *json.loads(line)])
    os._exit(0)
"""

# Runs the example, and sends a signal some time after a step of its optimizer.
WITH_FAULT = """
import os, runpy, sys, threading, time
from waypost._tracking import loop
from torch.optim.optimizer import register_optimizer_step_post_hook

step, delay, whom, number = map(eval, sys.argv[1:5])
target = {"launcher": os.getppid(), "job": -os.getpgid(0), "rank": os.getpid()}[whom]
timers = []

def after_step(optimizer, *_):
    if next(iter(optimizer.state.values()))["step"] == step and os.environ["RANK"] == str(step % 2):
        timers.append(threading.Timer(delay, os.kill, [target, number]))
        timers[0].start()
    elif timers:
        # However the machine runs, the signal has arrived before a second step can end.
        timers[0].join()
        while whom == "launcher" and not loop.of_manager._signals.received:
            time.sleep(0.01)

register_optimizer_step_post_hook(after_step)
del sys.argv[:5]
runpy.run_path(sys.argv[0], run_name="__main__")
"""


@pytest.fixture
def torchrun(tmp_path):
    environment = {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    command = [sys.executable, "-c", LAUNCHER]
    with subprocess.Popen(command, cwd=tmp_path, env=environment, **pipes) as launcher:

        def run(*arguments, ranks=2, succeeds=True):
            line = [f"--nproc-per-node={ranks}", *map(str, arguments)]
            print(json.dumps(line), file=launcher.stdin, flush=True)
            status = int(launcher.stdout.readline())
            log = (tmp_path / "job.log").read_text()
            assert (status == 0) == succeeds, log[-4000:]
            return log

        yield run


def final_state(directory):
    state = CheckpointManager(directory).latest().to_dict()
    return {"model": state["model"], "moments": state["optimizer"]["state"]}


def assert_same_run(one, other):
    torch.testing.assert_close(final_state(one), final_state(other), rtol=0, atol=0)
    assert CheckpointManager(one).history() == CheckpointManager(other).history()


@pytest.mark.slow(seconds=25)
@pytest.mark.timeout(600)
@pytest.mark.parametrize(
    ("options", "faults"),
    [((), 20), pytest.param(("--shard",), 4, marks=needs_torch(2, 6))],
    ids=["ddp", "fsdp"],
)
def test_the_gpt_ends_with_the_bits_of_its_unbroken_run(torchrun, tmp_path, options, faults):
    steps = 5 * faults + 30
    options = ["--steps", steps, "--width", 64, "--layers", 1, *options]
    (tmp_path / "faulty.py").write_text(WITH_FAULT)
    assert "WAYPOST_SILENCE" not in torchrun(GPT, "unbroken", *options)

    rng, reached = random.Random(0), 0
    kinds = [("launcher", signal.SIGTERM), ("job", signal.SIGKILL)]
    kinds += [("rank", signal.SIGUSR1), ("rank", signal.SIGKILL), ("job", signal.SIGTERM)]
    for fault in range(faults):
        whom, number = kinds[fault % len(kinds)]
        step = reached + rng.randint(1, 4)
        fault_options = [step, rng.uniform(0, 0.01), repr(whom), int(number)]
        log = torchrun("faulty.py", *fault_options, GPT, "broken", *options, succeeds=False)
        latest = CheckpointManager(tmp_path / "broken").latest()
        reached = max(step, latest.step if latest else 0)
        if number != signal.SIGKILL:
            assert latest.step >= step, log[-4000:]
    assert "The best checkpoint" in torchrun(GPT, "broken", *options)

    assert_same_run(tmp_path / "broken", tmp_path / "unbroken")
    history = CheckpointManager(tmp_path / "broken").history()
    assert [row["step"] for row in history] == list(range(1, steps + 1))
    assert len(list((tmp_path / "broken/run-history").iterdir())) > faults / 2
    assert not list((tmp_path / "broken/.waypost-staging").iterdir())


REPLICATED = """
import os, sys, torch, torch.distributed as dist, waypost
dist.init_process_group("gloo")
torch.manual_seed(0)
model = torch.nn.Sequential(*(torch.nn.Linear(256, 256) for _ in range(5)))
model[4].weight = model[0].weight
own = {"value": torch.full((40_000,), float(dist.get_rank()))}
config = waypost.CheckpointConfig(checkpoint_frequency=100)
with waypost.CheckpointManager(sys.argv[1], config) as run:
    run.track(model=model, **({"own": own} if "own" in sys.argv else {}))
    for step in run.steps(int(sys.argv[2])):
        for parameter in model.parameters():
            parameter.data += 1
        own["value"] += 1
        if dist.get_rank() == 0:
            run.report({"own": own["value"][0]})
        if step == 0 and dist.get_rank() == 1:
            run.save_after_step()
if "own" in sys.argv:
    assert own["value"][0] == dist.get_rank() + int(sys.argv[2])
dist.destroy_process_group()
"""


@pytest.mark.slow(seconds=10)
@pytest.mark.timeout(400)
def test_the_ranks_share_the_writing_of_what_they_all_have(torchrun, tmp_path):
    (tmp_path / "job.py").write_text(REPLICATED)
    torchrun("job.py", "run", 2)
    manager = CheckpointManager(tmp_path / "run")
    assert [each.step for each in manager.checkpoints()] == [1, 2]
    files = Path(manager.latest().path).glob("*.safetensors")
    large = sorted(file.name[:5] for file in files if file.stat().st_size > 250_000)
    assert large == ["rank1", "rank1", "state", "state"]

    shutil.copytree(tmp_path / "run", tmp_path / "other")
    torchrun("job.py", "run", 3, ranks=3)
    torchrun("job.py", "other", 3, ranks=1)
    torch.manual_seed(0)
    first = torch.nn.Linear(256, 256).weight.data + 1 + 1 + 1
    for directory in ("run", "other"):
        loaded = CheckpointManager(tmp_path / directory).latest().to_dict()["model"]
        assert loaded["0.weight"].equal(first)
        assert loaded["4.weight"].data_ptr() == loaded["0.weight"].data_ptr()

    torchrun("job.py", "own", 2, "own")
    torchrun("job.py", "own", 4, "own")
    assert "differed between the 2 ranks" in torchrun(
        "job.py", "own", 5, "own", ranks=3, succeeds=False
    )


MISTAKES = """
import os, sys, time, numpy, torch.distributed as dist, waypost
if sys.argv[1] == "apart":
    dist.init_process_group("gloo")
with waypost.CheckpointManager("run" + os.environ["RANK"] * (sys.argv[1] == "apart")) as run:
    run.track(weights=numpy.zeros(3))
    time.sleep(300)
"""


@pytest.mark.slow(seconds=5)
@pytest.mark.timeout(400)
def test_ranks_that_cannot_save_together_are_told_why(torchrun, tmp_path):
    (tmp_path / "job.py").write_text(MISTAKES)
    assert "different directories" in torchrun("job.py", "apart", succeeds=False)
    assert "init_process_group before" in torchrun("job.py", "no group", succeeds=False)
