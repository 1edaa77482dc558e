import copy
import gc
import itertools
import math
import os
import pickle
import subprocess
import sys

import ml_dtypes
import numpy as np
import pytest
import safetensors.torch
import torch

from support.helpers import flip_last_byte, of
from waypost import Checkpoint, CheckpointManager, DamagedError, UsageError, _core


def mean_of(*arrays, weights=None):
    return Checkpoint.average([of(x=each) for each in arrays], weights=weights).to_dict()["x"]


def test_a_trained_model_averages_as_in_torch_and_then_loads_saves_and_exports(tmp_path):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(300, 300), torch.nn.BatchNorm1d(300))
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    states = []
    with CheckpointManager(tmp_path / "run") as manager:
        saved = []
        for step in range(3):
            model(torch.randn(8, 300)).cos().sum().backward()
            optimizer.step()
            states.append(copy.deepcopy(model.state_dict()))
            saved.append(
                manager.save(of(model=model.state_dict(), adam=optimizer.state_dict(), step=step))
            )
        average = Checkpoint.average(iter(saved), key="model", weights=np.array([1, 2, 5]))
        kept = manager.save(average)
        assert Checkpoint.average(saved).to_dict()["step"] == 2
    expected = {
        name: (
            sum(w * s[name].double() for w, s in zip((1, 2, 5), states, strict=True)) / 8
        ).float()
        for name in states[0]
    } | {"1.num_batches_tracked": torch.tensor(3)}
    average.load_into({"model": model})
    assert list(average.to_dict()) == ["model"] and average.step is None
    assert average.to_dict()["model"]._metadata == model.state_dict()._metadata
    for result in (
        model.state_dict(),
        kept.to_dict()["model"],
        pickle.loads(pickle.dumps(average)).to_dict()["model"],
        safetensors.torch.load_file(average.to_safetensors(tmp_path / "out", key="model")),
    ):
        torch.testing.assert_close(dict(result), expected, rtol=0, atol=0)


@pytest.mark.parametrize(
    "name",
    ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2", "float8_e4m3fnuz", "float8_e5m2fnuz"],
)
def test_every_value_of_a_short_float_is_rounded_once_and_to_even(name):
    dtype = np.dtype(getattr(ml_dtypes, name, None) or name)
    codes = np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}")
    for others in (np.roll(codes, 1), np.random.default_rng(0).permutation(codes)):
        a, b = codes.view(dtype), others.view(dtype)
        with np.errstate(invalid="ignore"):
            exact = (a.astype("f8") + b.astype("f8")) / 2
            np.testing.assert_array_equal(
                mean_of(a, b).astype("f8"), exact.astype(dtype).astype("f8")
            )


def test_sums_neither_overflow_nor_stall():
    assert mean_of(*(np.float16([60000, 1 + i]) for i in range(3))).tolist() == [60000, 2]
    assert mean_of(np.float64([1.5e308]), np.float64([1.7e308])).tolist() == [1.6e308]
    assert mean_of(np.float32([1]), np.float32([3]), weights=[1e308, 1e308]).tolist() == [2]
    # A sum in bfloat16 would stop growing at 256.
    many = [torch.tensor([1.0 + i % 2], dtype=torch.bfloat16) for i in range(600)]
    assert mean_of(*many).tolist() == [1.5]
    assert mean_of(np.complex64([1 + 4j]), np.complex64([3])).tolist() == [2 + 2j]


def test_what_is_frozen_masked_or_given_no_weight_does_no_harm():
    frozen = np.random.default_rng(0).normal(size=999)
    assert mean_of(frozen, frozen, frozen, weights=[0.1, 0.7, 0.3]).tobytes() == frozen.tobytes()
    masked = mean_of(np.float32([-math.inf, 1]), np.float32([-math.inf, 3]))
    assert masked.tolist() == [-math.inf, 2]
    assert mean_of(np.float32([2]), np.float32([math.nan]), weights=[1, 0]).tolist() == [2]


