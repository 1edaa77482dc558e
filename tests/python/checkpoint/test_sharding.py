import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
import safetensors.torch
import torch

import waypost
from waypost import Checkpoint, tune

# Before torch 2.6, FSDP2 runs only on CUDA, and on 2.7 gloo sums its gradients where it should
# average them. There the tests shard the same parameters themselves.
HAS_FSDP2 = torch.__version__ >= "2.8"


def sharded_like_fsdp(tensor):
    from torch.distributed._tensor import Shard, distribute_tensor, init_device_mesh

    mesh = init_device_mesh("cpu", (torch.distributed.get_world_size(),))
    return distribute_tensor(tensor.detach(), mesh, [Shard(0)])


def build(sharded):
    torch.manual_seed(0)
    # Sizes that no number of ranks divides, and a last layer of which some ranks hold nothing.
    model = torch.nn.Sequential(torch.nn.Linear(5, 7), torch.nn.Tanh(), torch.nn.Linear(7, 1))
    if sharded and HAS_FSDP2:
        from torch.distributed.fsdp import fully_shard

        fully_shard(model)
    elif sharded:
        for layer in model:
            for name, each in list(layer.named_parameters()):
                setattr(layer, name, torch.nn.Parameter(sharded_like_fsdp(each)))
    return model, torch.optim.Adam(model.parameters(), 0.05)


def train_step(model, optimizer, step, rank=0, ranks=1):
    x = torch.randn(12, 5, generator=torch.Generator().manual_seed(step))
    optimizer.zero_grad()
    if HAS_FSDP2 or not hasattr(model[0].weight, "full_tensor"):
        (model(x[rank::ranks]) - x[rank::ranks, :1]).square().mean().backward()
    else:
        whole = {k: v.full_tensor().requires_grad_() for k, v in model.state_dict().items()}
        (
            torch.func.functional_call(build(False)[0], whole, x) - x[:, :1]
        ).square().mean().backward()
        for name, each in model.named_parameters():
            each.grad = sharded_like_fsdp(whole[name].grad)
    optimizer.step()


def trained_alone(steps):
    model, optimizer = build(False)
    for step in range(steps):
        train_step(model, optimizer, step)
    return model, optimizer


def train_with_fsdp(config):
    torch.distributed.init_process_group("gloo")
    model, optimizer = build(True)
    tune.track(model=model, optimizer=optimizer)
    context = tune.get_context()
    for step in tune.steps(8):
        train_step(model, optimizer, step, context.get_world_rank(), context.get_world_size())
        if context.get_world_rank() == 0 and step in (1, 3, 5):
            experiment = waypost.open_experiment(Path(context.get_trial_dir()).parents[1])
            experiment.rescale(context.get_trial_id(), {1: 3, 3: 1, 5: 2}[step])
        tune.report({"workers": context.get_world_size()})


@pytest.mark.slow(seconds=6)
@pytest.mark.parametrize("cap", [None, 100])
def test_fsdp_goes_on_at_any_size_and_loads_in_a_plain_process(cap, fit, tmp_path):
    waypost.init(num_cpus=3)
    (result,) = fit(
        tune.with_workers(train_with_fsdp, (1, 3)),
        checkpoint_config=tune.CheckpointConfig(max_memory_bytes=cap),
    )
    assert result.metrics_dataframe["workers"].tolist() == [1, 1, 3, 3, 1, 1, 2, 2]
    expected, expected_optimizer = trained_alone(8)
    torch.testing.assert_close(result.checkpoint.to_dict()["model"], expected.state_dict())
    mean = Checkpoint.average(
        [result.checkpoint, Checkpoint.from_dict({"model": expected.state_dict()})], "model"
    )
    torch.testing.assert_close(mean.to_dict()["model"], expected.state_dict())
    model, optimizer = build(False)
    Checkpoint.from_bytes(result.checkpoint.to_bytes()).load_into(
        {"model": model, "optimizer": optimizer}
    )
    torch.testing.assert_close(model.state_dict(), expected.state_dict())
    torch.testing.assert_close(
        optimizer.state_dict()["state"], expected_optimizer.state_dict()["state"]
    )
    exported = result.checkpoint.to_safetensors(tmp_path / "export", "model")
    torch.testing.assert_close(safetensors.torch.load_file(exported), dict(expected.state_dict()))
    own = safetensors.torch.load_file(next(Path(result.checkpoint.path).glob("rank1-*")))
    assert own["model.0.weight@1"].shape == (3, 5)


