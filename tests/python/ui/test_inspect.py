import json
import math
import os

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from support.cli_helpers import as_json, complaint, printed, waypost_says
from support.helpers import flip_last_byte, of
from waypost import CheckpointManager


class Trap:
    """Unpickling it makes a directory."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return os.mkdir, (self.path,)


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def by_name(found):
    return {each["name"]: each for each in found["entries"]}


def differences(*arguments):
    return json.loads(waypost_says("diff", *arguments, "--json", code=1).stdout)


def rows(output):
    return [" ".join(line.split()) for line in output.splitlines()]


def test_inspect_gives_the_tree_and_counts_what_is_not_finite():
    embedding = np.zeros((300, 400), "f4")
    embedding[0, 0], embedding[-1, -2:] = math.nan, (math.inf, -math.inf)
    model = {"embedding": embedding, "head": embedding, "count": np.arange(3)}
    others = {
        "half": np.array([1, math.inf], "f2"),
        "brain": np.array([math.nan], ml_dtypes.bfloat16),
        "eight": np.array([448, math.nan], ml_dtypes.float8_e4m3fn),
        "complex": np.complex64([complex(math.nan, math.inf), complex(0, math.inf)]),
        "four": np.ones(2, ml_dtypes.float4_e2m1fn),
    }
    with CheckpointManager("run") as manager:
        state = of(model=model, others=others, betas=(0.9, 0.99), trap=Trap("sprung"))
        path = manager.save(state, {"loss": 0.25}, step=40).path
    found = as_json("inspect", path)
    entries = by_name(found)
    assert (found["step"], found["metrics"]) == (40, {"loss": 0.25})
    assert entries["model/embedding"] == {
        "name": "model/embedding",
        "path": ["model", "embedding"],
        "kind": "tensor",
        "dtype": "float32",
        "shape": [300, 400],
        "bytes": 480_000,
        "slices": 1,
        "nan": 1,
        "infinite": 2,
        "tied_to": None,
    }
    counts = [[entries[f"others/{name}"][kind] for kind in ("nan", "infinite")] for name in others]
    assert counts == [[0, 1], [1, 0], [1, 0], [1, 1], [0, 0]]
    assert entries["betas"]["value"] == [0.9, 0.99] and entries["trap"]["kind"] == "pickle"
    shown = rows(printed("inspect", path))
    assert shown[0].endswith(": step 40, loss=0.25")
    assert "embedding float32 [300, 400] 468.8 KiB 1 NaN, 2 inf" in shown
    assert "head float32 [300, 400] tied to model/embedding 1 NaN, 2 inf" in shown
    assert "In all: 7 tensors of 468.8 KiB, with 4 NaN, 4 inf, and 0 other files." in shown
    assert list(by_name(as_json("inspect", path, "--key", "model/count"))) == ["model/count"]
    assert "Did you mean 'model'" in complaint("inspect", path, "--key", "modle")
    assert "They hold the same." in printed("diff", path, path)
    assert not os.path.exists("sprung")


def test_thousands_of_tensors_take_a_few_rows():
    model = {
        f"layers.{i}.experts.{k}.{name}": np.full(2, 1.0)
        for i in range(40)
        for k in range(32)
        for name in ("up", "down")
    }
    moments = {i: {"mean": np.zeros(1 + i % 3)} for i in range(99)}
    of(model=model, adam={"state": moments}).to_directory("a")
    changed = {name: each * 2 for name, each in model.items()}
    changed["layers.17.experts.3.up"][0] = math.nan
    of(model=changed, adam={"state": moments}).to_directory("b")
    shown = rows(printed("inspect", "b"))
    assert len(shown) < 15 and shown[-1] == "model/layers.17.experts.3.up 1 NaN"
    assert "layers.{0..39}.experts.{0..31}.up (1280) float64 [2] 20.0 KiB 1 NaN" in shown
    assert "state/{0..98}/mean (99) float64 3 shapes 1.5 KiB" in shown
    assert len(rows(printed("inspect", "b", "--all"))) > 2560
    shown = rows(waypost_says("diff", "a", "b", code=1).stdout)
    assert len(shown) < 40 and shown[4] == "model/layers.17.experts.3.up 2 of 2 1 1 1"
    assert len(rows(waypost_says("diff", "a", "b", "--all", code=1).stdout)) > 2560


def test_diff_names_each_kind_of_change_and_measures_tensors():
    weights = np.random.default_rng(0).normal(size=200_000).astype("f4")
    moved = weights.copy()
    moved[[5, -1]] += np.float32([0.5, -2])
    same = {"nan": np.float32([math.nan]), "loss": math.nan, "none": np.zeros((0, 2))}
    pairs = {
        "weights": (weights, moved),
        "zero": (np.float32([0.0]), np.float32([-0.0])),
        "count": (np.int64([2**60]), np.int64([2**60 + 1])),
        "shape": (np.ones((2, 3)), np.ones((3, 2))),
        "dtype": (np.float32([1, 1.0001]), np.float16([1, 1.0001])),
        "value": (1, 1.0),
        "kind": (None, np.ones(1)),
        "object": (Trap("sprung"), Trap("sprang")),
    }
    of(same=same, old=1, **{name: pair[0] for name, pair in pairs.items()}).to_directory("a")
    of(same=same, new=1, **{name: pair[1] for name, pair in pairs.items()}).to_directory("b")
    entries = by_name(differences("a", "b"))
    assert {name: each["change"] for name, each in entries.items()} == {
        **dict.fromkeys(("weights", "zero", "count", "object"), "contents"),
        **{name: name for name in ("shape", "dtype", "value", "kind")},
        "old": "removed",
        "new": "added",
    }
    gap = moved.astype("f8") - weights
    assert (entries["weights"]["differing"], entries["weights"]["elements"]) == (2, 200_000)
    assert entries["weights"]["largest"] == abs(gap).max()
    expected = np.linalg.norm(gap) / np.linalg.norm(weights.astype("f8"))
    assert entries["weights"]["relative"] == pytest.approx(expected, rel=1e-9)
    assert entries["dtype"]["differing"] == 1
    shown = rows(waypost_says("diff", "a", "b", code=1).stdout)
    assert {"shape shape float64[2, 3] float64[3, 2]", "new only in B 1"} <= set(shown)
    assert as_json("diff", "a", "b", "--key", "same")["same"]
    assert sorted(os.listdir()) == ["a", "b"]


def test_plain_files_and_the_tensors_in_them_are_shown_and_compared(tmp_path):
    for name, value in (("a", 1.0), ("b", math.inf)):
        (tmp_path / name / "inner").mkdir(parents=True)
        safetensors.numpy.save_file({"w": np.float32([2, value])}, f"{name}/inner/m.safetensors")
        (tmp_path / name / "notes.txt").write_text(name)
        (tmp_path / name / "same.txt").write_text("same")
    (tmp_path / "b/extra").touch()
    found = as_json("inspect", "b")
    assert by_name(found)["inner/m.safetensors/w"]["infinite"] == 1 and len(found["files"]) == 4
    found = differences("a", "b")
    assert {each["path"]: each["change"] for each in found["files"]} == {
        "inner/m.safetensors": "contents",
        "notes.txt": "contents",
        "extra": "added",
    }
    alone = differences("a/inner/m.safetensors", "b/inner/m.safetensors")
    assert by_name(alone)["w"]["non_finite"] == found["entries"][0]["non_finite"] == 1
    whole = (tmp_path / "a/inner/m.safetensors").read_bytes()
    for length in (0, 7, 20, len(whole) - 1):
        (tmp_path / "cut.safetensors").write_bytes(whole[:length])
        assert "not a sound safetensors file" in complaint("inspect", "cut.safetensors", code=4)


def test_the_wrong_directory_and_damage_are_named(tmp_path):
    with CheckpointManager("run") as manager:
        for _ in range(2):
            manager.save(of(counts=np.arange(5)))
            manager.wait()
    first, newest = "run/checkpoint_000000", "run/checkpoint_000001"
    assert f"the newest, {newest}" in complaint("inspect", "run")
    assert f"the newest, {newest}" in complaint("diff", first, "run/")
    assert "does not exist" in complaint("inspect", "absent")
    flip_last_byte(tmp_path / newest / "state-00000.safetensors")
    for command in (["inspect"], ["diff", first]):
        assert "does not match its checksum" in complaint(*command, newest, code=4)
    os.remove(f"{first}/waypost-manifest.json")
    assert "its manifest is missing" in complaint("inspect", first, code=4)


def test_names_and_values_reach_the_terminal_as_text():
    for name in "ab":
        unsafe = f"{name}\x1b]0;title\x07\nrow\udcff"
        with CheckpointManager(name) as manager:
            state = of(**{unsafe: {unsafe: np.float32([math.nan])}, "text": unsafe})
            manager.save(state, {unsafe[:-1]: unsafe})
    a, b = (f"{name}/checkpoint_000000" for name in "ab")
    for output in (printed("inspect", a), waypost_says("diff", a, b, code=1).stdout):
        assert "title" in output and "\x1b" not in output and "\x07" not in output
        assert "\nrow" not in output


def test_none_is_compared_and_a_checkpoint_is_exported_by_its_path():
    of(best=None, model={"w": np.ones(2)}).to_directory("a")
    of(best=1, model={"_orig_mod.w": np.ones(2)}).to_directory("b")
    waypost_says("diff", "a", "a")
    assert [each["change"] for each in differences("a", "b")["entries"]] == ["value"]
    waypost_says("export", "b", "-o", "b.safetensors", "--key", "model")
    assert list(safetensors.numpy.load_file("b.safetensors")) == ["w"]
    assert "is one checkpoint" in complaint("export", "b", "-o", "b.csv")
