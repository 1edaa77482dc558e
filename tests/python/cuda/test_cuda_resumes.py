"""Loading onto a GPU, and resuming there, against the stand-in."""

import collections
import contextlib
import sys
import types
import weakref

import pytest
import torch

from support import fake_cuda
from support.helpers import of
from waypost import CheckpointManager, UsageError, elastic, tune
from waypost._checkpoint import leaves, reading
from waypost._util import random_state

Pair = collections.namedtuple("Pair", "first second")
COUNT, BYTES = 12, 4000


class Average:
    def __init__(self):
        self.shadow = {}


class OwnOptimizer(torch.optim.SGD):
    def load_state_dict(self, state):
        super().load_state_dict(state)


class Model(tune.Trainable):
    def save_checkpoint(self, checkpoint_dir):
        return self.state

    def load_checkpoint(self, state):
        self.state = state


@pytest.fixture
def host_memory(monkeypatch):
    """Gives the most bytes of tensors that a load has held on the host at once."""
    held = {"now": 0, "most": 0}

    def counted(real):
        def allocate(spec, *rest):
            array, size = real(spec, *rest), spec.size * (spec.size == BYTES)
            held["now"] += size
            held["most"] = max(held.values())
            weakref.finalize(array, lambda: held.update(now=held["now"] - size))
            return array

        return allocate

    monkeypatch.setattr(reading, "_MIN_PART_BYTES", 1)
    monkeypatch.setattr(leaves, "allocate", counted(leaves.allocate))
    return lambda: held["most"]


