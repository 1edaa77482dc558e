import collections
import datetime
import json
import os
import resource
import tempfile
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
import xxhash

from support.helpers import flip_last_byte, history, stored
from waypost import Checkpoint, DamagedError, StorageError, UsageError, tune

pytestmark = pytest.mark.usefixtures("pickled_by_value")


def saves_scores(config):
    for step, score in enumerate(config["scores"], 1):
        tune.report({"score": score}, checkpoint=Checkpoint.from_dict({"step": step}))


def test_a_dict_comes_back_as_it_was(tmp_path):
    shared = np.arange(4)
    data = {
        "arrays": [np.ones((2, 3), "f2").T, np.zeros((0, 2)), np.array(True), np.array(["text"])],
        "scalars": (np.float32(1.5), 2**100, float("inf"), None, "\udc80é", b"\0" * 5000),
        "keys": {1: "a", (2, 3): "b", None: {"$tensor": 0}},
        "a.b": shared,
        "a": {"b": np.arange(2), "tied": shared},
        "ordered": collections.OrderedDict(z=1, y=2),
        "pickled": [datetime.date(2020, 1, 1), {1}],
    }
    loaded = Checkpoint(Checkpoint.from_dict(data).to_directory(tmp_path / "c")).to_dict()
    assert repr(loaded) == repr(data)
    assert loaded["a"]["tied"] is loaded["a.b"]
    assert loaded["a.b"].flags.writeable


def test_torch_tensors_come_back_as_they_were(tmp_path):
    import torch

    module = torch.nn.BatchNorm1d(2)
    data = {
        "module": module.state_dict(),
        "parameter": module.weight,
        "views": [torch.arange(6.0).view(2, 3).T, torch.ones(1).expand(3), torch.arange(9)[4:6]],
        "dtypes": [torch.ones(2, dtype=t) for t in (torch.bfloat16, torch.bool, torch.complex128)],
        "odd": [torch.tensor([1j]).conj(), torch.empty(0, 2), torch.eye(2).to_sparse()],
    }
    loaded = Checkpoint(Checkpoint.from_dict(data).to_directory(tmp_path / "c")).to_dict()
    assert repr(loaded) == repr(data)
    assert loaded["module"]._metadata == data["module"]._metadata


def test_stock_libraries_read_and_verify_a_checkpoint(fit):
    def train(config):
        state = {
            "model": {"big": np.arange(100_000.0), "flag": np.ones(3, "u1")},
            "bias": np.ones(2),
        }
        tune.report({"score": 7}, checkpoint=Checkpoint.from_dict(state))

    directory = Path(fit(train, {"lr": 0.5})[0].checkpoint.path)
    manifest = json.loads((directory / "waypost-manifest.json").read_text())
    assert (manifest["about"]["config"], manifest["about"]["metrics"]["score"]) == ({"lr": 0.5}, 7)
    tensors = {}
    for entry in manifest["files"]:
        assert xxhash.xxh3_128_hexdigest((directory / entry["path"]).read_bytes()) == entry["xxh3"]
        tensors.update(safetensors.numpy.load_file(directory / entry["path"]))
    assert {name: array.sum() for name, array in tensors.items()} == {
        "model.big": 4_999_950_000,
        "model.flag": 3,
        "bias": 2,
    }


@pytest.mark.slow
@pytest.mark.parametrize("cap", [None, 1_000_000, 1000], ids=["fits", "waits", "streams"])
def test_a_checkpoint_holds_the_state_at_its_report(fit, cap):
    def train(config):
        weights = np.zeros(100_000)
        checkpoint = Checkpoint.from_dict({"weights": weights})
        for step in range(8):
            weights[:] = step
            tune.report({"step": step}, checkpoint=checkpoint)
            weights[:] = -1

    results = fit(
        train, num_samples=2, checkpoint_config=tune.CheckpointConfig(max_memory_bytes=cap)
    )
    for result in results:
        saved = [set(checkpoint.to_dict()["weights"]) for checkpoint, _ in result.best_checkpoints]
        assert saved == [{step} for step in range(8)]