def test_everything_but_floating_point_tensors_is_the_last_checkpoints():
    def state(i):
        return {
            "w": [np.float32([i]), (np.zeros((0, 3)), np.float64(i))],
            "counts": np.arange(i + 1),
            "mask": np.array([i == 2]),
            7: {"lr": i / 10, (1, 2): b"x" * 2000 * i, "set": {i}, "big": 2**70 + i},
            "layer": torch.nn.Linear(1, 1).requires_grad_(False).apply(lambda m: m.bias.fill_(i)),
        }

    first = Checkpoint.from_bytes(Checkpoint.from_dict(state(1)).to_bytes())
    found = Checkpoint.average([first, Checkpoint.from_dict(state(2))]).to_dict()
    assert found["w"][0].tolist() == [1.5] and found["w"][1][1] == 1.5
    assert found["w"][1][0].shape == (0, 3) and found["layer"].bias.tolist() == [1.5]
    assert found["counts"].tolist() == [0, 1, 2] and found["mask"].tolist() == [True]
    assert found[7] == state(2)[7]


def test_tensors_stay_tied_only_if_they_are_in_every_checkpoint():
    one, three, five = (torch.full([4], value) for value in (1.0, 3.0, 5.0))
    found = Checkpoint.average([of(a=one, b=one, c=five), of(a=three, b=three, c=three)]).to_dict()
    assert found["a"].data_ptr() == found["b"].data_ptr() != found["c"].data_ptr()
    assert (found["b"][0], found["c"][0]) == (2, 4)


def sliced(whole, *cuts):
    """The tensor as ranks would save it, if each axis were cut at these places."""
    edges = [itertools.pairwise([0, *each, n]) for each, n in zip(cuts, whole.shape, strict=True)]
    slices = []
    for box in itertools.product(*edges):
        part = whole[tuple(itertools.starmap(slice, box))].clone()
        slices.append([[start for start, _ in box], list(part.shape), part])
    return _core.Tagged("$sharded", [{"dtype": "F32", "shape": list(whole.shape)}, slices])


def test_tensors_that_were_sharded_in_any_way_are_averaged_and_exported_whole(tmp_path):
    wholes = [torch.randint(99, (37, 51, 83)).float() for _ in range(4)]
    cuts = [((5, 30), (), ()), ((), (50,), ()), ((20,), (7,), (1, 40)), ((), (), ())]
    saved = [
        Checkpoint(of(net={"x": sliced(whole, *cut)}).to_directory(tmp_path / str(i)))
        for i, (whole, cut) in enumerate(zip(wholes, cuts, strict=True))
    ]
    assert Checkpoint.average(saved, "net/x").to_dict()["net"]["x"].equal(sum(wholes) / 4)
    exported = safetensors.torch.load_file(saved[2].to_safetensors(tmp_path / "out"))
    assert exported["net.x"].equal(wholes[2])

    partial = sliced(wholes[0], (5,), (), ())
    partial.payload[1].pop()
    with pytest.raises(DamagedError, match=r"slices of a tensor of shape \[37,51,83\]"):
        Checkpoint.average([of(x=partial)])


def test_a_sharded_tensor_is_joined_on_a_gpu(cuda):
    whole = torch.arange(24.0).view(2, 3, 4)
    loaded = of(x=sliced(whole, (1,), (2,), ())).to_dict("cuda:1")["x"]
    assert (str(loaded.device), loaded.tolist()) == ("cuda:1", whole.tolist())
    assert cuda.devices[1].peak_allocated == whole.nbytes


def test_tensors_on_a_gpu_are_averaged(cuda):
    values = torch.arange(200_000.0, device="cuda")
    assert mean_of(values, values + 2).equal(values.cpu() + 1)


def test_an_export_has_the_names_of_the_model_without_its_wrappers(tmp_path):
    state = torch.nn.ModuleDict({"module": torch.nn.Linear(1, 1), "head": torch.nn.Linear(1, 1)})
    plain = state.state_dict()
    wrapped = {f"_orig_mod.module.{name}": tensor for name, tensor in plain.items()}
    for each in (plain, wrapped):
        exported = safetensors.torch.load_file(of(net=each).to_safetensors(tmp_path))
        assert exported.keys() == {f"net.{name}" for name in plain}


