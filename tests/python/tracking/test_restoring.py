"""A resume reads into the live objects, whatever wraps them."""

import contextlib
import itertools
import shutil

import numpy as np
import pytest
import torch
from torch import nn

from support import models
from support.helpers import of, output_of
from support.models import assert_same, network, train
from waypost import Checkpoint
from waypost._checkpoint.contents import Resumed
from waypost._tracking.tracked import Tracked


@contextlib.contextmanager
def tracking(checkpoint=None, **objects):
    with contextlib.closing(Tracked(checkpoint, {}, lambda _, value: [value])) as tracked:
        tracked.add(objects)
        yield tracked


def saved(tracked):
    return Checkpoint.from_bytes(Checkpoint.from_dict(tracked.state()).to_bytes())


def without_wrapper_records(tracked):
    state = tracked.state()
    vars(state["model"]).pop("_waypost_wrapped", None)
    state["__waypost_random__"].pop("wrapped", None)
    return Checkpoint.from_dict(state)


@pytest.mark.slow(seconds=5)
@pytest.mark.parametrize("save", [saved, without_wrapper_records])
def test_a_run_resumes_under_other_wrappers(save):
    def build(wrap):
        model = models.mixed()
        parts = model.body[2], model.skip, model.head
        model.temperature = 1.0
        return model, *parts, wrap(model), torch.optim.Adam(model.body.parameters())

    with models.process_group():
        for before, after in itertools.product(models.WRAPPERS.values(), repeat=2):
            old, dropout, skip, head, wrapped, optimizer = build(before)
            with tracking(model=wrapped, optimizer=optimizer) as tracked:
                old.temperature, dropout.p = 0.5, 0.3
                dropout.eval()
                skip.module.bias.requires_grad_(False)
                optimizer.add_param_group({"params": head.parameters()})
                head.weight.grad = torch.ones(2, 4)
                checkpoint = save(tracked)
            new, dropout, skip, head, wrapped, optimizer = build(after)
            with tracking(checkpoint, model=wrapped, optimizer=optimizer):
                assert_same(old, new)
                assert (new.temperature, dropout.p, dropout.training) == (0.5, 0.3, False)
                assert head.training and not skip.module.bias.requires_grad
                assert optimizer.param_groups[1]["params"][0] is head.weight
                assert head.weight.grad.all()


def test_a_wrapper_keeps_its_own_mode_and_released_names():
    old, new = (nn.DataParallel(nn.Linear(2, 2)) for _ in range(2))
    with tracking(model=old) as tracked:
        old.module.eval()
        checkpoint = saved(tracked)
    with tracking(checkpoint, model=new):
        assert new.training and not new.module.training
    new.load_state_dict(checkpoint.to_dict()["model"])


def test_a_tracked_optimizer_follows_its_parameters_into_a_changed_model():
    def build(*names):
        model = network(**{name: nn.Linear(4, 4) for name in names})
        groups = [
            {"params": [getattr(layer, key) for layer in model]} for key in ("bias", "weight")
        ]
        return {"model": model, "optimizer": torch.optim.Adam(groups)}

    old, new = build("a", "b"), build("b", "c")
    with tracking(**old) as tracked:
        train(*old.values())
        report = saved(tracked).load_into(new, strict=False)
    assert "optimizer/state/c.bias" in report.missing
    torch.testing.assert_close(
        *(each["optimizer"].state[each["model"].b.weight] for each in (old, new))
    )


def test_an_array_that_was_built_under_two_names_parts_again():
    def build():
        weights = np.zeros(3)
        return {"weights": weights, "best": weights}

    old, new = build(), build()
    with tracking(state=old) as tracked:
        old["weights"] = old["weights"] + 1
        checkpoint = saved(tracked)
    with tracking(checkpoint, state=new):
        assert new["weights"].all() and not new["best"].any()


def test_an_object_that_is_tracked_after_a_save_outlives_the_checkpoint(tmp_path):
    with tracking(first=np.ones(2), second=np.ones(2)) as tracked:
        path = saved(tracked).to_directory(tmp_path / "saved")
    second = np.zeros(2)
    with tracking(Checkpoint(path), first=np.zeros(2)) as tracked:
        tracked.state()
        shutil.rmtree(path)
        tracked.add({"second": second})
    assert second.all()


def test_an_object_that_is_tracked_after_a_report_outlives_the_snapshot(tmp_path):
    memory, second = np.ones(2), np.zeros(2)
    with of(first=np.ones(2), second=memory)._source() as source:
        contents = Resumed(str(tmp_path), source, written=False)
        with tracking(Checkpoint._of(contents), first=np.zeros(2)) as tracked:
            contents.snapshot = None
            memory[:] = 9  # The agent reuses it.
            tracked.add({"second": second})
    assert second.tolist() == [1, 1]


MEMORY = """
    import re, torch, waypost
    from waypost._tracking.tracked import Tracked

    def resumed(checkpoint, width, wrap):
        model = wrap(torch.nn.Sequential(*(torch.nn.Conv2d(width, width, 2) for _ in range(24))))
        optimizer = torch.optim.Adam(model.parameters())
        tracked = Tracked(checkpoint, {}, lambda _, value: [value])
        open("/proc/self/clear_refs", "w").write("5")
        before = memory("VmRSS")
        tracked.add({"model": model, "optimizer": optimizer})
        return tracked, model, optimizer, memory("VmHWM") - before

    def memory(name):
        return int(re.search(name + r":\\s*(\\d+)", open("/proc/self/status").read())[1]) << 10

    def channels_last(model):
        return model.to(memory_format=torch.channels_last)

    for width in (2, 384):  # The first round loads the code.
        tracked, model, optimizer, _ = resumed(None, width, torch.nn.DataParallel)
        for each in model.parameters():
            each.grad = torch.ones_like(each)
        optimizer.step()
        weights = sum(each.nbytes for each in model.parameters())
        with waypost.CheckpointManager(f"run{width}") as manager:
            manager.save(waypost.Checkpoint.from_dict(tracked.state()))
        runs = [resumed(manager.latest(), width, w) for w in (torch.nn.DataParallel, channels_last)]
    print(max((run[3] - 2 * weights) / (3 * weights) for run in runs))
"""


@pytest.mark.slow(seconds=5)
def test_a_resume_needs_little_more_memory_than_the_optimizers_state(script):
    assert float(output_of(script(MEMORY)()).split()[-1]) < 0.1