def test_a_directory_is_copied_before_report_returns(fit, tmp_path):
    source = tmp_path / "source"
    (source / "deep" / "empty").mkdir(parents=True)
    (source / "deep" / "run.sh").write_text("original")
    (source / "deep" / "run.sh").chmod(0o750)
    (source / os.fsdecode(b"\xff name")).symlink_to(source / "deep" / "run.sh")

    def train(config):
        checkpoint = Checkpoint.from_directory(source)
        checkpoint.set_metadata({"a": 1})
        tune.report({}, checkpoint=checkpoint)
        (source / "deep" / "run.sh").write_text("changed")

    checkpoint = fit(train)[0].checkpoint
    checkpoint.update_metadata({"b": 2})
    assert checkpoint.get_metadata() == {"a": 1, "b": 2}
    copy = Path(checkpoint.to_directory(tmp_path / "copy"))
    assert {p.relative_to(copy) for p in copy.rglob("*")} == {
        p.relative_to(source) for p in source.rglob("*")
    }
    assert (copy / os.fsdecode(b"\xff name")).read_text() == "original"
    assert (copy / "deep" / "run.sh").stat().st_mode & 0o777 == 0o750
    (copy / "deep" / "run.sh").write_text("private")
    with checkpoint.as_directory() as directory:
        assert Path(directory, "deep", "run.sh").read_text() == "original"
    with pytest.raises(UsageError, match="holds files, not a dict"):
        checkpoint.load_into({"model": None})


def test_saving_the_working_directory_does_not_nest_earlier_checkpoints(fit):
    def train(config):
        Path("model").write_text("weights")
        for _ in range(8):
            tune.report({}, checkpoint=Checkpoint.from_directory("."))

    saved = set(os.listdir(fit(train)[0].checkpoint.path))
    result_files = {"params.json", "result.json", "progress.csv"}
    assert saved - result_files == {"model", "waypost-manifest.json"}


def test_a_dict_checkpoint_reported_again_as_a_directory_is_still_a_dict(fit):
    def train(config):
        directory = Checkpoint.from_dict({"w": np.ones(3)}).to_directory("exported")
        Path(directory, "notes").write_text("added")
        tune.report({}, checkpoint=Checkpoint.from_directory(directory))

    checkpoint = fit(train)[0].checkpoint
    assert checkpoint.to_dict()["w"].sum() == 3
    assert Path(checkpoint.path, "notes").read_text() == "added"


def test_an_untracked_trial_keeps_all_numbered_by_count(fit):
    def train(config):
        for step in range(6):
            tune.report({}, checkpoint=Checkpoint.from_dict({"step": step}) if step % 2 else None)

    result = fit(train)[0]
    assert stored(result.path) == [f"checkpoint_00000{i}" for i in range(3)]
    assert result.metrics["checkpoint_dir_name"] == "checkpoint_000002"


@pytest.mark.parametrize(
    ("settings", "best", "kept"),
    [
        ((2,), [4, 5], 2),
        ((2, "score"), [3, 2], 3),
        ((1, "score", "min"), [5], 1),
        ((1, "x"), [5], 1),
    ],
)
def test_retention_keeps_the_best_and_the_newest(fit, settings, best, kept):
    space = {"scores": [0.5, 0.9, 0.6, float("nan"), 0.1]}
    result = fit(saves_scores, space, checkpoint_config=tune.CheckpointConfig(*settings))[0]
    pairs = [(c.to_dict()["step"], m["training_iteration"]) for c, m in result.best_checkpoints]
    assert pairs == [(step, step) for step in best]
    assert (result.checkpoint.to_dict()["step"], len(stored(result.path))) == (5, kept)


def test_the_best_checkpoint_can_be_chosen_afterwards(fit):
    result = fit(saves_scores, {"scores": [0.5, 0.9, 0.6]})[0]
    assert result.get_best_checkpoint("score", "max").to_dict() == {"step": 2}
    with pytest.raises(RuntimeError, match="Did you mean 'score'"):
        result.get_best_checkpoint("scores", "max")


