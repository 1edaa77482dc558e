"""Each wait for a GPU has a check, which passes with that wait and fails without it."""

import ctypes
import threading
import time
import types

import pytest
import torch

import waypost
from support import cuda_waits, fake_cuda
from support.helpers import of
from waypost import CheckpointManager, elastic, tune
from waypost._checkpoint.cuda import DeviceTensors
from waypost._util import gpus, rank_info
from waypost._worker import exiting


def sevens():
    return torch.ones(1000, device="cuda").mul_(7)


def a_save_holds_the_queued_work(cuda, path, patch):
    with CheckpointManager(path) as manager:
        assert manager.save(of(w=sevens())).to_dict()["w"].eq(7).all()


def a_device_holds_one_copy(cuda, path, patch):
    weights = sevens()
    with CheckpointManager(path) as manager:
        cuda.background.clear()
        manager.save(of(w=weights))
        manager.save(of(w=weights))
        cuda.background.set()
    assert cuda.devices[0].peak_allocated == 2 * weights.nbytes


def a_reused_worker_frees_its_copy(cuda, path, patch):
    with CheckpointManager(path) as manager:
        cuda.background.clear()
        manager.save(of(w=sevens()))
        exiting.release_gpu_memory()
        reserved = cuda.devices[0].reserved
        cuda.background.set()
    assert reserved == 0


def a_read_holds_another_streams_work(cuda, path, patch):
    with torch.cuda.stream(torch.cuda.Stream()):
        tensors = DeviceTensors({0: sevens()})
    read = (ctypes.c_float * 1000)()
    tensors.fetch(0, ctypes.addressof(read))
    assert set(read) == {7}


def a_rank_waits_for_all_its_devices_but_not_for_ever(cuda, path, patch):
    patch.setattr(rank_info, "distributed", lambda: types.SimpleNamespace(get_world_size=lambda: 2))
    patch.setattr(gpus, "_QUEUE_SECONDS", 0.2)
    torch.cuda.Stream(1).launch(after=(peer := threading.Event()))
    try:
        gpus.finish_collectives()
    except TimeoutError:
        time.sleep(1)  # A thread that was only late ends meanwhile.
        assert gpus.is_stuck() and not cuda.devices[0].has_context
    else:
        raise AssertionError("It did not wait.")
    finally:
        peer.set()


def averaging_is_timed_on_the_device(cuda, path, patch):
    model, loader = torch.nn.Linear(3, 1).cuda(), elastic.DataLoader(torch.ones(5, 3))
    optimizer = elastic.AdaptiveOptimizer(torch.optim.SGD(model.parameters(), lr=0.1), loader)
    for batch in loader:
        loss = model(batch.cuda()).sum()
        torch.cuda.current_stream().launch(seconds=3)
        loss.backward()
        torch.cuda.current_stream().launch(seconds=5)  # As DDP's wait for NCCL.
        optimizer.step()
        assert optimizer._waited == 5


HERE = {
    "_checkpoint.cuda finish_draining join": a_device_holds_one_copy,
    "_checkpoint.cuda release_discarded_buffers finish_draining": a_device_holds_one_copy,
    "_checkpoint.cuda _Transfer._clone wait_stream": a_save_holds_the_queued_work,
    "_checkpoint.cuda _Transfer._leave_training_stream query": a_save_holds_the_queued_work,
    "_checkpoint.cuda _Transfer.finish synchronize": a_save_holds_the_queued_work,
    "_checkpoint.cuda DeviceTensors.fetch synchronize": a_read_holds_another_streams_work,
    "_util.gpus finish_collectives wait": a_rank_waits_for_all_its_devices_but_not_for_ever,
    "_util.gpus _synchronize synchronize": a_rank_waits_for_all_its_devices_but_not_for_ever,
    "_worker.exiting release_gpu_memory finish_draining": a_reused_worker_frees_its_copy,
    "elastic._timing AveragingTimer.seconds synchronize": averaging_is_timed_on_the_device,
}


def summed_over_ranks():
    """With NCCL the all-reduce is only queued, and rank 0's copy is queued behind it."""
    weights = torch.full((1000,), 3.5, device="cuda")
    torch.distributed.all_reduce(weights)
    return weights


def report(weights, **metrics):
    tune.report(metrics, checkpoint=of(w=weights) if torch.distributed.get_rank() == 0 else None)


def is_stopped(cuda):
    try:
        report(summed_over_ranks(), stop=1)
    finally:
        assert_is_idle()  # Before torch 2.6, destroy_process_group here would abort the rest.


def returns(cuda):
    report(summed_over_ranks())


def exits_during_a_slow_copy(cuda):
    exiting._GRACE_SECONDS = 1
    cuda.background.clear()
    report(sevens())


