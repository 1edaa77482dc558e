"""`load_into` with `strict=False` and `rename`, and across wrappers."""

import collections
import copy
import itertools

import numpy as np
import pytest
import torch
from torch import nn

from support import models
from support.helpers import needs_torch, of
from support.models import assert_same, network, train
from waypost import Checkpoint, CheckpointManager, LoadReport, UsageError


def saved(**data):
    states = {k: v.state_dict() if hasattr(v, "state_dict") else v for k, v in data.items()}
    return Checkpoint.from_bytes(of(**states).to_bytes())


def moment(optimizer, parameter):
    return optimizer.state[parameter]["exp_avg"]


@pytest.mark.slow(seconds=4)
@pytest.mark.parametrize(
    "build", [models.mixed, lambda: models.Residual(models.Residual(models.Versioned(4, 4)))]
)
def test_wrappers_make_no_difference_in_either_direction(build):
    with models.process_group():
        for before, after in itertools.product(models.WRAPPERS.values(), repeat=2):
            old, new = before(build()), after(build())
            saved(model=old).load_into({"model": new})
            assert_same(old, new)
            new = after(build())
            Checkpoint.from_dict(old.state_dict()).load_into(new)
            assert_same(old, new)


def test_wrappers_make_no_difference_to_a_dict_of_tensors_or_a_pickled_model():
    old, new = models.mixed().eval(), models.mixed()
    state = new.state_dict()
    keys = list(state)
    saved(model=nn.DataParallel(old)).load_into({"model": state})
    assert list(state) == keys
    assert_same(old, new)
    new = nn.DataParallel(models.mixed())
    of(model=old).load_into({"model": new})
    assert_same(old, new)
    assert not (new.training or new.module.body[2].training)


def test_a_layer_that_is_called_module_is_not_taken_for_a_wrapper():
    averaged = torch.optim.swa_utils.AveragedModel(nn.Linear(2, 2))
    with pytest.raises(UsageError, match="no 'model/weight'"):
        saved(model=averaged).load_into({"model": nn.Linear(2, 2)})
    with pytest.raises(UsageError, match=r"no 'model/module\.weight'"):
        saved(model=nn.Linear(2, 2)).load_into({"model": models.Residual(nn.Linear(2, 2))})
    plain = nn.Linear(2, 2)
    saved(model=averaged).load_into({"model": plain}, rename={"module.": "", "n_averaged": None})
    assert_same(averaged.module, plain)
    old, new = (models.Residual(network(**{name: nn.Linear(2, 2)})) for name in "ab")
    saved(model=old).load_into({"model": new}, rename=lambda name: name.replace("e.a", "e.b"))
    assert_same(old, new)


def test_a_partial_load_reports_and_warns_of_all_that_it_left_out(caplog):
    old = network(body=nn.Linear(4, 4), gone=nn.Linear(4, 4, bias=False), head=nn.Linear(4, 2))
    new = network(body=nn.Linear(4, 4), norm=nn.LayerNorm(4, bias=False), head=nn.Linear(4, 3))
    head = copy.deepcopy(new.head)
    tree = {"model": new, "step": 0, "best": 9.0}
    report = saved(model=old, step=5, other=1).load_into(tree, strict=False)
    assert report.missing == ["best", "model/norm.weight"]
    assert report.unexpected == ["model/gone.weight"]
    assert list(report.mismatched) == ["model/head.weight", "model/head.bias"]
    assert report.mismatched["model/head.bias"].endswith("checkpoint float32 of shape (2,)")
    assert tree == {"model": new, "step": 5, "best": 9.0}
    assert_same(old.body, new.body)
    assert_same(head, new.head)
    assert "no 'best', 'model/norm.weight'. Nothing takes its 'model/go" in caplog.text
    caplog.clear()
    assert saved(model=new, other=1).load_into({"model": new}, strict=False) == LoadReport()
    assert not caplog.text


