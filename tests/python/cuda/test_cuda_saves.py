"""Saving from a GPU, against the stand-in. tests/gpu has the tests for a real one."""

import numpy as np
import pytest
import torch

from support.helpers import of, stored
from waypost import CheckpointConfig, CheckpointManager, WaypostError
from waypost._checkpoint import summary
from waypost._util import gpus
from waypost._worker import exiting

MB = 10**6


def mixed_state(device="cuda"):
    weight, square = torch.ones(300, 200, device=device), torch.arange(4, device=device).view(2, 2)
    odd = [torch.ones(3, dtype=t, device=device) for t in (torch.bool, torch.bfloat16)]
    return {
        "w": weight,
        "tied": weight,
        "odd": odd,
        "square": square,
        "transposed": square.T,
        "conjugate": torch.full((2,), 1j, device=device).conj(),
        "one": torch.ones((), device=device),
        "empty": torch.ones(0, device=device),
        "host": np.arange(3),
    }


def megabytes(count, device="cuda"):
    return torch.ones(count * MB // 4, device=device)


def fill_up(device):
    device.used_by_others = device.total - 2 * MB


@pytest.mark.parametrize(("has_room", "cap"), [(True, None), (False, None), (True, 1000)], ids=str)
def test_a_checkpoint_holds_the_devices_state_at_its_save(tmp_path, cuda, has_room, cap):
    state, expected = mixed_state(), mixed_state("cpu")
    if not has_room:
        fill_up(cuda.devices[0])
    with CheckpointManager(tmp_path, CheckpointConfig(max_memory_bytes=cap)) as manager:
        for step in range(3):
            state["w"].fill_(step), expected["w"].fill_(step)
            saved = manager.save(of(**state))
            state["w"].fill_(-1)
            assert repr(saved.to_dict()) == repr(expected)
            manager.wait()
    assert (cuda.times_pinned, cuda.pinned) == (0 if cap else 1, {})
    expected["w"].fill_(-1)
    assert repr(of(**state).to_dict()) == repr(expected)


@pytest.mark.parametrize("storage", ["persistent", "memory"])
def test_with_free_memory_a_save_waits_for_nothing(tmp_path, cuda, storage):
    state = mixed_state()
    with CheckpointManager(tmp_path) as manager:
        cuda.background.clear()
        waits = cuda.host_waits
        saved = manager.save(of(w=state["w"], transposed=state["transposed"]), storage=storage)
        state["w"].zero_()
        assert cuda.host_waits == waits and not stored(tmp_path)
        torch.cuda.current_stream().synchronize()
        cuda.background.set()
        assert saved.to_dict()["w"].all()


def test_each_device_decides_for_itself(tmp_path, cuda):
    first, second = megabytes(1, "cuda:0"), megabytes(1, "cuda:1").add_(1)
    fill_up(cuda.devices[1])
    with CheckpointManager(tmp_path) as manager:
        loaded = manager.save(of(first=first, second=second)).to_dict()
    assert [each.unique().tolist() for each in loaded.values()] == [[1], [2]]
    assert [each.peak_allocated for each in cuda.devices] == [2 * MB, MB]


@pytest.mark.parametrize("has_room", [True, False])
def test_a_save_makes_no_context_on_another_ranks_device(tmp_path, cuda, has_room):
    state = mixed_state("cuda:1")
    if not has_room:
        fill_up(cuda.devices[1])
    with CheckpointManager(tmp_path) as manager:
        manager.track(state=state)
        for _ in manager.steps(1):
            state["w"].add_(1)
    assert cuda.times_pinned and not cuda.devices[0].has_context


@pytest.mark.parametrize(
    ("share", "cached", "is_copied"),
    [(1, 0, True), (1, 80, True), (0.25, 0, True), (0.25, 8, False), (0.2, 0, False)],
)
def test_the_copy_stays_inside_a_share(tmp_path, cuda, monkeypatch, share, cached, is_copied):
    monkeypatch.setattr(gpus, "share", share)
    device = cuda.devices[0]
    device.total = 10 * MB
    weights = megabytes(1)
    # Blocks that torch has cached are of no use to a neighbour.
    device.allocate(cached * MB // 10, stream := torch.cuda.current_stream())
    device.free(cached * MB // 10, stream)
    device.peak_allocated = MB
    with CheckpointManager(tmp_path) as manager:
        for _ in range(3):
            assert manager.save(of(weights=weights)).to_dict()["weights"].all()
    assert device.peak_allocated == (2 if is_copied else 1) * MB
    assert device.peak_reserved <= share * device.total


def test_a_reused_workers_next_trial_has_its_own_peak(tmp_path, cuda):
    cuda.devices[0].total = 10 * MB
    for size, peak in ((8, 8), (1, 2)):
        with CheckpointManager(tmp_path) as manager:
            manager.save(of(weights=megabytes(size)))
        assert cuda.devices[0].peak_allocated == peak * MB
        exiting.release_gpu_memory()


def test_tensors_in_another_layout_are_flattened_one_at_a_time_on_a_full_device(tmp_path, cuda):
    state = {str(i): megabytes(1).view(500, 500).T for i in range(4)}
    cuda.devices[0].total = 5 * MB
    with CheckpointManager(tmp_path) as manager:
        assert all(each.all() for each in manager.save(of(**state)).to_dict().values())


def refuse(*_):
    raise RuntimeError("CUDAPluggableAllocator does not yet support getDeviceStats.")


@pytest.mark.parametrize("trouble", ["limit", "unreadable limit", "own allocator", "no pinning"])
def test_a_save_works_without_a_copy_or_pinned_memory(tmp_path, cuda, monkeypatch, trouble):
    weights = megabytes(1)
    if trouble.endswith("limit"):
        torch.cuda.set_per_process_memory_fraction(0.0015)
    if trouble == "unreadable limit":
        monkeypatch.delattr(torch.cuda, "get_per_process_memory_fraction", raising=False)
    if trouble == "own allocator":
        monkeypatch.setattr(torch.cuda, "memory_stats_as_nested_dict", refuse)
    cuda.pin_error = int(trouble == "no pinning")
    with CheckpointManager(tmp_path) as manager:
        assert manager.save(of(weights=weights)).to_dict()["weights"].eq(1).all()
    monkeypatch.undo()  # Before the stand-in, whose functions it would put back.


@pytest.mark.parametrize("has_room", [True, False])
def test_a_failed_copy_commits_nothing(tmp_path, cuda, has_room):
    if not has_room:
        fill_up(cuda.devices[0])
    weights = megabytes(1)
    with CheckpointManager(tmp_path) as manager:
        cuda.copy_error = RuntimeError("device lost")
        with pytest.raises(WaypostError, match="from the GPU"):
            manager.save(of(weights=weights))
            manager.wait()
        cuda.copy_error = None
        assert manager.latest() is None
        assert manager.save(of(weights=weights)).to_dict()["weights"].eq(1).all()


@pytest.mark.parametrize("count", [5, 200_000])
def test_ranks_with_the_same_values_in_another_order_are_told_apart(cuda, monkeypatch, count):
    monkeypatch.setattr(summary, "_CHUNK_BYTES", 1 << 19)
    order = torch.arange(count, device="cuda")
    padded = torch.cat([order[:1], order]).view(torch.uint8)
    texts = [summary.text_of(each, exact=True) for each in (order, order.flip(0), order.roll(1))]
    assert len(set(texts)) == 3
    assert summary.text_of(padded[8:].view(torch.int64), exact=True) == texts[0]
    assert summary.text_of(padded[3:], exact=True) == summary.text_of(
        padded[3:].clone(), exact=True
    )


@pytest.mark.filterwarnings("error::pytest.PytestUnraisableExceptionWarning")
def test_another_manager_may_be_collected_in_the_middle_of_a_copy(tmp_path, cuda):
    forgotten, weights = [CheckpointManager(tmp_path / "earlier")], megabytes(1)
    with CheckpointManager(tmp_path / "run") as manager:
        # The drain's thread is the one that waits for this.
        torch.cuda.current_stream().launch(forgotten.clear)
        assert manager.save(of(weights=weights)).to_dict()["weights"].eq(1).all()
    assert not forgotten
