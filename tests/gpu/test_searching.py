"""Searches whose trials train on the GPU."""

import os
import time
from pathlib import Path

import pytest
import torch
from machine import IS_REHEARSAL, gpu, gpu_count, keep_busy
from torch import nn

import waypost
from waypost import Checkpoint, elastic, tune


class PauseEveryStep(tune.schedulers.TrialScheduler):
    def on_trial_result(self, tune_controller, trial, result):
        return self.PAUSE


@pytest.fixture
def fit(tmp_path):
    def run(trainable, share, space=None, stop=None, **options):
        results = tune.Tuner(
            tune.with_resources(trainable, {"gpu": share}),
            param_space=space,
            tune_config=tune.TuneConfig(seed=0, **options),
            run_config=tune.RunConfig(storage_path=tmp_path / str(time.time_ns()), stop=stop),
        ).fit()
        assert not results.errors
        return results

    return run


def train_network(config):
    device, has_amp = gpu(), config["style"] == "amp"
    torch.backends.cudnn.deterministic = True
    model = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Dropout(0.3), nn.Flatten(), nn.Linear(16, 1))
    is_fused = config["style"] == "fused"
    model.to(device, memory_format=torch.channels_last if is_fused else torch.contiguous_format)
    optimizer = torch.optim.Adam(model.parameters(), fused=is_fused)
    scaler = torch.amp.GradScaler(device, init_scale=4, growth_interval=1, enabled=has_amp)
    tune.track(model=model, optimizer=optimizer, scaler=scaler)
    for _ in tune.steps(3):
        keep_busy()
        with torch.autocast(device, enabled=has_amp):
            loss = model(torch.randn(8, 3, 4, 4, device=device)).square().mean()
        optimizer.zero_grad()
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        tune.report({"loss": loss.item()})


@pytest.mark.parametrize("style", ["amp", "fused"])
def test_a_resume_is_exact(style):
    trainable = tune.with_resources(train_network, {"gpu": 0.25})
    report = tune.check_resume(trainable, {"style": style}, steps=3)
    assert report.ok, str(report)


def draw_numbers(config):
    device, state = gpu(), {"step": 0}
    tune.track(state=state)
    for _ in tune.steps(3):
        state["step"] += 1
        tune.report({"drawn": torch.rand(1, device=device).item()})


def test_the_random_state_comes_back_before_cuda_has_started(fit):
    unbroken, paused = (fit(draw_numbers, 1, scheduler=s)[0] for s in (None, PauseEveryStep()))
    assert paused.metrics["drawn"] == unbroken.metrics["drawn"]


class Averaging(tune.Trainable):
    def setup(self, config):
        self.device, self.average = gpu(), None

    def step(self):
        weights = torch.ones(2, device=self.device)
        self.average = weights if self.average is None else self.average + weights
        return {"sum": self.average.sum().item()}

    def save_checkpoint(self, checkpoint_dir):
        return {"average": self.average}

    def load_checkpoint(self, state):
        self.average = state["average"]


def test_a_class_gets_its_tensors_back_on_the_gpu(fit):
    results = fit(Averaging, 1, stop={"training_iteration": 2}, scheduler=PauseEveryStep())
    assert results[0].metrics["sum"] == 4


def climb(config):
    height = torch.zeros(100_000, device=gpu())
    tune.track(height=height)
    for _ in tune.steps(4):
        keep_busy()
        height += config["rate"]
        tune.report({"height": height.min().item()})


def test_a_clone_goes_on_from_its_donors_weights(fit):
    scheduler = tune.schedulers.PopulationBasedTraining(
        time_attr="training_iteration",
        perturbation_interval=2,
        hyperparam_mutations={"rate": [1, 100]},
        quantile_fraction=0.5,
        synch=True,
    )
    space = {"rate": tune.grid_search([1, 100])}
    results = fit(climb, 0.5, space, scheduler=scheduler, metric="height", mode="max")
    for each in results:
        assert each.metrics["height"] == 200 + 2 * each.config["rate"]
        assert each.checkpoint.to_dict()["height"].eq(each.metrics["height"]).all()


SHARE = 0.01