def test_a_strict_load_refuses_an_extra_layer_or_buffer_before_anything_changes():
    model = network(a=nn.Linear(2, 2), b=nn.BatchNorm1d(2))
    before = copy.deepcopy(model)
    for other, words in [
        (network(a=nn.Linear(2, 2), b=nn.BatchNorm1d(2), c=nn.PReLU()), "Nothing takes .*c.weight"),
        (network(a=nn.Linear(2, 2), b=nn.LayerNorm(2)), "no 'model/b.running_mean'.*strict=False"),
    ]:
        with pytest.raises(UsageError, match=words):
            saved(model=other).load_into({"model": model})
        assert_same(model, before)


def test_a_partial_load_keeps_the_shape_of_a_tree_of_arrays():
    State = collections.namedtuple("State", "params count")
    old = {"a": np.ones(2), "b": np.ones(2), "gone": np.ones(1), "deep": [np.ones(1)], "n": 1}
    params = {"a": np.zeros(2), "b": np.zeros(3), "deep": [np.zeros(1), np.zeros(1)], "n": 0}
    tree = {"state": State(params, 0)}
    report = saved(state=State(old, 3)).load_into(tree, strict=False)
    how = "is float64 of shape (3,), and in the checkpoint float64 of shape (2,)"
    assert report == LoadReport(
        missing=["state/params/deep/1"],
        unexpected=["state/params/gone"],
        mismatched={"state/params/b": how},
    )
    assert tree["state"].count == 3 and tree["state"].params is params
    assert repr(params) == repr(
        {"a": np.ones(2), "b": np.zeros(3), "deep": [np.ones(1), np.zeros(1)], "n": 1}
    )


@needs_torch(2, 5)
def test_a_layer_that_converts_its_weights_gets_the_stored_ones():
    def transpose(module, state, prefix, *_):
        state[prefix + "weight"] = state[prefix + "weight"].t()

    old, new = nn.Linear(3, 3), nn.Linear(3, 3)
    new.register_load_state_dict_pre_hook(transpose)
    saved(model=old).load_into({"model": new})
    assert new.weight.equal(old.weight.t())
    lazy = nn.LazyLinear(3)
    saved(model=old).load_into({"model": lazy})
    assert_same(old, lazy)


def test_weights_of_another_dtype_or_memory_format_are_converted():
    old = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3).bfloat16())
    new = nn.Sequential(nn.Conv2d(3, 4, 3), nn.Conv2d(4, 4, 3))
    saved(model=old).load_into({"model": new.to(memory_format=torch.channels_last)})
    assert_same(old.float(), new)
    assert not new[0].weight.is_contiguous()


@pytest.mark.parametrize(
    "rename",
    [
        {"fc1": "body.0"},
        {"model/fc1.": "model/body.0."},
        {"module.": "", "fc1": "body.0"},
        lambda name: name.replace("/fc1.", "/body.0."),
    ],
)
def test_a_renamed_layer_loads_with_its_version(rename):
    old = network(fc1=models.Versioned(4, 4), fc10=nn.Linear(4, 2))
    new = network(body=nn.Sequential(models.Versioned(4, 4)), fc10=nn.Linear(4, 2))
    tree = {"model": new, "step": 0}
    assert saved(model=nn.DataParallel(old), step=3).load_into(tree, rename=rename)["step"] == 3
    assert_same(old, new)


