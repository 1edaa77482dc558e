import re

import pytest
import torch

from waypost import elastic


def first_step(**options):
    """How far the first step moves a weight whose gradient is 10."""
    model, loader = torch.nn.Linear(1, 1, bias=False), elastic.DataLoader(torch.ones(8, 1), 2)
    torch.nn.init.zeros_(model.weight)
    inner = torch.optim.SGD(model.parameters(), 1)
    optimizer = elastic.AdaptiveOptimizer(inner, loader, **options)
    (10 * model(next(iter(loader))).mean()).backward()
    optimizer.step()
    return -model.weight.item()


def test_clipping_and_warming_up_shorten_the_step(caplog):
    assert first_step(max_grad_norm=2) == pytest.approx(2)
    warming = {"max_batch_size": 2, "lr_scaling": "legw"}
    assert first_step(**warming) == pytest.approx(4 * first_step(**warming, warmup_epochs=4))
    assert 0 < first_step(**warming) < first_step(lr_scaling="none") == 10
    assert caplog.messages == []


@pytest.mark.parametrize(
    ("name", "value"),
    [("lr_scaling", "linear"), ("warmup_epochs", 5), ("model", 1024), ("max_grad_norm", 0)],
)
def test_an_argument_that_cannot_do_what_it_says_draws_a_warning(name, value, caplog):
    first_step(**{name: value})
    assert re.findall(r"SILENCE=(\S+)", caplog.text) == [f"ignored:{name}"]
