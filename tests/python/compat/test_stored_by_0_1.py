"""Every release opens what 0.1 stored. If one of these fails, mend the code and not the data."""

import json
import math
import shutil
from pathlib import Path

import numpy as np
import pytest

import waypost
from releases.v0_1 import contents
from support.cli_helpers import waypost_says
from support.helpers import flip_last_byte, history, needs_torch, stored
from waypost import Checkpoint, CheckpointManager, tune

DATA = Path(contents.__file__).with_name("data")
EXPECTED = json.loads((DATA / "expected.json").read_text())
EXPERIMENTS = ["half_done", "ended", *(f"killed/{name}" for name in contents.POLICIES)]


@pytest.fixture
def copy_of(tmp_path):
    """Even a reader leaves leases."""
    return lambda name: shutil.copytree(DATA / name, tmp_path / name)


def exactly(value):
    """Equal only if the types are too, and every bit."""
    if isinstance(value, dict):
        members = [(key, exactly(member)) for key, member in value.items()]
        return type(value), members, getattr(value, "__dict__", None)
    if isinstance(value, list | tuple):
        return type(value), [exactly(member) for member in value]
    if hasattr(value, "requires_grad"):
        import torch

        data = value.detach().view(torch.uint8).tolist()
        return type(value), value.dtype, value.shape, value.requires_grad, data
    if hasattr(value, "tobytes"):
        is_weak = getattr(value, "weak_type", False)
        return type(value), value.dtype, value.shape, is_weak, value.tobytes()
    return type(value), repr(value)


def rounded(summary):
    """A draw goes through the C library's exp and log, whose last bit may differ."""
    return json.loads(json.dumps(summary), parse_float=lambda text: f"{float(text):.10g}")


def test_plain_values_and_arrays(copy_of):
    data = Checkpoint(copy_of("checkpoints/plain")).to_dict()
    assert exactly(data) == exactly(contents.plain_values())
    assert data["tied"][0] is data["tied"][1]


@needs_torch(2, 8)  # The checkpoint has dtypes that came with that release.
def test_torch_tensors(copy_of):
    data = Checkpoint(copy_of("checkpoints/torch")).to_dict()
    assert exactly(data) == exactly(contents.torch_values())


@pytest.mark.slow
def test_jax_arrays_and_small_floats(copy_of):
    import jax

    data, expected = Checkpoint(copy_of("checkpoints/jax")).to_dict(), contents.jax_values()
    assert data.pop("key") == expected.pop("key")
    assert isinstance(data["array"], jax.Array)
    assert exactly(data) == exactly(expected)


def test_a_sharded_checkpoint_loads_whole(copy_of):
    data = Checkpoint(copy_of("checkpoints/sharded")).to_dict()
    whole = np.arange(15.0).reshape(3, 5).tolist()
    state = {key: tensor.tolist() for key, tensor in data["state"].items()}
    assert state == {"rows": whole, "columns": whole, "copied": whole}


def test_the_bytes_form_with_metadata_and_a_preprocessor():
    checkpoint = Checkpoint.from_bytes((DATA / "checkpoints/bytes.tar").read_bytes())
    expected = {"step": 3, "weights": np.arange(6.0).reshape(2, 3)}
    assert exactly(dict(checkpoint.to_dict())) == exactly(expected)
    assert checkpoint.get_metadata() == contents.METADATA
    assert checkpoint.get_preprocessor() == contents.PREPROCESSOR


def test_a_manager_has_its_checkpoints_settings_and_pin_and_saves_on(copy_of, tmp_path):
    with CheckpointManager(path := copy_of("manager")) as manager:
        assert exactly(manager.latest().to_dict()) == exactly(
            {"step": 3, "loss": 0.75, "frozen": contents.FROZEN}
        )
        assert manager.best().to_dict()["step"] == 2
        (pinned, its_metrics), (_, best_metrics) = manager.best_checkpoints()
        assert (its_metrics, best_metrics) == ({"loss": 0.9}, {"loss": 0.25})
        files = Path(pinned.to_directory(tmp_path / "files"))
        assert (files / "nested/notes.txt").read_text() == "Kept by a pin.\n"
        assert (files / "empty").is_dir()
        manager.save(Checkpoint.from_dict({"step": 4, "loss": 0.125, "frozen": contents.FROZEN}))
    assert stored(path) == ["checkpoint_000000", "checkpoint_000004"]
    assert exactly(manager.best().to_dict()["frozen"]) == exactly(contents.FROZEN)


@pytest.mark.parametrize("name", EXPERIMENTS)
def test_an_experiment_verifies_until_a_bit_is_flipped(name, copy_of):
    experiment = waypost.open_experiment(path := copy_of(name))
    assert experiment.verify() == []
    waypost_says("status", path)
    flip_last_byte(min(path.glob("trials/*/checkpoint_*/waypost-manifest.json")))
    assert len(experiment.verify()) == 1


def test_the_ended_experiment_reads_without_its_code(copy_of):
    results = waypost.open_experiment(copy_of("ended")).results()
    assert [history(each, "total") for each in results] == [[0.5, 1, 1.5], [0.25, 0.5, 0.75]]
    best = results.get_best_result()
    assert Path(best.path).name == "rate_0.5"
    assert best.metrics["nested"] == {"limit": math.inf}
    assert best.checkpoint.to_dict() == {"total": 1.5}
    config = dict(best.config)
    assert repr(config.pop("kind")) == "<class 'fractions.Fraction'>"
    assert exactly(config) == exactly(
        {"rate": 0.5, "shape": (2, b"\xff"), "weights": np.array([0, 0.5])}
    )


def test_the_ended_experiment_trains_further_with_its_callbacks_state(copy_of):
    experiment = waypost.open_experiment(path := copy_of("ended"))
    experiment.extend(experiment.trials[1], iterations=4)
    results = contents.ended_search(path, callback := contents.CountsResults()).fit()
    assert history(results[1], "total") == [0.25, 0.5, 0.75, 1]
    assert callback.count == 7


@pytest.mark.slow
@pytest.mark.parametrize("with_settings", [True, False])
def test_the_half_done_experiment_runs_to_the_end_that_its_seed_gives(with_settings, copy_of):
    experiment = waypost.open_experiment(path := copy_of("half_done"))
    assert contents.summary(experiment) == EXPECTED["half_done"]["stored"]
    assert "ValueError: The loss has diverged." in str(experiment.results().errors[0])
    assert ["pinned" in each.reason for each in experiment.gc(dry_run=True)].count(True) == 1
    experiment.resume()
    experiment.retry()
    tuner = (
        contents.half_done_search(path)
        if with_settings
        else tune.Tuner.restore(path, contents.train)
    )
    tuner.fit()
    assert rounded(contents.summary(experiment)) == rounded(EXPECTED["half_done"]["resumed"])
    assert experiment.verify() == []


@pytest.mark.parametrize("name", contents.POLICIES)
def test_a_killed_search_goes_on_under_its_scheduler_and_searcher(name, copy_of):
    experiment = waypost.open_experiment(path := copy_of(f"killed/{name}"))
    assert contents.summary(experiment) == EXPECTED[name]["stored"]
    results = contents.killed_search(path).fit()
    assert (len(results), results.num_terminated) == (3, 3)
    # What a fitted model proposes next may improve from release to release.
    if name not in ("promotion_tpe", "pb2"):
        assert rounded(contents.summary(experiment)) == rounded(EXPECTED[name]["resumed"])