def test_rename_moves_swaps_and_leaves_out():
    old, ema = (network(a=nn.Linear(2, 2), b=nn.Linear(2, 2)) for _ in range(2))
    checkpoint, new = saved(model=old, ema=ema, scores={"val/loss": 1}), copy.deepcopy(old)
    checkpoint.load_into({"model": new}, rename={"ema": "model", "model": None})
    assert_same(ema, new)
    checkpoint.load_into({"net": new}, rename={"model/": "net/", "a": "b", "b": "a"})
    assert_same(old.a, new.b)
    checkpoint.load_into(new.a, rename=lambda name: name[6:] if "ema/a." in name else None)
    assert_same(ema.a, new.a)
    assert checkpoint.load_into({"best": None}, rename={"scores": "best"})["best"] == {
        "val/loss": 1
    }


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"rename": {"encodr": "x"}}, "begins none.*Did you mean 'encoder'"),
        ({"rename": {"enc": "x"}}, "begins none.*'model/encoder.weight'"),
        ({"rename": {"encoder": "head"}}, "both 'model/encoder.weight' and 'model/head.weight'"),
        ({"rename": {"step": "model"}}, "both 'model/.*' and 'step'"),
        ({"rename": {"step": ""}}, "'step' without a name"),
        ({"rename": lambda name: name.removeprefix("encoder.")}, "changed none"),
        ({"rename": len}, "gave 20 for 'model/encoder.weight'"),
        ({"rename": ("a", "b")}, "rename takes a dict"),
        ({"strict": "no"}, "True or False"),
    ],
)
def test_a_rename_that_cannot_be_meant_is_refused(arguments, words):
    model = network(encoder=nn.Linear(2, 2), head=nn.Linear(2, 2))
    with pytest.raises(UsageError, match=words):
        saved(model=model, step=1).load_into({"model": model}, **arguments)


def by_decay(model, named):
    groups = [[p for p in model.named_parameters() if p[1].ndim == ndim] for ndim in (2, 1)]
    return [{"params": each if named else [p for _, p in each]} for each in groups]


@pytest.mark.parametrize(
    "parameters",
    [
        nn.Module.parameters,
        pytest.param(nn.Module.named_parameters, marks=needs_torch(2, 6)),
        pytest.param(lambda m: by_decay(m, True), marks=needs_torch(2, 6)),
    ],
)
def test_an_optimizers_state_follows_its_parameters(parameters):
    def square():
        return nn.Linear(4, 4)

    old = network(a=square(), gone=square(), norm=nn.BatchNorm1d(4), b=square(), head=square())
    new = network(
        new=square(), a=square(), norm=nn.BatchNorm1d(4), c=square(), head=nn.Linear(4, 3)
    )
    old = nn.DataParallel(old)
    before, after = torch.optim.Adam(parameters(old), 0.5), torch.optim.Adam(parameters(new))
    train(old, before)
    report = saved(model=old, optimizer=before).load_into(
        {"optimizer": after, "model": new}, strict=False, rename={"b": "c"}
    )
    assert moment(after, new.a.weight).equal(moment(before, old.module.a.weight))
    assert moment(after, new.c.bias).equal(moment(before, old.module.b.bias))
    assert len(after.state) == 6 and after.param_groups[-1]["lr"] == 0.5
    assert "optimizer/state/new.weight" in report.missing
    assert "optimizer/state/head.bias" in report.mismatched
    assert sum(name.startswith("optimizer") for name in report.unexpected) == 2
    assert "module." not in str(after.param_groups[0].get("param_names"))
    train(new, after)


def test_an_optimizer_that_cannot_be_traced_is_left_alone_with_its_scheduler():
    def build(**layers):
        model = network(**layers)
        optimizer = torch.optim.Adam(by_decay(model, False), 1.0)
        scheduler = torch.optim.lr_scheduler.ExponentialLR(optimizer, 0.5)
        return {"model": model, "optimizer": optimizer, "scheduler": scheduler}

    old = build(a=nn.Linear(4, 4), b=nn.Linear(4, 4))
    train(old["model"], old["optimizer"])
    old["scheduler"].step()
    # It has as many parameters as before, so torch would give b the state of a.
    new = build(b=nn.Linear(4, 4), c=nn.Linear(4, 4))
    report = saved(**old).load_into(new, strict=False)
    assert list(report.mismatched) == ["optimizer", "scheduler"]
    assert "named_parameters" in report.mismatched["optimizer"]
    assert not new["optimizer"].state and new["scheduler"].last_epoch == 0

    new = build(a=nn.Linear(4, 4), b=nn.Linear(4, 9))
    saved(**old).load_into(new, strict=False)
    assert set(new["optimizer"].state) == set(new["model"].a.parameters())
    assert new["scheduler"].last_epoch == 1
    with pytest.raises(UsageError, match="'optimizer/state/1' is for a parameter of another shape"):
        saved(**old).load_into({"optimizer": new["optimizer"]})


