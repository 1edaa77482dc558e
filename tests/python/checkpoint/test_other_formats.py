"""`load_into` reads what torch.save, safetensors and DCP wrote."""

import argparse
import json
import os

import numpy as np
import pytest
import safetensors.numpy
import safetensors.torch
import torch
from torch import nn

from support import models
from support.helpers import flip_last_byte, needs_torch
from support.models import assert_same, network, train
from waypost import Checkpoint, CheckpointManager, DamagedError, UsageError


def training(model, milestone=3):
    optimizer = torch.optim.Adam(model.parameters(), 0.1)
    scheduler = torch.optim.lr_scheduler.MultiStepLR(optimizer, [milestone])
    return {"model": model, "optimizer": optimizer, "scheduler": scheduler}


def go_on(objects):
    torch.manual_seed(0)
    for _ in range(2):
        train(objects["model"], objects["optimizer"], 1)
        objects["scheduler"].step()
    return objects


def plain():
    return network(body=nn.Linear(4, 4), norm=nn.BatchNorm1d(4), head=nn.Linear(4, 2))


@pytest.mark.parametrize("is_zip", [True, False])
def test_training_goes_on_from_a_torch_file(is_zip, tmp_path):
    old, new = go_on(training(nn.DataParallel(models.mixed()))), training(models.mixed())
    states = {name: each.state_dict() for name, each in old.items()}
    torch.save(states | {"epoch": 2}, tmp_path / "last", _use_new_zipfile_serialization=is_zip)
    assert Checkpoint(tmp_path / "last").load_into(new | {"epoch": 0})["epoch"] == 2
    os.truncate(tmp_path / "last", 0)  # Nothing that was loaded still maps the file.
    assert_same(go_on(old)["model"], go_on(new)["model"])


@needs_torch(2, 5)
def test_a_refused_torch_file_loads_by_either_advice(tmp_path):
    old, new, path = plain(), plain(), tmp_path / "run.ckpt"
    state = {f"net.{name}": each for name, each in old.state_dict().items()}
    torch.save({"state_dict": state, "args": argparse.Namespace(lr=1)}, path)
    rename = {"state_dict/net.": "model/"}
    with pytest.raises(UsageError, match=r"holds argparse\.Namespace.*safe_globals.*from_dict"):
        Checkpoint(path).load_into({"model": new}, rename=rename)
    with torch.serialization.safe_globals([argparse.Namespace]):
        Checkpoint(path).load_into({"model": new}, rename=rename)
    assert_same(old, new)
    trusted = Checkpoint.from_dict(torch.load(path, weights_only=False))
    assert_same(old, trusted.load_into({"model": plain()}, rename=rename)["model"])


def test_safetensors_load_from_a_file_or_its_directory(tmp_path):
    old = plain()
    safetensors.torch.save_model(old, tmp_path / "weights.safetensors")
    assert_same(old, Checkpoint(tmp_path / "weights.safetensors").load_into(plain()))
    assert_same(old, Checkpoint(tmp_path).load_into({"model": plain()})["model"])
    new = network(body=nn.Linear(4, 4), head=nn.Linear(4, 2))
    assert len(Checkpoint(tmp_path).load_into(new, strict=False).unexpected) == 5
    assert_same(old.head, new.head)
    safetensors.numpy.save_file({"w": np.ones(3)}, tmp_path / "other.safetensors")
    assert Checkpoint(tmp_path / "other.safetensors").load_into({"w": np.zeros(3)})["w"].all()
    with pytest.raises(UsageError, match=r"several files to load: other\.safetensors, weights"):
        Checkpoint(tmp_path).load_into(new)


