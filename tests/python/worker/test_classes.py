import os
from pathlib import Path

import numpy as np
import pytest

from support.helpers import history, stored
from waypost import Checkpoint, WaypostError, tune
from waypost._util.errors import UsageError
from waypost.tune.utils import validate_save_restore


class Walker(tune.Trainable):
    def setup(self, config):
        self.position = np.zeros(3)

    def step(self):
        self.position += np.random.rand(3)
        if self.iteration == self.config.get("dies_at") and self.config["first_time"]():
            os._exit(1)
        return {"distance": float(self.position.sum())}

    def save_checkpoint(self, directory):
        return {"position": self.position}

    def load_checkpoint(self, state):
        self.position = state["position"]


class WithFiles(tune.Trainable):
    def step(self):
        return {}

    def save_checkpoint(self, directory):
        Path(directory, f"step_{self.iteration}").touch()

    def load_checkpoint(self, directory):
        self.found = sorted(path.name for path in Path(directory).glob("step_*"))


@pytest.fixture(autouse=True)
def home(monkeypatch, tmp_path):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))


def test_a_crashed_class_goes_on_as_if_unbroken(fit, first_time):
    options = {"stop": {"training_iteration": 6}, "seed": 0}
    (unbroken,) = fit(Walker, name="unbroken", **options)
    (crashed,) = fit(
        Walker,
        {"dies_at": 3, "first_time": first_time},
        failure_config=tune.FailureConfig(1),
        checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=2),
        **options,
    )
    assert crashed.metrics["iterations_since_restore"] == 4
    assert history(crashed, "distance") == history(unbroken, "distance")
    assert list(Path(crashed.checkpoint.path).glob("*.safetensors"))
    assert crashed.checkpoint.to_dict()["position"].sum() == crashed.metrics["distance"]


def test_restoring_from_bytes_can_be_repeated_and_leaves_no_files(tmp_path):
    source, target = WithFiles(), WithFiles()
    source.train()
    first = source.save_to_object()
    source.train()
    second = source.save_to_object()
    for packed, iteration in [(second, 2), (first, 1), (first, 1), (second, 2)]:
        target.restore_from_object(packed)
        assert (target.iteration, target.found) == (iteration, [f"step_{iteration}"])
    source.stop()
    target.stop()
    assert os.listdir(tmp_path / "home" / "waypost_results") == []


def test_bytes_of_a_dict_are_a_copy_and_a_checkpoint():
    walker = Walker()
    distance = walker.train()["distance"]
    packed = walker.save_to_object()
    walker.train()
    assert Checkpoint.from_bytes(packed).to_dict()["position"].sum() == distance
    assert validate_save_restore(Walker)
    with pytest.raises(WaypostError):
        walker.restore_from_object(packed[: len(packed) // 3])
    assert walker.iteration == 2


@pytest.mark.slow
@pytest.mark.parametrize("kind", [Walker, WithFiles])
def test_a_preprocessor_is_stored_with_each_checkpoint(kind, fit, tmp_path):
    config = {"preprocessor": str.upper}
    (result,) = fit(
        kind,
        config,
        stop={"training_iteration": 2},
        checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=1),
    )
    alone = kind(config)
    checkpoints = [checkpoint for checkpoint, _ in result.best_checkpoints]
    checkpoints += [alone.save().checkpoint, Checkpoint.from_bytes(alone.save_to_object())]
    assert [each.get_preprocessor()("a") for each in checkpoints] == ["A"] * 4


@pytest.mark.parametrize(("can_reset", "setups"), [(True, 1), (False, 3)])
def test_a_reused_instance_is_reset_or_replaced_and_cleaned_up(can_reset, setups, fit, tmp_path):
    class Noting(tune.Trainable):
        def note(self, what):
            with open(tmp_path / "calls", "a") as file:
                print(what, file=file)

        def setup(self, config):
            self.note("setup")

        def step(self):
            return {"seen": [self.config["x"], self.iteration, self.trial_id], "done": True}

        def reset_config(self, config):
            return can_reset

        def cleanup(self):
            self.note("cleanup")

    space = {"x": tune.grid_search([0, 1, 2])}
    results = fit(Noting, space, reuse_actors=True, max_concurrent_trials=1)
    for x, result in enumerate(results):
        assert result.metrics["seen"] == [x, 0, result.metrics["trial_id"]]
    assert (tmp_path / "calls").read_text().split() == ["setup", "cleanup"] * setups


def test_setup_may_change_its_config_and_a_subclass_may_use_plain_private_names():
    class Greedy(Walker):
        def setup(self, config):
            self.position, self._totals = np.zeros(3), config["optimizer"].pop("name")

        def _load(self):
            raise AssertionError

    assert validate_save_restore(Greedy, {"optimizer": {"name": "sgd"}})


def test_a_class_asks_for_its_own_resources(fit):
    class Wide(tune.Trainable):
        @classmethod
        def default_resource_request(cls, config):
            return tune.PlacementGroupFactory([{"CPU": config["cpus"]}])

        def step(self):
            return {"granted": self.trial_resources.required_resources, "done": True}

    (result,) = fit(Wide, {"cpus": 2})
    assert (result.metrics["granted"], stored(result.path)) == ({"CPU": 2}, [])


@pytest.mark.slow
@pytest.mark.parametrize(
    ("members", "cause"),
    [
        ({"step": lambda self: 3}, "must return a dict"),
        ({"step": lambda self: tune.report({})}, "are for functions"),
        (
            {"save_checkpoint": lambda self, directory: directory + "/../file"},
            "path that begins",
        ),
    ],
)
def test_a_misused_class_is_told_what_to_do(members, cause, fit):
    (result,) = fit(type("Bad", (Walker,), members), stop={"training_iteration": 1})
    assert cause in str(result.error)


def test_what_cannot_run_is_refused_at_once(fit):
    with pytest.raises(UsageError, match="not an instance"):
        fit(Walker())
    with pytest.raises(UsageError, match="to define save_checkpoint"):
        fit(tune.Trainable, checkpoint_config=tune.CheckpointConfig(checkpoint_frequency=1))
