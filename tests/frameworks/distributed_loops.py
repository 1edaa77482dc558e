"""Training loops for two ranks, whose state is not the same on both."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.nn.parallel import DistributedDataParallel

from support.exact_resume import loop, steps, track
from waypost import tune

LOOPS = {}


def network():
    dist.init_process_group("gloo")
    with torch.random.fork_rng():
        torch.manual_seed(0)
        return nn.Sequential(nn.Linear(4, 6), nn.BatchNorm1d(6), nn.Linear(6, 2))


def report_from_all(*values):
    gathered = [None, None]
    dist.all_gather_object(gathered, [float(each) for each in values])
    tune.report({"ranks": repr(gathered)})


def fit_batch(model, optimizer):
    optimizer.zero_grad()
    loss = model(torch.randn(8, 4)).square().mean()
    loss.backward()
    optimizer.step()
    return loss.item()


@loop(LOOPS)
def ddp_with_local_gradients(config):
    model = DistributedDataParallel(network(), broadcast_buffers=False)
    optimizer, local = torch.optim.Adam(model.parameters()), {"loss_sum": 0.0}
    track(model=model, optimizer=optimizer, local=local)
    for step in steps():
        if step % 2 == 0:
            with model.no_sync():
                loss = model(torch.randn(8, 4)).square().mean()
                loss.backward()
        else:
            loss = model(torch.randn(8, 4)).square().mean()
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
        local["loss_sum"] += loss.item()
        report_from_all(local["loss_sum"], model.module[1].running_mean.sum())


@loop(LOOPS)
def zero(config):
    model = DistributedDataParallel(network())
    optimizer = ZeroRedundancyOptimizer(model.parameters(), torch.optim.Adam, lr=0.1)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
    track(model=model, optimizer=optimizer, schedule=schedule)
    for _ in steps():
        report_from_all(fit_batch(model, optimizer))
        schedule.step()


@loop(LOOPS)
def fsdp1(config):
    model = FullyShardedDataParallel(network(), device_id=torch.device("cpu"))
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    track(model=model, optimizer=optimizer)
    for _ in steps():
        report_from_all(fit_batch(model, optimizer))


@loop(LOOPS)
def fsdp2(config):
    model = network()
    fully_shard(model, mesh=dist.init_device_mesh("cpu", (2,)))
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    track(model=model, optimizer=optimizer)
    for _ in steps():
        report_from_all(fit_batch(model, optimizer))