def twins():
    return network(first=nn.Linear(4, 4), second=nn.Linear(4, 4))


def tracked(path, **objects):
    with CheckpointManager(path) as run:
        run.track(**objects)
        list(run.steps(1))
    return run.latest()


def test_an_optimizer_of_other_layers_does_not_take_the_state(tmp_path):
    model, other = twins(), twins()
    train(model, optimizer := torch.optim.Adam(model.first.parameters()))
    checkpoint = tracked(tmp_path, model=model, optimizer=optimizer)
    tree = {"model": other, "optimizer": torch.optim.Adam(other.second.parameters())}
    report = checkpoint.load_into(tree, strict=False)
    assert (len(report.missing), len(report.unexpected), tree["optimizer"].state) == (3, 2, {})
    with pytest.raises(UsageError, match=r"saved with 'model/first\.bias' in a group that lacks"):
        tracked(tmp_path, **tree)


def test_a_resume_gives_each_parameter_its_state_in_whatever_order(tmp_path):
    model, other = twins(), twins()
    train(model, optimizer := torch.optim.Adam(model.parameters()))
    tracked(tmp_path, model=model, optimizer=optimizer)
    reordered = torch.optim.Adam([*other.second.parameters(), *other.first.parameters()])
    tracked(tmp_path, model=other, optimizer=reordered)
    for own, then in zip(other.parameters(), model.parameters(), strict=True):
        assert reordered.state[own]["exp_avg"].equal(optimizer.state[then]["exp_avg"])


def test_another_kind_of_optimizer_or_scheduler_is_left_alone():
    model, schedulers = twins(), torch.optim.lr_scheduler
    train(model, optimizer := torch.optim.SGD(model.parameters(), 0.1, momentum=0.9))
    checkpoint = saved(model=model, optimizer=optimizer, scheduler=schedulers.StepLR(optimizer, 1))
    adam = torch.optim.AdamW(model.parameters())
    tree = {"model": model, "optimizer": adam, "scheduler": schedulers.CosineAnnealingLR(adam, 9)}
    report = checkpoint.load_into(tree, strict=False)
    assert ["another kind" in how for how in report.mismatched.values()] == [True, True]
    train(model, adam)


def test_a_model_without_memory_or_under_a_key_gets_advice():
    checkpoint = saved(model=twins(), step=1)
    with pytest.raises(UsageError, match="to_empty"):
        checkpoint.load_into({"model": twins().to("meta")})
    with pytest.raises(UsageError, match=r"give \{'model': model\}"):
        checkpoint.load_into(twins())


@needs_torch(2, 5)
def test_a_layer_that_stores_its_weight_in_another_shape_loads_it():
    def transposing():
        def transpose(_, state, prefix, *rest):
            state[prefix + "weight"] = state[prefix + "weight"].t()

        layer = nn.Linear(2, 3)
        layer.register_state_dict_post_hook(transpose)
        layer.register_load_state_dict_pre_hook(transpose)
        return network(layer=layer)

    model, other = transposing(), transposing()
    saved(model=model).load_into({"model": other})
    assert other.layer.weight.equal(model.layer.weight)


def test_a_compiled_and_a_plain_checkpoint_are_averaged():
    model = twins()
    mean = Checkpoint.average([saved(model=models.compiled(model)), saved(model=model)])
    assert_same(mean.load_into({"model": twins()})["model"], model)
