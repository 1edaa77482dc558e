"""Frameworks are imported inside tests, and JAX only in other processes: it is not safe to fork."""

import collections
import random
from pathlib import Path

import numpy as np
import pytest
import safetensors

from support.helpers import flip_last_byte, needs_torch, of, output_of
from waypost import Checkpoint, CheckpointManager, DamagedError, UsageError

COMMON = {
    "BOOL": "bool", "U8": "uint8", "U16": "uint16", "U32": "uint32", "U64": "uint64", "I8": "int8",
    "I16": "int16", "I32": "int32", "I64": "int64", "F16": "float16", "F32": "float32",
    "F64": "float64", "C64": "complex64", "BF16": "bfloat16", "F8_E4M3": "float8_e4m3fn",
    "F8_E5M2": "float8_e5m2", "F8_E8M0": "float8_e8m0fnu", "F8_E4M3FNUZ": "float8_e4m3fnuz",
    "F8_E5M2FNUZ": "float8_e5m2fnuz",
}  # fmt: skip
NARROW = {"F4": "float4_e2m1fn", "F6_E2M3": "float6_e2m3fn", "F6_E3M2": "float6_e3m2fn"}


@pytest.fixture
def save(tmp_path):
    with CheckpointManager(tmp_path / "run") as manager:
        yield lambda **data: manager.save(Checkpoint.from_dict(data))


def read_with_stock_library(checkpoint):
    files = Path(checkpoint.path).glob("*.safetensors")
    return dict(pair for file in files for pair in safetensors.deserialize(file.read_bytes()))


def network(seed):
    import torch

    torch.manual_seed(seed)
    model = torch.nn.Sequential(
        torch.nn.Linear(300, 300), torch.nn.BatchNorm1d(300), torch.nn.Linear(300, 300)
    )
    model[2].weight = model[0].weight
    return model, torch.optim.Adam(model.parameters())


def train_step(model, optimizer):
    import torch

    optimizer.zero_grad()
    loss = model(torch.randn(4, 300)).square().mean()
    loss.backward()
    optimizer.step()
    return loss.item()


def test_every_dtype_in_torch_is_stored_as_the_stock_library_stores_it(save):
    import safetensors.torch
    import torch

    names = {**COMMON, "F4": "float4_e2m1fn_x2"}
    if torch.__version__ < "2.8":
        del names["F4"], names["F8_E8M0"]
    raw = torch.randint(0, 256, (3, 16), dtype=torch.uint8)
    data = {key: raw.clone().view(getattr(torch, name)) for key, name in names.items()}
    data["BOOL"] = raw > 100
    checkpoint = save(**data)
    stock = dict(safetensors.deserialize(safetensors.torch.save(data)))
    assert read_with_stock_library(checkpoint) == stock
    for key, loaded in checkpoint.to_dict().items():
        assert (loaded.dtype, stock[key]["dtype"]) == (data[key].dtype, key)
        assert loaded.view(torch.uint8).equal(data[key].view(torch.uint8))


def test_every_dtype_in_numpy_whole_transposed_and_empty(save):
    import ml_dtypes

    for key, name in {**COMMON, **NARROW}.items():
        array = np.array([[1, 2, 4, 0.5]] * 3).astype(getattr(ml_dtypes, name, name))
        data = {"whole": array, "transposed": array.T, "empty": array[:0], "odd": array[0, :3]}
        checkpoint = save(**data)
        stock = read_with_stock_library(checkpoint)["transposed"]
        assert (stock["dtype"], stock["shape"]) == (key, [4, 3])
        assert repr(checkpoint.to_dict()) == repr(data)


@pytest.mark.slow
@needs_torch(2, 8)
def test_torch_and_numpy_agree_on_the_order_of_packed_values(save):
    import ml_dtypes
    import torch

    # 0.5 is 0b0001 and 6 is 0b0111; torch's documentation puts the first value in the low bits.
    checkpoint = save(w=np.array([0.5, 6], ml_dtypes.float4_e2m1fn))
    target = torch.zeros(1, dtype=torch.uint8)
    checkpoint.load_into({"w": target.view(torch.float4_e2m1fn_x2)})
    assert target.item() == 0b0111_0001


@pytest.mark.slow(seconds=4)
def test_jax_arrays_keys_and_named_tuples(script):
    source = f"""
        import collections
        import jax, jax.numpy as jnp, numpy as np, safetensors.flax, waypost

        State = collections.namedtuple("State", "count mu")
        with jax.enable_x64():
            arrays = {{name: jnp.ones((2, 4), name).T for name in {list(COMMON.values())}}}
        arrays["narrow"] = jnp.ones(4, "float4_e2m1fn")
        tied = jnp.arange(3.0)
        data = {{"arrays": arrays, "state": State(jnp.array(1), {{"a": tied, "b": tied}}),
                 "empty": jnp.zeros((0, 2)), "keys": jax.random.split(jax.random.key(5))}}
        saved = waypost.CheckpointManager("run").save(waypost.Checkpoint.from_dict(data))
        loaded = saved.to_dict()
        assert repr(loaded) == repr(data), loaded
        assert all(isinstance(leaf, jax.Array) for leaf in jax.tree.leaves(loaded))
        assert not loaded["empty"].committed and saved.to_dict("cpu:0")["empty"].committed
        draw = lambda tree: jax.random.normal(tree["keys"][1])
        assert draw(loaded) == draw(data)

        target = {{"state": State(jnp.array(0), {{"a": jnp.zeros(3), "b": np.zeros(3, "f4")}})}}
        state = saved.load_into(target)["state"]
        assert (state.count, state.mu["a"][2], state.mu["b"][2]) == (1, 2, 2)
        print(sorted(safetensors.flax.load_file(saved.to_safetensors(".", "state"))))
    """
    assert output_of(script(source)()).endswith("['count', 'mu.a', 'mu.b']\n")