def fill_a_share(config):
    device = gpu()
    granted = torch.cuda.mem_get_info()[1] * SHARE
    weights = torch.ones(int(granted * config["part"]) // 4, device=device)
    Path(config["meeting"], str(config["part"])).touch()
    while len(os.listdir(config["meeting"])) < 2:  # Both trials are on the device at once.
        time.sleep(0.01)
    tune.report({}, checkpoint=Checkpoint.from_dict({"weights": weights}))
    tune.report({"used": torch.cuda.max_memory_reserved() / granted})


def test_a_fraction_of_a_gpu_is_copied_only_within_its_share(fit, tmp_path):
    (meeting := tmp_path / "meeting").mkdir()
    space = {"part": tune.grid_search([0.3, 0.6]), "meeting": str(meeting)}
    for each in fit(fill_a_share, SHARE, space):
        # The smaller state is there twice, and the larger one once.
        assert 0.59 < each.metrics["used"] < 0.85
        assert each.checkpoint.to_dict()["weights"].eq(1).all()


def take_most_memory(config):
    device, state = gpu(), {"step": 0}
    free, total = torch.cuda.mem_get_info()
    activations = torch.empty(int(total * 0.6), dtype=torch.uint8, device=device)
    tune.track(state=state)
    for _ in tune.steps(2):
        state["step"] += 1
        tune.report({"free": free / total, "held": activations.nbytes})


@pytest.mark.parametrize("reuse", [False, True])
def test_a_pause_frees_the_devices_memory(fit, reuse):
    results = fit(
        take_most_memory, 1, num_samples=2, scheduler=PauseEveryStep(), reuse_actors=reuse
    )
    assert all(each.metrics["free"] > 0.6 for each in results)


def train_on_ranks(config):
    # DDP's buckets are made in C++, out of the stand-in's reach.
    device = "cpu" if IS_REHEARSAL else f"cuda:{os.environ['LOCAL_RANK']}"
    if not IS_REHEARSAL:
        torch.cuda.set_device(device)
    torch.distributed.init_process_group("gloo" if IS_REHEARSAL else "nccl")
    model = nn.Sequential(nn.Linear(4, 8), nn.Dropout(0.3), nn.Linear(8, 1)).to(device)
    model = nn.parallel.DistributedDataParallel(model)
    loader = elastic.DataLoader(torch.linspace(-1, 1, 128).view(32, 4), 8, shuffle=True)
    inner = torch.optim.Adam(model.parameters(), fused=True)
    optimizer = elastic.AdaptiveOptimizer(inner, loader, model)
    tune.track(model=model, optimizer=optimizer, loader=loader)
    for _ in tune.steps(2):
        for batch in loader:
            model(batch.to(device)).square().mean().backward()
            optimizer.step()
        tune.report({"weights": model.module[2].weight.flatten().tolist()})


def stop_behind_a_collective(config):
    device = "cpu" if IS_REHEARSAL else f"cuda:{os.environ['LOCAL_RANK']}"
    torch.distributed.init_process_group("gloo" if IS_REHEARSAL else "nccl")
    weights, is_first = torch.ones(1000, device=device), torch.distributed.get_rank() == 0
    torch.distributed.all_reduce(weights)  # The first one connects the ranks, and waits.
    if not (is_first or IS_REHEARSAL):
        with torch.cuda.device(device):
            for _ in range(20):
                keep_busy()
    torch.distributed.all_reduce(weights)
    tune.report({}, checkpoint=Checkpoint.from_dict({"weights": weights}) if is_first else None)
    raise AssertionError("The trial was not stopped.")


@pytest.fixture
def ranks():
    """NCCL takes no two ranks on one device, so a machine with one runs a single rank."""
    waypost.init(num_cpus=4, num_gpus=(count := min(2, gpu_count())))
    return count


def test_nccl_ranks_resume_exactly(fit, ranks):
    trainable = tune.with_workers(train_on_ranks, ranks)
    unbroken, paused = (fit(trainable, 1, scheduler=s)[0] for s in (None, PauseEveryStep()))
    assert paused.metrics["weights"] == unbroken.metrics["weights"]


def test_a_stopped_rank_finishes_its_part_of_a_collective(fit, ranks):
    if ranks < 2:
        pytest.skip("Collectives between GPUs were NOT tested, because there is only one.")
    trainable = tune.with_workers(stop_behind_a_collective, ranks)
    result = fit(trainable, 1, stop={"training_iteration": 1})[0]
    assert result.checkpoint.to_dict()["weights"].eq(4).all()