@pytest.mark.slow(seconds=4)
def test_warm_workers_keep_their_ranks_so_that_slices_stay_right(fit, tmp_path):
    def train(config):
        torch.distributed.init_process_group("gloo")
        model, _ = build(True)
        tune.track(model=model)
        context = tune.get_context()
        experiment = waypost.open_experiment(Path(context.get_trial_dir()).parents[1])
        for step in tune.steps(5):
            if context.get_world_rank() == 0:
                experiment.rescale(context.get_trial_id(), 1 + (config["x"] + step * step) % 3)
            with open(tmp_path / "places", "a") as file:
                print(os.getpid(), context.get_world_rank(), context.get_world_size(), file=file)
            tune.report({})

    waypost.init(num_cpus=4)
    space = {"x": tune.grid_search(list(range(4)))}
    for result in fit(tune.with_workers(train, (1, 3)), space, reuse_actors=True):
        assert result.error is None
        torch.testing.assert_close(
            result.checkpoint.to_dict()["model"], build(False)[0].state_dict()
        )
    places = set((tmp_path / "places").read_text().splitlines())
    assert len(places) == len({place.split()[0] for place in places})


# The ranks are forks of the launcher, so that seconds of imports are paid once and not by each.
TORCHRUN = """
import test_sharding, torch._dynamo, torch.distributed.fsdp, torch.distributed.run
torch.distributed.run.main()
"""

JOB = """
import sys, torch, waypost
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed._tensor import Replicate, Shard, distribute_tensor
from test_sharding import build, train_step

torch.distributed.init_process_group("gloo")
rank, ranks = torch.distributed.get_rank(), torch.distributed.get_world_size()
model, optimizer = build(True)
mesh = init_device_mesh("cpu", (2, ranks // 2) if ranks == 4 else (1, ranks))
frozen = distribute_tensor(torch.zeros(300, 900), mesh, [Replicate(), Shard(1)])
with waypost.CheckpointManager("store", waypost.CheckpointConfig(num_to_keep=2)) as manager:
    state = {"model": model, "optimizer": optimizer, "frozen": frozen, "step": 0}
    manager.latest().load_into(state)
    assert frozen.full_tensor().equal(torch.arange(270_000.0).reshape(300, 900))
    for step in range(state["step"], state["step"] + 2):
        train_step(model, optimizer, step, rank, ranks)
        own = {"model": model.state_dict(), "optimizer": optimizer.state_dict()}
        saved = manager.save(waypost.Checkpoint.from_dict({**state, **own, "step": step + 1}))
    assert manager.latest().path == saved.path
    def refusal(act):
        try:
            act()
        except waypost.WaypostError as error:
            return str(error)
    alone = waypost.Checkpoint.from_dict({"frozen": frozen})
    assert "on every rank" in refusal(alone.to_bytes)
    manager.save(waypost.Checkpoint.from_dict({f"key {rank}": frozen}))
    assert "Rank 1 has a piece of 'key 1'" in refusal(manager.wait)
torch.distributed.destroy_process_group()
"""


@pytest.mark.slow(seconds=10)
@pytest.mark.timeout(400)
def test_a_manager_saves_slices_under_torchrun(tmp_path, monkeypatch):
    model, optimizer = trained_alone(1)
    frozen = torch.arange(270_000.0).reshape(300, 900)
    state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "frozen": frozen}
    with waypost.CheckpointManager(tmp_path / "store") as manager:
        manager.save(Checkpoint.from_dict({**state, "step": 1}))
    (tmp_path / "job.py").write_text(JOB)
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=":")
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    for ranks, steps in [(4, 3), (3, 5)]:
        options = [
            f"--nproc-per-node={ranks}",
            *("--rdzv-backend=c10d", "--rdzv-endpoint=127.0.0.1:0", "--local-addr=127.0.0.1"),
            *("--start-method=fork", "--run-path"),
        ]
        command = [sys.executable, "-c", TORCHRUN, *options]
        job = subprocess.run([*command, "job.py"], cwd=tmp_path, capture_output=True, text=True)
        assert job.returncode == 0, job.stderr[-4000:]
        latest = waypost.CheckpointManager(tmp_path / "store").latest()
        loaded = latest.to_dict()
        assert loaded["step"] == steps
        assert loaded["frozen"].equal(frozen)
        torch.testing.assert_close(loaded["model"], trained_alone(steps)[0].state_dict())
    manifest = json.loads(Path(latest.path, "waypost-manifest.json").read_text())
    large = [Path(latest.path, file["path"]) for file in manifest["files"] if file["size"] > 10**5]
    assert [path.stat().st_nlink for path in large] == [2, 2, 2]
    assert "pieces" in manifest["features"]