def many(device="cuda"):
    return [torch.full((BYTES // 4,), float(i), device=device) for i in range(COUNT)]


def places(tensors):
    return [(str(each.device), each.flatten()[0].item()) for each in tensors]


def run(path, steps, train=lambda: None, **objects):
    with CheckpointManager(path) as manager:
        manager.track(**objects)
        for _ in manager.steps(steps):
            train()


def test_tensors_that_a_step_made_resume_straight_to_their_own_devices(tmp_path, cuda, host_memory):
    def train():
        state.update(ema=many(), pair=Pair(torch.ones(2), torch.ones(2, device="cuda:1")))
        average.shadow = dict(enumerate(many("cuda:1"))) | {"host": torch.ones(2)}

    state, average = {"ema": None}, Average()
    run(tmp_path, 1, train, state=state, average=average)
    state, average = {"ema": None}, Average()
    run(tmp_path, 1, state=state, average=average)
    assert places(state["ema"]) == places(many())
    assert places(state["pair"]) == [("cpu", 1), ("cuda:1", 1)]
    assert places(average.shadow.values()) == [*places(many("cuda:1")), ("cpu", 1)]
    assert host_memory() <= 2 * BYTES


@pytest.mark.parametrize("kind", [torch.optim.SGD, OwnOptimizer])
def test_a_model_its_optimizer_and_its_gradients_pass_through_the_host_in_parts(
    tmp_path, cuda, host_memory, kind
):
    def build():
        model = torch.nn.ParameterList(many())
        return model, kind(model.parameters(), lr=1, momentum=0.5)

    def train():
        sum(each.sum() for each in model).backward()
        optimizer.step()
        sum(each.sum() for each in model).backward()

    model, optimizer = build()
    run(tmp_path, 1, train, model=model, optimizer=optimizer)
    model, optimizer = build()
    run(tmp_path, 1, model=model, optimizer=optimizer)
    assert places(model) == [("cuda:0", i - 1) for i in range(COUNT)]
    assert places(each.grad for each in model) == [("cuda:0", 2)] * COUNT
    assert places(s["momentum_buffer"] for s in optimizer.state.values()) == [("cuda:0", 1)] * COUNT
    assert host_memory() <= 2 * BYTES


class CopyingAverage:
    def __init__(self):
        self.shadow = many()

    def state_dict(self):
        return {"shadow": self.shadow}

    def load_state_dict(self, state):
        for own, saved in zip(self.shadow, state["shadow"], strict=True):
            own.copy_(saved)


def test_a_resume_leaves_no_second_copy_on_the_device(tmp_path, cuda):
    average = CopyingAverage()
    run(tmp_path, 1, average=average)
    with CheckpointManager(tmp_path) as manager:
        manager.track(average=average)
        assert cuda.devices[0].allocated == COUNT * BYTES


def test_a_class_gets_its_tensors_back_on_their_devices(tmp_path, cuda, host_memory):
    saved, loaded = Model(), Model()
    saved.state = {"ema": many("cuda:1"), "seen": torch.ones(2)}
    loaded.restore(saved.save(str(tmp_path)))
    assert loaded.state.keys() == saved.state.keys() == {"ema", "seen"}
    assert places([*loaded.state["ema"], loaded.state["seen"]]) == [*places(many(1)), ("cpu", 1)]
    assert host_memory() <= 2 * BYTES


def test_to_dict_loads_straight_to_a_device(tmp_path, cuda, host_memory):
    with CheckpointManager(tmp_path) as manager:
        saved = manager.save(of(tensors=many("cpu"), step=3))
    loaded = saved.to_dict("cuda:1")
    assert (places(loaded["tensors"]), loaded["step"]) == (places(many("cuda:1")), 3)
    assert host_memory() <= 2 * BYTES


@pytest.mark.parametrize(("devices", "own"), [(0, "cpu"), (1, "cuda:0"), (3, "cuda:2")])
def test_a_run_resumes_on_the_device_that_it_has_now(tmp_path, devices, own):
    def train():
        state["ema"] = average.shadow = torch.ones(2, device="cuda:1") * torch.rand(2, device=1)
        average.shadow = average.shadow.clone()

    state, average = {}, Average()
    with fake_cuda.installed():
        torch.manual_seed(1)
        run(tmp_path, 1, train, state=state, average=average)
        following = torch.rand(2, device="cuda:1").tolist()
    with fake_cuda.installed(devices) if devices else contextlib.nullcontext():
        state, average = {}, Average()
        torch.ones(1, device=own)  # As a model would, this tells which device is the process's own.
        torch.manual_seed(2)
        run(tmp_path, 1, state=state, average=average)
        assert str(state["ema"].device) == str(average.shadow.device) == own
        assert not devices or torch.rand(2, device=own).tolist() == following


def test_a_random_state_outlasts_a_seed_that_was_set_before_cuda_started():
    with fake_cuda.installed():
        torch.manual_seed(1)
        torch.rand(2, device="cuda")
        states, following = (
            random_state.plain_global_states(),
            torch.rand(2, device="cuda").tolist(),
        )
    with fake_cuda.installed():
        torch.manual_seed(1)
        random_state.set_plain_global_states(states)
        assert torch.rand(2, device="cuda").tolist() == following


@pytest.mark.parametrize("stray_elements", [0, 4])
def test_a_stray_use_of_another_device_does_not_swap_random_states(stray_elements):
    with fake_cuda.installed():
        weights = torch.rand(2, device="cuda:1")
        stray = torch.rand(4, device="cuda:0")[:stray_elements].clone()
        states = random_state.plain_global_states()
        following = torch.rand(2, device=weights.device).tolist()
        del stray
    with fake_cuda.installed():
        weights = torch.rand(2, device="cuda:1")
        random_state.set_plain_global_states(states)
        assert torch.rand(2, device=weights.device).tolist() == following


@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_a_fused_optimizer_resumes_exactly_with_channels_last(tmp_path, cuda, device):
    def trained(path, steps):
        def train():
            optimizer.zero_grad()
            model(images).square().sum().backward()
            optimizer.step()

        torch.manual_seed(0)
        images = torch.randn(1, 3, 4, 4).to(device)
        model = torch.nn.Conv2d(3, 2, 2).to(device, memory_format=torch.channels_last)
        optimizer = torch.optim.Adam(model.parameters(), fused=True)
        run(tmp_path / path, steps, train, model=model, optimizer=optimizer)
        return model.weight.tolist()

    trained("broken", 1)
    assert trained("broken", 2) == trained("unbroken", 2)


def test_measuring_noise_waits_for_no_parameter(cuda):
    def train(device, **options):
        torch.manual_seed(0)
        model = torch.nn.Linear(3, 1).to(device)
        loader = elastic.DataLoader(torch.randn(16, 3), 2)
        optimizer = elastic.AdaptiveOptimizer(
            torch.optim.Adam(model.parameters(), **options), loader
        )
        for batch in loader:
            loss, waits = model(batch.to(device)).square().mean(), cuda.host_waits
            loss.backward()
            assert cuda.host_waits == waits
            optimizer.step()
        return optimizer.noise_scale

    assert train("cuda", fused=True) == pytest.approx(train("cpu"), rel=1e-3)


@pytest.mark.parametrize(
    ("device", "layers", "dropout", "has_cudnn", "is_warned"),
    [
        ("cuda", 2, 0.5, True, True),
        ("cpu", 2, 0.5, True, False),
        ("cuda", 1, 0.5, True, False),
        ("cuda", 2, 0, True, False),
        ("cuda", 2, 0.5, False, False),
    ],
)
@pytest.mark.filterwarnings("ignore:dropout option", "ignore:PyTorch was compiled without cuDNN")
def test_cudnns_own_dropout_state_is_named(
    tmp_path, cuda, caplog, device, layers, dropout, has_cudnn, is_warned
):
    torch.cuda.init()
    model = torch.nn.Sequential(torch.nn.GRU(2, 2, layers, dropout=dropout)).to(device)
    with torch.backends.cudnn.flags(enabled=has_cudnn):
        run(tmp_path, 0, model=model)
    assert ("the dropout in 'model/0'" in caplog.text) == is_warned


def test_deepspeeds_zero_is_refused_by_name(tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "deepspeed", types.ModuleType("deepspeed"))
    base = type("ZeROOptimizer", (), {"__module__": "deepspeed.runtime.base_optimizer"})
    engine = torch.nn.Linear(1, 1)
    engine.optimizer = torch.optim.SGD(engine.parameters(), lr=1)
    run(tmp_path / "plain", 1, engine=engine)
    engine.optimizer = type("DeepSpeedZeroOptimizer", (base,), {})()
    with pytest.raises(UsageError, match=r"'engine'.* engine\.save_checkpoint"):
        run(tmp_path / "zero", 1, engine=engine)