def ends_a_managers_run(cuda):
    with CheckpointManager("own") as manager:
        for _ in manager.steps(1):
            weights = summed_over_ranks()
    assert_is_idle()
    report(weights)


def assert_is_idle():
    stream = torch.cuda.current_stream()
    assert stream.done == stream.launched or rank_info.place()[0] == 0


IN_TRIALS = {
    "_worker.session Session._stop finish_collectives": is_stopped,
    "_worker.session Session.on_return finish_collectives": returns,
    "_worker.exiting exit_worker finish_draining": exits_during_a_slow_copy,
    "_single_run.history History.end finish_collectives": ends_a_managers_run,
    "_single_run.history _finish_collectives finish_collectives": ends_a_managers_run,
}


def waits_for_a_peer_that_never_comes(cuda):
    gpus._QUEUE_SECONDS = 0.2
    torch.cuda.current_stream().launch(after=threading.Event())
    report(sevens(), stop=1)


def a_manager_waits_for_a_peer_that_never_comes(cuda):
    gpus._QUEUE_SECONDS = 0.2
    with CheckpointManager("own") as manager:
        for _ in manager.steps(1):
            torch.cuda.current_stream().launch(after=threading.Event())
            if torch.distributed.get_rank() == 0:
                manager.save(of(w=sevens()))


def notes_its_settings(cuda):
    timeout = torch.distributed.distributed_c10d._get_default_timeout("gloo")
    nccl = torch.distributed.distributed_c10d.default_pg_nccl_timeout
    report(sevens(), share=gpus.share, timeouts=[each.total_seconds() for each in (timeout, nccl)])


STUCK = (waits_for_a_peer_that_never_comes, a_manager_waits_for_a_peer_that_never_comes)


def train(config):
    name, removed = config["case"]
    cuda = fake_cuda.install()
    if removed:
        cuda_waits.remove(pytest.MonkeyPatch(), removed)
    torch.distributed.init_process_group("gloo")
    globals()[name](cuda)


@pytest.fixture(scope="module")
def trials(tmp_path_factory):
    """The results of one search, by the function that ran on two ranks and the wait it lacked."""
    whole = dict.fromkeys([*IN_TRIALS.values(), *STUCK, notes_its_settings])
    cases = [(each.__name__, None) for each in whole]
    cases += [(each.__name__, wait) for wait, each in IN_TRIALS.items()]
    waypost.init(num_cpus=4, num_gpus=2)
    results = tune.Tuner(
        tune.with_resources(tune.with_workers(train, 2, timeout_s=3600), {"gpu": 0.5}),
        param_space={"case": tune.grid_search(cases)},
        run_config=tune.RunConfig(storage_path=tmp_path_factory.mktemp("waits"), stop={"stop": 1}),
    ).fit()
    return {tuple(each.config["case"]): each for each in results}


def in_trials(test):
    return pytest.mark.slow(seconds=2)(pytest.mark.xdist_group("cuda_trials")(test))


def has_saved(result):
    is_saved = result.error is None and result.checkpoint is not None
    return is_saved and bool(result.checkpoint.to_dict()["w"].eq(7).all())


def test_every_wait_has_a_check():
    assert cuda_waits.all_waits() == sorted([*HERE, *IN_TRIALS])


@pytest.mark.parametrize("wait", HERE)
def test_a_check_passes_only_with_its_wait(tmp_path, wait):
    with fake_cuda.installed() as cuda, pytest.MonkeyPatch.context() as patch:
        HERE[wait](cuda, tmp_path / "with", patch)
    assert not cuda.faults
    with fake_cuda.installed() as cuda, pytest.MonkeyPatch.context() as patch:
        cuda_waits.remove(patch, wait)
        with pytest.raises((AssertionError, RuntimeError), match=r"assert|did not wait|not ready"):
            HERE[wait](cuda, tmp_path / "without", patch)


@in_trials
@pytest.mark.parametrize("wait", IN_TRIALS)
def test_a_trial_keeps_its_last_checkpoint_only_with_the_wait(trials, wait):
    name = IN_TRIALS[wait].__name__
    assert has_saved(trials[name, None]), trials[name, None].error
    assert not has_saved(trials[name, wait])


@in_trials
@pytest.mark.parametrize("case", STUCK)
def test_a_rank_gives_up_on_a_collective_that_never_ends(trials, case):
    assert "has not joined a collective" in str(trials[case.__name__, None].error)


@in_trials
def test_a_rank_knows_its_share_and_torch_waits_longer_than_the_agent(trials):
    metrics = trials["notes_its_settings", None].metrics
    assert (metrics["share"], metrics["timeouts"]) == (0.5, [3660, 3660])
