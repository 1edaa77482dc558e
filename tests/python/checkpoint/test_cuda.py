"""The CUDA path, against a stand-in for the runtime and, where there is one, a real GPU."""

import os

import numpy as np
import pytest

from support.helpers import of, output_of, stored
from waypost import CheckpointConfig, CheckpointManager, WaypostError, tune

ENOUGH, TOO_LITTLE = 10**9, 10**8  # Free bytes on the device, for a copy of the state.
# Read at import, since each test hides the GPUs.
VISIBLE_GPUS = os.environ.get("CUDA_VISIBLE_DEVICES", "0")

needs_gpu = pytest.mark.skipif(not os.path.exists("/dev/nvidiactl"), reason="It needs a GPU.")


@pytest.fixture
def fake_cuda(monkeypatch):
    from support.fake_cuda import FakeCuda

    return lambda free_bytes: FakeCuda(monkeypatch, free_bytes)


def mixed_state():
    import torch

    weight = torch.ones(300, 200)
    odd = [torch.ones(3, dtype=t) for t in (torch.bool, torch.bfloat16, torch.complex64)]
    return {"w": weight, "tied": weight, "t": torch.eye(3)[:2].T, "odd": odd, "one": torch.ones(()),
            "empty": torch.ones(0), "host": np.arange(3)}  # fmt: skip


@pytest.mark.parametrize(
    ("free_bytes", "cap"), [(ENOUGH, None), (TOO_LITTLE, None), (ENOUGH, 1000)], ids=str
)
def test_a_checkpoint_holds_the_devices_state_at_its_save(tmp_path, fake_cuda, free_bytes, cap):
    cuda, state = fake_cuda(free_bytes), mixed_state()
    with CheckpointManager(tmp_path, CheckpointConfig(max_memory_bytes=cap)) as manager:
        for step in range(4):
            state["w"].fill_(step)
            expected = repr(state)
            saved = manager.save(of(**state))
            state["w"].fill_(-1)
            assert repr(saved.to_dict()) == expected
            manager.wait()
    assert (cuda.times_pinned, cuda.pinned) == (0 if cap else 1, {})
    assert repr(of(**state).to_dict()) == repr(state)


@pytest.mark.parametrize("storage", ["persistent", "memory"])
def test_with_free_memory_a_save_returns_before_the_drain(tmp_path, fake_cuda, storage):
    cuda, state = fake_cuda(ENOUGH), mixed_state()
    with CheckpointManager(tmp_path) as manager:
        cuda.may_copy.clear()
        saved = manager.save(of(**state), storage=storage)
        state["w"].zero_()
        assert not stored(tmp_path)
        cuda.may_copy.set()
        assert saved.to_dict()["w"].all()


@pytest.mark.parametrize("free_bytes", [ENOUGH, TOO_LITTLE])
def test_a_failed_copy_commits_nothing(tmp_path, fake_cuda, free_bytes):
    cuda = fake_cuda(free_bytes)
    with CheckpointManager(tmp_path) as manager:
        cuda.failure = RuntimeError("device lost")
        with pytest.raises(WaypostError, match="from the GPU"):
            manager.save(of(**mixed_state()))
            manager.wait()
        cuda.failure = None
        assert manager.latest() is None
        assert manager.save(of(**mixed_state())).to_dict()["w"].all()


@pytest.mark.slow
def test_a_trial_drains_behind_training_and_before_it_exits(fit):
    import threading

    from support.fake_cuda import FakeCuda

    def train(config):
        cuda, state = FakeCuda(pytest.MonkeyPatch(), ENOUGH), mixed_state()
        tune.track(state=state)
        for step in tune.steps(6):
            if step == 5:
                cuda.may_copy.clear()
                threading.Timer(0.2, cuda.may_copy.set).start()
            state["w"].fill_(step)
            tune.report({"step": step})
        state["w"].fill_(-1)

    result = fit(train, metric="step", mode="max")[0]
    assert result.checkpoint.to_dict()["state"]["w"].unique().tolist() == [5]


@needs_gpu
@pytest.mark.parametrize("on_device", ["1", "0"])
def test_on_a_real_gpu(script, on_device):
    source = """
        import torch, waypost

        if not torch.cuda.is_available():
            raise SystemExit(5)
        state = {str(t): torch.zeros(2000, 2000, device="cuda").to(t) for t in
                 (torch.float32, torch.bfloat16, torch.uint8, torch.int64)}
        state["transposed"] = state["torch.float32"].T
        manager = waypost.CheckpointManager("run")
        for step in range(6):
            for tensor in state.values():
                tensor.fill_(step)
            manager.save(waypost.Checkpoint.from_dict(state))
        for step, (checkpoint, _) in enumerate(manager.best_checkpoints()):
            assert all(t.is_cpu and (t == step).all() for t in checkpoint.to_dict().values())
            assert all(t.is_cuda and (t == step).all() for t in checkpoint.to_dict("cuda").values())
            assert all((t == step).all() for t in checkpoint.load_into(state).values())
    """
    run_on_gpu(script, source, WAYPOST_SNAPSHOT_ON_DEVICE=on_device)


@needs_gpu
def test_tensors_that_a_step_made_resume_on_their_own_devices(script):
    source = """
        import torch
        from waypost import tune

        if not torch.backends.cuda.is_built():
            raise SystemExit(5)

        class Pause(tune.schedulers.TrialScheduler):
            def on_trial_result(self, tune_controller, trial, result):
                return self.PAUSE

        def train(config):
            state = {}
            tune.track(state=state)
            for step in tune.steps(2):
                if step == 0:
                    state.update(hidden=[torch.ones(2, device="cuda")], seen=torch.ones(2))
                tune.report({"on_gpu": [state["hidden"][0].is_cuda, state["seen"].is_cuda]})

        trainable = tune.with_resources(train, {"gpu": 1})
        (trial,) = tune.run(trainable, scheduler=Pause(), storage_path=".").trials
        assert trial.last_result["on_gpu"] == [True, False]
    """
    run_on_gpu(script, source)


def run_on_gpu(script, source, **settings):
    process = script(source)(env={**os.environ, "CUDA_VISIBLE_DEVICES": VISIBLE_GPUS, **settings})
    if process.wait() == 5:
        pytest.skip("This torch has no CUDA.")
    output_of(process)
