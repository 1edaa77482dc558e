import itertools
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import ray

from waypost import Checkpoint, CheckpointManager, UsageError, WaypostError

pytestmark = pytest.mark.xdist_group("object store")


def start_ray():
    ray.init(address="local", num_cpus=1, include_dashboard=False, object_store_memory=100 << 20)


@pytest.fixture(scope="module")
def object_store():
    start_ray()
    yield
    ray.shutdown()


def through_ref(checkpoint):
    return Checkpoint.from_object_ref(checkpoint.to_object_ref())


def chains(tmp_path):
    places = (tmp_path / f"copy_{number}" for number in itertools.count())
    steps = [
        through_ref,
        lambda each: Checkpoint.from_dict(each.to_dict()),
        lambda each: Checkpoint.from_bytes(each.to_bytes()),
        lambda each: Checkpoint.from_directory(each.to_directory(next(places))),
        lambda each: Checkpoint.from_uri(each.to_uri(next(places).as_uri())),
    ]
    return [(before, through_ref, after) for before, after in itertools.product(steps, repeat=2)]


def tree_of(directory):
    return {
        path.relative_to(directory): path.is_file() and (path.read_bytes(), path.stat().st_mode)
        for path in Path(directory).rglob("*")
    }


def test_any_chain_gives_back_the_dict(object_store, tmp_path):
    import torch

    tied = torch.arange(6, dtype=torch.bfloat16)
    eighths = torch.ones(3).to(torch.float8_e4m3fn)
    data = {"a": tied, "b": tied, "f8": eighths, "array": np.arange(1e5), 7: (b"x", None, {1, 2})}
    for chain in chains(tmp_path):
        checkpoint = Checkpoint.from_dict(data)
        checkpoint.set_metadata({"note": 1})
        checkpoint.set_preprocessor(range(3))
        for step in chain:
            checkpoint = step(checkpoint)
        loaded = checkpoint.to_dict()
        assert list(loaded) == list(data) and loaded[7] == data[7]
        assert torch.equal(loaded["a"], tied) and loaded["a"].data_ptr() == loaded["b"].data_ptr()
        assert loaded["f8"].dtype == eighths.dtype and loaded["f8"].float().tolist() == [1] * 3
        assert np.array_equal(loaded["array"], data["array"]) and loaded["array"].flags.writeable
        assert (checkpoint.get_metadata(), checkpoint.get_preprocessor()) == ({"note": 1}, range(3))


def test_any_chain_gives_back_the_tree(object_store, tmp_path):
    source = tmp_path / "source"
    (source / "inner" / "empty").mkdir(parents=True)
    (source / "inner" / "run.sh").write_text("echo")
    (source / "inner" / "run.sh").chmod(0o755)
    for number, chain in enumerate(chains(tmp_path)):
        checkpoint = Checkpoint.from_directory(source)
        for step in chain:
            checkpoint = step(checkpoint)
        assert tree_of(checkpoint.to_directory(tmp_path / f"end_{number}")) == tree_of(source)


def test_a_reference_outlives_changes_to_its_source(object_store, tmp_path):
    weights = np.zeros(50_000)
    ref = Checkpoint.from_dict({"weights": weights}).to_object_ref()
    weights += 1
    with CheckpointManager(tmp_path / "store") as manager:
        manager.save(Checkpoint.from_object_ref(ref))
        manager.wait()
        assert not manager.latest().to_dict()["weights"].any()


def test_a_task_reads_one_and_returns_another(object_store):
    @ray.remote
    def double(refs):
        weights = Checkpoint.from_object_ref(refs[0]).to_dict()["weights"]
        return Checkpoint.from_dict({"weights": 2 * weights}).to_dict()

    ref = Checkpoint.from_dict({"weights": np.arange(3)}).to_object_ref()
    assert list(ray.get(ref)) == ["weights"]
    doubled = Checkpoint.from_object_ref(double.remote([ref]))
    assert doubled.to_dict()["weights"].tolist() == [0, 2, 4]


def test_a_reference_is_returned_as_it_is_until_the_checkpoint_changes(object_store):
    checkpoint = Checkpoint.from_object_ref(ref := ray.put({"step": 3}))
    assert checkpoint.to_object_ref() is ref
    checkpoint.set_metadata({"note": 1})
    assert through_ref(checkpoint).get_metadata() == {"note": 1}
    assert ray.get(ref) == {"step": 3}


def test_what_is_not_a_checkpoint_is_named(object_store):
    @ray.remote
    def fail():
        raise KeyError("no model")

    with pytest.raises(UsageError, match=r"takes a ray\.ObjectRef, not a dict"):
        Checkpoint.from_object_ref({"step": 3})
    with pytest.raises(UsageError, match="holds a list"):
        Checkpoint.from_object_ref(ray.put([1]))
    with pytest.raises(UsageError, match="holds an empty dict"):
        Checkpoint.from_object_ref(ray.put({}))
    with pytest.raises(WaypostError, match="no model"):
        Checkpoint.from_object_ref(fail.remote())


def test_a_checkpoint_outlives_the_ray_that_it_came_from(object_store):
    checkpoint = through_ref(Checkpoint.from_dict({"weights": np.arange(1e5)}))
    ray.shutdown()
    for call in (checkpoint.to_object_ref, lambda: Checkpoint.from_object_ref(None)):
        with pytest.raises(UsageError, match=r"Call ray\.init"):
            call()
    assert not ray.is_initialized()
    start_ray()
    assert through_ref(checkpoint).to_dict()["weights"][-1] == 99_999


def test_ray_is_imported_only_when_it_is_needed():
    program = """
import sys, waypost, waypost.tune
checkpoint = waypost.Checkpoint.from_dict({"step": 3})
assert "ray" not in sys.modules
sys.modules["ray"] = None
checkpoint.to_object_ref()
"""
    ran = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert "UsageError: Checkpoint.to_object_ref needs Ray. Run `pip install ray`" in ran.stderr
