"""Saves and loads in this process."""

import contextlib
import time

import pytest
import torch
from machine import IS_REHEARSAL, gpu, keep_busy

from waypost import Checkpoint, CheckpointManager
from waypost._checkpoint import cuda, summary

SIDE = 100 if IS_REHEARSAL else 4000


@pytest.mark.parametrize("on_device", ["1", "0"])
@pytest.mark.parametrize("has_own_stream", [False, True])
def test_a_checkpoint_holds_the_state_at_its_save(tmp_path, monkeypatch, on_device, has_own_stream):
    monkeypatch.setenv("WAYPOST_SNAPSHOT_ON_DEVICE", on_device)
    device, dtypes = gpu(), (torch.float32, torch.bfloat16, torch.uint8, torch.int64)
    stream = torch.cuda.Stream() if has_own_stream else torch.cuda.current_stream()
    with torch.cuda.stream(stream), CheckpointManager(tmp_path) as manager:
        state = {str(each): torch.zeros(SIDE, SIDE, dtype=each, device=device) for each in dtypes}
        state["transposed"] = state["torch.float32"].T
        saved = []
        for step in range(3):
            keep_busy()
            for tensor in state.values():
                tensor.fill_(step)
            saved.append(manager.save(Checkpoint.from_dict(state)))
        for step, checkpoint in enumerate(saved):
            assert all(t.is_cpu and (t == step).all() for t in checkpoint.to_dict().values())
            assert all(t.is_cuda and (t == step).all() for t in checkpoint.to_dict(device).values())
            assert all((t == step).all() for t in checkpoint.load_into(state).values())
        assert all(each._pinned for each in cuda._buffers.values()), "CUDA refused to pin memory."


def test_with_room_on_the_device_a_save_does_not_wait_for_it(tmp_path):
    state = {"weights": torch.ones(SIDE, SIDE, device=gpu())}
    with CheckpointManager(tmp_path) as manager:
        manager.save(Checkpoint.from_dict(state))  # This loads the kernels, which waits.
        manager.wait()
        for _ in range(10):
            keep_busy()
        queued = torch.cuda.current_stream().record_event()
        with held_back():
            saved = manager.save(Checkpoint.from_dict(state))
            assert not queued.query()
        state["weights"].zero_()
        assert saved.to_dict()["weights"].eq(1).all()


@contextlib.contextmanager
def held_back():
    """The stand-in's work takes no time, so it has to be held."""
    if not IS_REHEARSAL:
        yield
        return
    from support import fake_cuda

    fake_cuda.install().background.clear()
    try:
        yield
    finally:
        fake_cuda.install().background.set()


@pytest.mark.skipif(IS_REHEARSAL, reason="The stand-in has no graphs.")
def test_a_graph_can_be_captured_while_a_save_drains(tmp_path):
    weights, counter = torch.ones(2**28, device=gpu()), torch.zeros(1, device=gpu()).add_(0)
    graph = torch.cuda.CUDAGraph()
    with CheckpointManager(tmp_path) as manager:
        saved = manager.save(Checkpoint.from_dict({"weights": weights}))
        with torch.cuda.graph(graph):
            counter.add_(1)
            time.sleep(2)  # The first save pins its memory meanwhile.
        graph.replay()
        assert counter.item() == 1 and saved.to_dict()["weights"].eq(1).all()


def test_the_hash_on_the_device_tells_orders_apart():
    order = torch.arange(200_000, device=gpu())
    texts = [summary.text_of(each, exact=True) for each in (order, order.clone(), order.flip(0))]
    assert texts[0] == texts[1] != texts[2]