def test_shards_load_with_a_tied_weight_left_out(tmp_path):
    def tied():
        model = network(embed=nn.Embedding(5, 4), body=nn.Linear(4, 4), head=nn.Linear(4, 5, False))
        model.head.weight = model.embed.weight
        return model

    old = tied()
    places = {"embed.weight": "1.safetensors", "body.weight": "2.safetensors"}
    places["body.bias"] = "2.safetensors"
    for file in set(places.values()):
        shard = {key: old.state_dict()[key] for key in places if places[key] == file}
        safetensors.torch.save_file(shard, tmp_path / file)
    (tmp_path / "model.safetensors.index.json").write_text(json.dumps({"weight_map": places}))
    assert_same(old, Checkpoint(tmp_path).load_into(tied()))
    untied = tied()
    untied.head.weight = nn.Parameter(torch.zeros(5, 4))
    assert Checkpoint(tmp_path).load_into(untied, strict=False).missing == ["head.weight"]
    (tmp_path / "2.safetensors").unlink()
    with pytest.raises(DamagedError, match=r"2\.safetensors, which is missing"):
        Checkpoint(tmp_path).load_into(tied())


@pytest.mark.slow(seconds=3)
@pytest.mark.filterwarnings("ignore:torch.distributed is")
@pytest.mark.parametrize("by_name", [True, False])
def test_training_goes_on_from_dcp(by_name, tmp_path):
    import torch.distributed.checkpoint as dcp
    from torch.distributed.checkpoint.state_dict import get_state_dict

    old, new = go_on(training(plain())), training(nn.DataParallel(plain()), milestone=9)
    states = {name: each.state_dict() for name, each in old.items()}
    if by_name:
        states["model"], states["optimizer"] = get_state_dict(old["model"], old["optimizer"])
    dcp.save({"app": states, "step": 2}, checkpoint_id=tmp_path)
    checkpoint = Checkpoint(tmp_path)
    assert checkpoint.load_into({"app": new, "step": 0})["step"] == 2

    if by_name:
        changed = training(network(first=nn.Linear(4, 4), out=nn.Linear(4, 2)))
        checkpoint.load_into(changed, strict=False, rename={"app/": "", "head": "out"})
        torch.testing.assert_close(
            dict(changed["optimizer"].state)[changed["model"].out.weight],
            old["optimizer"].state[old["model"].head.weight],
        )
        with pytest.raises(UsageError, match="its model must be in the tree too"):
            checkpoint.load_into({"app": {"optimizer": new["optimizer"]}})
    assert_same(go_on(old)["model"], go_on(new)["model"])
    os.truncate(next(tmp_path.glob("*.distcp")), 100)
    with pytest.raises(DamagedError, match="DCP cannot read"):
        checkpoint.load_into({"app": new})


def test_a_file_in_a_managers_checkpoint_is_verified_first(tmp_path):
    old = plain()
    with CheckpointManager(tmp_path / "run") as manager, manager.staging_dir() as directory:
        safetensors.torch.save_model(old, os.path.join(directory, "model.safetensors"))
        checkpoint = manager.save(Checkpoint(directory))
    assert_same(old, checkpoint.load_into(plain()))
    flip_last_byte(tmp_path / checkpoint.path / "model.safetensors")
    with pytest.raises(DamagedError, match="checksum"):
        checkpoint.load_into(plain())


def test_a_file_that_cannot_be_read_is_named(tmp_path):
    path, model = tmp_path / "file", plain()
    torch.save(model.state_dict(), path)
    whole = path.read_bytes()
    torch.save(torch.ones(1), path)
    for contents, kind, words in [
        (path.read_bytes(), UsageError, "holds a Tensor"),
        (whole[:-50], DamagedError, "torch.load cannot read"),
        (safetensors.torch.save(model.state_dict())[:-5], DamagedError, "safetensors cannot read"),
        (b"version https://git-lfs.github.com/spec/v1", UsageError, "git lfs pull"),
        (b"", UsageError, "neither"),
    ]:
        path.write_bytes(contents)
        with pytest.raises(kind, match=words):
            Checkpoint(path).load_into(model)
    for use in (Checkpoint.to_dict, Checkpoint.to_bytes, lambda each: each.set_metadata({})):
        with pytest.raises(UsageError, match="only load_into reads"):
            use(Checkpoint(path))
    with pytest.raises(UsageError, match="is a file"):
        Checkpoint.from_directory(path)
    with pytest.raises(UsageError, match="holds files, not a dict"):
        Checkpoint(tmp_path).load_into(model)
