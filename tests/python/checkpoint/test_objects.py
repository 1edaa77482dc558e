"""Objects in a checkpoint's dict: their classes, their links, and loading into them."""

import collections
import dataclasses
import enum
import random

import numpy as np
import pytest
import torch

from waypost import Checkpoint, UsageError


def stored(**data):
    return Checkpoint.from_bytes(Checkpoint.from_dict(data).to_bytes())


class Box:
    def __init__(self, **attributes):
        vars(self).update(attributes)


def test_a_loaded_optimizer_trains_the_loaded_model():
    model = torch.nn.Linear(2, 1)
    optimizer = torch.optim.SGD(model.parameters(), 0.1)
    schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1)
    loaded = stored(model=model, inner={"o": optimizer, "s": schedule}, bias=model.bias).to_dict()
    assert loaded["inner"]["o"].param_groups[0]["params"][0] is loaded["model"].weight
    assert loaded["inner"]["s"].optimizer is loaded["inner"]["o"]
    assert loaded["bias"] is loaded["model"].bias


def test_an_array_in_an_object_is_stored_once_and_outside_the_pickle():
    weights = np.random.default_rng(0).random(100_000)
    checkpoint = stored(box=Box(weights=weights), weights=weights)
    assert len(checkpoint.to_bytes()) < 1.1 * weights.nbytes
    loaded = checkpoint.to_dict()
    assert loaded["box"].weights is loaded["weights"]
    assert np.array_equal(loaded["weights"], weights)


def test_a_class_is_stored_by_name_and_a_load_leaves_it_alone():
    table = [bytes(100_000)]

    class Counter:
        limit = 1

        def size(self):
            return len(table)

    checkpoint = stored(counter=Counter())
    assert len(checkpoint.to_bytes()) < 50_000
    Counter.limit = 2
    table.append(b"")
    loaded = checkpoint.to_dict()["counter"]
    assert (type(loaded), loaded.limit, loaded.size()) == (Counter, 2, 2)


def test_a_process_without_the_classes_gets_their_data_and_is_told(script, tmp_path):
    class Color(enum.IntEnum):
        RED = 3

    @dataclasses.dataclass
    class Plan:
        color: Color
        pair: tuple

        def describe(self): ...

    pair = collections.namedtuple("Pair", "left right")(1, 2)
    stored(plan=Plan(Color.RED, pair)).to_directory(tmp_path / "saved")
    reader = script("print(tune.Checkpoint('saved').to_dict()['plan'])")()
    output = reader.communicate()[0]
    assert "Plan(color=<Color.RED: 3>, pair=Pair(left=1, right=2))" in output
    assert output.count("not its methods") == 1


def test_load_into_changes_objects_in_place_at_any_depth():
    def build(value):
        inner = Box(queue=collections.deque([value], 5), seen={value}, mean=np.full(2, value))
        return Box(inner=[inner], count=value, model=torch.nn.Linear(2, 2))

    saved, live = build(7), build(0)
    saved.model.eval().bias.requires_grad_(False)
    held = {**vars(live.inner[0]), "model": live.model}
    stored(box=saved).load_into({"box": live})
    assert (list(held["queue"]), held["seen"], held["mean"].tolist()) == ([7], {7}, [7, 7])
    assert live.count == 7
    assert live.model is held["model"] and torch.equal(live.model.weight, saved.model.weight)
    assert not (live.model.training or live.model.bias.requires_grad)


def test_load_into_takes_a_whole_module_and_the_random_module():
    saved, live = torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)
    checkpoint, expected = stored(model=saved, python=random), random.random()
    checkpoint.load_into({"model": live, "python": random})
    assert torch.equal(live.weight, saved.weight)
    assert random.random() == expected


@pytest.mark.parametrize(
    ("saved", "live", "words"),
    [
        (Box(mean=np.ones(3)), Box(mean=np.zeros(2)), r"'x/mean' has the shape \(2,\)"),
        (torch.nn.Linear(3, 1), torch.nn.Linear(2, 1), "'x/weight' has the shape"),
        ([1], collections.deque(), "'x' is a deque, and in the checkpoint a list"),
        (Box(ids=map(int, [5])), Box(ids=(IDS := map(int, [0]))), "'x/ids' cannot be"),
    ],
)
def test_load_into_refuses_by_name_and_changes_nothing(saved, live, words):
    other = np.zeros(2)
    with pytest.raises(UsageError, match=words):
        stored(other=np.ones(2), x=saved).load_into({"other": other, "x": live})
    assert not other.any()


def test_a_tensor_without_memory_is_refused():
    freed = torch.ones(1000)
    view = freed[500:]
    freed.untyped_storage().resize_(0)
    for leaf in (freed, view, Box(tensor=freed), torch.nn.Parameter(view)):
        with pytest.raises(UsageError, match=r"'w' cannot be saved.*freed"):
            stored(w=leaf)
    with pytest.raises(UsageError, match="'w' cannot be loaded into"):
        stored(w=torch.ones(1000)).load_into({"w": freed})


@pytest.mark.filterwarnings("ignore:ComplexHalf")
def test_a_rare_dtype_and_a_tensors_attributes_come_back():
    half = torch.view_as_complex(torch.tensor([[1.0, 2.0]], dtype=torch.half))
    marked = torch.nn.Parameter(torch.ones(2))
    marked.lr_scale = 0.5
    loaded = stored(half=half, marked=marked).to_dict()
    assert torch.view_as_real(loaded["half"]).tolist() == [[1, 2]]
    assert loaded["marked"].lr_scale == 0.5