ONE = np.ones(2, "f4")


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"checkpoints": []}, "a list of checkpoints"),
        ({"checkpoints": of(x=ONE)}, "a list of checkpoints"),
        ({"checkpoints": ["runs/a"]}, r"has a str. Checkpoint\(path\)"),
        ({"checkpoints": [of(x=ONE), of(x=ONE[:1])]}, r"0 .* float32\[2\] at 'x'.* float32\[1\]"),
        ({"checkpoints": [of(x=ONE), of(x=np.ones(2))]}, r"float32\[2\] .* float64\[2\]"),
        ({"checkpoints": [of(x=ONE, y=ONE), of(x=ONE)]}, "at 'y'.* no floating-point tensor"),
        ({"checkpoints": [of(x=ONE), of(x=ONE, y=ONE)]}, "no floating-point tensor at 'y'"),
        ({"checkpoints": [of(x=np.arange(2))]}, "no floating-point tensor to average"),
        ({"key": "modle"}, "Checkpoint 0 .* no 'modle'.*'model'"),
        ({"key": ["model", "ema"]}, "must be one key"),
        ({"weights": [1]}, "1 weights for 2 checkpoints"),
        ({"weights": "12"}, "a list of numbers"),
        ({"weights": 0.5}, "a list of numbers"),
        ({"weights": [2, -1]}, "at least 0"),
        ({"weights": [0, 0]}, "not all 0"),
        ({"weights": [1, math.nan]}, "finite"),
    ],
)
def test_a_mistake_is_named(arguments, message):
    with pytest.raises(UsageError, match=message):
        Checkpoint.average(**{"checkpoints": [of(model=ONE)] * 2, **arguments})


def test_damage_and_plain_files_are_refused_and_no_directory_stays(tmp_path, monkeypatch):
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    saved = Checkpoint(of(x=ONE).to_directory(tmp_path / "saved"))
    average = Checkpoint.average([saved, of(x=ONE)])
    assert os.listdir(scratch) == [os.path.basename(average.path)]
    del average
    gc.collect()
    flip_last_byte(tmp_path / "saved/state-00000.safetensors")
    with pytest.raises(DamagedError, match=r"state-00000\.safetensors does not match"):
        Checkpoint.average([saved, of(x=ONE)])
    with pytest.raises(UsageError, match="holds files, not a dict"):
        Checkpoint.average([Checkpoint(scratch)])
    with pytest.raises(UsageError, match="too coarse to average"):
        mean_of(*(np.full(2, i, ml_dtypes.float4_e2m1fn) for i in (1, 2)))
    assert os.listdir(scratch) == []


BOUNDED = """
import os, sys
from waypost import Checkpoint
from waypost._ui.cli.app import app

def peak():
    return next(int(line.split()[1]) for line in open("/proc/self/status") if "VmHWM" in line)

def use(a, b):
    Checkpoint.average([Checkpoint(a), Checkpoint(b)]).to_safetensors("out")
    app(["inspect", a], standalone_mode=False)
    app(["diff", a, b], standalone_mode=False)

use("small", "small")
before = peak()
use("a", "b")
assert "torch" not in sys.modules
assert peak() - before < 12_000, peak() - before
"""


def test_a_tensor_of_48_mb_is_averaged_exported_inspected_and_compared_in_12(tmp_path):
    for name, count in (("small", 9), ("a", 12_000_000), ("b", 12_000_000)):
        of(x=torch.full([count], float(ord(name[0])))).to_directory(tmp_path / name)
    subprocess.run([sys.executable, "-c", BOUNDED], cwd=tmp_path, check=True)
    assert safetensors.torch.load_file(tmp_path / "out/model.safetensors")["x"].eq(97.5).all()