def test_the_checkpoint_that_a_trial_resumed_from_outlasts_retention(fit, first_time):
    def train(config):
        saves_scores({"scores": range(1 if first_time() else 12)})
        return {"resumed": tune.get_checkpoint().to_dict()["step"]}

    result = fit(
        train,
        checkpoint_config=tune.CheckpointConfig(1),
        failure_config=tune.FailureConfig(1),
    )[0]
    assert (result.metrics["resumed"], len(stored(result.path))) == (1, 1)


def test_damage_is_named_on_every_way_of_loading(fit):
    def train(config):
        tune.report({}, checkpoint=Checkpoint.from_dict({"w": np.ones(3)}))

    checkpoint = fit(train)[0].checkpoint
    flip_last_byte(Path(checkpoint.path, "state-00000.safetensors"))
    for load in (checkpoint.to_dict, checkpoint.to_directory, checkpoint.as_directory().__enter__):
        with pytest.raises(DamagedError, match=r"state-00000\.safetensors"):
            load()


@pytest.mark.slow
@pytest.mark.parametrize("more_reports", [0, 10**9], ids=["at the end", "at the next report"])
def test_a_failed_background_write_fails_the_trial_and_keeps_the_older_one(fit, more_reports):
    def save(size):
        tune.report({"size": size}, checkpoint=Checkpoint.from_dict({"w": np.ones(size)}))

    def train(config):
        # The limit applies to shared memory too, so a large buffer is made before it is set.
        save(10_000_000)
        while not Path("checkpoint_000000").exists():
            tune.report({"size": 0})
        resource.prlimit(config["driver"], resource.RLIMIT_FSIZE, (50_000_000, limits[1]))
        save(1)
        save(9_000_000)
        for _ in range(more_reports):
            tune.report({"size": 0})

    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    one_buffer = tune.CheckpointConfig(max_memory_bytes=80_050_000)
    try:
        result = fit(train, {"driver": os.getpid()}, checkpoint_config=one_buffer)[0]
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert isinstance(result.error, StorageError)
    assert "File too large" in str(result.error)
    assert str(Path(result.path).parents[1]) in str(result.error)
    assert result.checkpoint.to_dict()["w"].size == 1
    assert 9_000_000 in history(result, "size")
    assert not list(Path(result.path).parent.parent.glob(".waypost-staging/*"))


@pytest.mark.slow
def test_no_checkpoint_bytes_go_to_the_temporary_directory(fit, tmp_path, monkeypatch):
    scratch = tmp_path / ("t" * 200)
    scratch.mkdir()
    monkeypatch.setenv("TMPDIR", str(scratch))
    monkeypatch.setattr(tempfile, "tempdir", None)  # It remembers the directory of its first use.
    untouched = scratch.stat().st_mtime_ns

    def train(config):
        tune.report({}, checkpoint=Checkpoint.from_dict({"w": np.ones(12_500_000)}))

    (result,) = fit(train, storage_path=tmp_path / ("s" * 200))
    assert result.checkpoint.to_dict()["w"].sum() == 12_500_000
    assert scratch.stat().st_mtime_ns == untouched


def test_what_cannot_be_saved_is_named(tmp_path):
    with pytest.raises(UsageError, match="'outer/0' cannot be saved"):
        Checkpoint.from_dict({"outer": [(i for i in ())]}).to_directory(tmp_path / "a")
    cycle = {}
    cycle["again"] = cycle
    with pytest.raises(UsageError, match="contains itself"):
        Checkpoint.from_dict(cycle).to_directory(tmp_path / "b")
    with pytest.raises(UsageError, match="does not exist"):
        Checkpoint.from_directory(tmp_path / "absent")
    (tmp_path / "c").mkdir()
    (tmp_path / "c" / "loop").symlink_to(tmp_path / "c")
    with pytest.raises(UsageError, match="links back"):
        Checkpoint.from_directory(tmp_path / "c").to_directory(tmp_path / "d")