@pytest.mark.slow
def test_training_continues_exactly_from_optimizer_and_random_states(save):
    import torch

    def draws():
        return train_step(*objects), random.random(), generator.random()

    objects, generator = network(0), np.random.default_rng(0)
    draws()
    checkpoint = save(
        model=objects[0].state_dict(),
        optimizer=objects[1].state_dict(),
        generator=generator.bit_generator.state,
        states=(torch.get_rng_state(), random.getstate()),
    )
    expected = [draws() for _ in range(3)]

    objects, generator = network(1), np.random.default_rng(1)
    address = objects[0][0].weight.data_ptr()
    tree = {"model": objects[0], "optimizer": objects[1], "generator": generator, "states": None}
    checkpoint.load_into(tree)
    torch.set_rng_state(tree["states"][0])
    random.setstate(tree["states"][1])
    assert [draws() for _ in range(3)] == expected
    assert objects[0][2].weight.data_ptr() == address


@pytest.mark.parametrize("form", ["stored", "bytes", "dict"])
def test_load_into_fills_the_arrays_that_are_there_and_only_the_keys_asked_for(save, form):
    import torch

    Pair = collections.namedtuple("Pair", "left right")
    tied = np.arange(6.0).reshape(2, 3)
    data = {"a": tied, "b": tied, "pair": Pair(torch.ones(2), [tied + 1]), "step": 4, "other": {0}}
    checkpoint = {"stored": save(**data), "dict": of(**data)}.get(form)
    checkpoint = checkpoint or Checkpoint.from_bytes(of(**data).to_bytes())
    a, b, left = np.zeros((2, 3)), np.zeros((3, 2)).T, torch.nn.Parameter(torch.zeros(2))
    right = torch.zeros(2, 3, dtype=torch.float64)
    tree = {"a": a, "b": b, "pair": Pair(left, [right]), "step": 0}
    assert checkpoint.load_into(tree) is tree
    assert (a == tied).all() and (b == tied).all() and (right.numpy() == tied + 1).all()
    assert (left.tolist(), tree["step"], list(tree)) == ([1, 1], 4, ["a", "b", "pair", "step"])
    assert tree["pair"].left is left and tree["b"] is b
    assert checkpoint.load_into({"a": a, "b": None})["b"] is a


@pytest.mark.slow
def test_load_into_changes_nothing_if_it_cannot_finish(save):
    import torch

    checkpoint = save(first=np.ones(50_000), model=network(0)[0].state_dict(), w=np.ones(3))
    first = np.zeros(50_000)
    for other, cause in [
        ({"w": np.zeros(4)}, r"'w' is float64 of shape \(4,\), and in the checkpoint .* \(3,\)"),
        ({"w": np.zeros(3, "f4")}, "'w' is float32"),
        ({"modle": None}, "no 'modle'. Did you mean 'model'"),
        ({"model": {"9.bias": torch.zeros(1)}}, "no 'model/9.bias'"),
        ({"model": torch.nn.Linear(2, 2)}, "no 'model/weight'"),
        ({"model": torch.nn.Sequential(torch.nn.Linear(2, 2))}, "'model/0.weight'"),
    ]:
        with pytest.raises(UsageError, match=cause):
            checkpoint.load_into({"first": first, **other})
    flip_last_byte(Path(checkpoint.path, "state-00002.safetensors"))
    with pytest.raises(DamagedError):
        checkpoint.load_into({"first": first, "w": np.zeros(3)})
    assert not first.any()
    assert checkpoint.load_into({"first": first})["first"].all()


def test_a_subtree_exports_as_one_file_that_loads_into_the_model(save, tmp_path):
    import safetensors.torch

    (model, optimizer), (other, _) = network(0), network(1)
    checkpoint = save(nets={"main": model.state_dict()}, optimizer=optimizer.state_dict(), odd={1})
    path = checkpoint.to_safetensors(tmp_path / "export", "nets/main")
    assert path == str(tmp_path / "export" / "model.safetensors")
    other.load_state_dict(safetensors.torch.load_file(path))
    assert other[2].weight.equal(model[0].weight)
    with safetensors.safe_open(path, "pt") as file:
        assert file.metadata() == {"format": "pt"}
    for key, cause in [
        ("net", "Did you mean 'nets'"),
        (None, "'odd'"),
        ("optimizer", "no tensors"),
    ]:
        with pytest.raises(UsageError, match=cause):
            checkpoint.to_safetensors(tmp_path / "other.safetensors", key)


def test_tensors_load_onto_a_chosen_device(save):
    import torch

    loaded = save(w=torch.nn.Parameter(torch.ones(2)), a=np.ones(2)).to_dict(device="meta")
    assert loaded["w"].is_meta and loaded["w"].requires_grad and loaded["a"].all()
