import copy
import itertools
import random
import time

import pytest
import torch

import waypost
from support.helpers import history
from support.pause_helpers import pause_this_trial, run_until
from waypost import elastic, tune
from waypost._util import rank_info
from waypost._util.errors import UsageError
from waypost.elastic._loader import Timings

# The first optimizer in a process takes seconds to import what it needs.
with_an_optimizer = pytest.mark.xdist_group("optimizers")


@pytest.fixture
def take(monkeypatch):
    """Plays every rank from one state for some batches. Gives their batches, and the new state."""

    def play(state, ranks, count, *arguments, **options):
        batches = []
        for rank in range(ranks):
            monkeypatch.setattr(rank_info, "of_trial", (rank, ranks))
            loader = elastic.DataLoader(*arguments, **options)
            if state:
                loader.load_state_dict(state)
            batches.append([batch.tolist() for batch in itertools.islice(loader, count)])
        return batches, loader.state_dict()

    return play


def test_the_worked_case_of_ten_samples(take):
    first, state = take(None, 2, 1, range(10), 4)
    assert (first, state["position"]) == ([[[0, 2]], [[1, 3]]], 4)
    rest, state = take(state, 4, 9, range(10), 4)
    assert rest == [[[4], [8]], [[5], [9]], [[6], [2]], [[7], [3]]]
    assert (state["epoch"], state["position"]) == (1, 0)


@pytest.mark.parametrize("seed", range(40))
def test_any_rescaling_gives_the_one_order_and_little_padding(seed, take):
    draw = random.Random(seed)
    arguments = range(draw.randint(1, 60)), draw.randint(1, 9), True
    (alone,), _ = take(None, 1, 99, *arguments)
    order = [index for batch in alone for index in batch]
    seen, state = [], {}
    while not state.get("epoch"):
        ranks = draw.randint(1, 5)
        batches, state = take(state, ranks, draw.randint(1, 3), *arguments)
        for step in zip(*batches, strict=True):
            seen += [index for column in zip(*step, strict=True) for index in column]
    assert seen[: len(order)] == order
    assert len(seen) - len(order) < 5
    assert sorted(order) == list(arguments[0])


def test_epochs_differ_and_the_global_generator_is_left_alone():
    before = torch.get_rng_state()
    loader = elastic.DataLoader(range(23), 5, shuffle=True, drop_last=True)
    first, second = (torch.cat(list(loader)).tolist() for _ in range(2))
    assert (len(first), len(loader), loader.epoch) == (20, 4, 2)
    assert first != second
    assert torch.get_rng_state().equal(before)


def test_loops_that_never_ask_past_the_last_batch_get_whole_epochs():
    first, second, third = (elastic.DataLoader(range(8), 2) for _ in range(3))
    for _ in range(3):
        assert [a.equal(b) for a, b in zip(first, second, strict=False)] == [True] * 4
        batches = iter(third)
        assert [int(next(batches)[0]) for _ in range(len(third))] == [0, 2, 4, 6]


@pytest.mark.parametrize(("done", "sizes"), [(2, [3] * 6), (5, [3] * 3), (8, [])])
def test_drop_last_gives_only_full_batches_after_a_rescale(done, sizes, take):
    _, state = take(None, 1, done, range(72), 8, drop_last=True)
    batches, state = take(state, 3, 99, range(72), 8, drop_last=True)
    assert [[len(batch) for batch in own] for own in batches] == [sizes] * 3
    assert state["epoch"] == 1


@with_an_optimizer
def test_accumulating_by_hand_is_refused_and_a_skipped_batch_is_not():
    model, loader = torch.nn.Linear(1, 1), elastic.DataLoader(torch.ones(8, 1))
    optimizer = elastic.AdaptiveOptimizer(torch.optim.SGD(model.parameters()), loader)
    steps = []
    optimizer.register_step_post_hook(lambda *_: steps.append(1))
    for index, x in enumerate(loader):
        optimizer.zero_grad()
        model(x).sum().backward()
        if index % 2:
            optimizer.step()
    assert len(steps) == 4
    for x in itertools.islice(loader, 2):
        model(x).sum().backward()
    with pytest.raises(UsageError, match="after every batch"):
        optimizer.step()


@pytest.mark.slow(seconds=7)
def test_a_pause_within_an_epoch_or_at_its_end_changes_no_sample_and_no_draw(fit, tmp_path):
    def train(config):
        random.seed(0)
        torch.manual_seed(0)
        loader = elastic.DataLoader(range(100), 10, shuffle=True, leave_every=1)
        tune.track(loader=loader, seen=(seen := []))
        for epoch in tune.steps(2):
            for ids in loader:
                seen.append([epoch, ids.tolist(), random.random(), torch.rand(()).item()])
                if len(seen) == config["pause_after"]:
                    pause_this_trial(tmp_path / "run")
            tune.report({})

    def seen_by(results):
        return [result.checkpoint.to_dict()["seen"] for result in results]

    def search():
        return fit(train, {"pause_after": tune.grid_search([None, 7, 10])}, resume=True)

    run_until(["TERMINATED", "PAUSED", "PAUSED"], tmp_path / "run", search)
    experiment = waypost.open_experiment(tmp_path / "run")
    assert [len(seen) for seen in seen_by(experiment.results())] == [20, 7, 10]
    experiment.resume()
    unbroken, within, at_the_end = seen_by(search())
    assert within == at_the_end == unbroken
    second_epoch = [index for epoch, ids, *_ in unbroken if epoch == 1 for index in ids]
    assert sorted(second_epoch) == list(range(100)) != second_epoch


def test_a_loader_refuses_what_would_lose_its_place():
    with pytest.raises(UsageError, match="takes no generator"):
        elastic.DataLoader(range(4), generator=torch.Generator())
    with pytest.raises(UsageError, match="no batch"):
        elastic.DataLoader([])
    loader = elastic.DataLoader(range(8), 2)
    with pytest.raises(UsageError, match="Two loops"):
        [(a, b) for a in loader for b in loader]
    next(iter(loader))
    with pytest.raises(UsageError, match="length=8"):
        elastic.DataLoader(range(9), 2).load_state_dict(loader.state_dict())


def noisy_means(config):
    """Each sample's gradient is 16 ones, plus noise of variance 4 in each: a noise scale of 4."""
    torch.distributed.init_process_group("gloo")
    samples = 1 + 2 * torch.randn(8000, 16, generator=torch.Generator().manual_seed(0))
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1, bias=False))
    loader = elastic.DataLoader(samples, 8, shuffle=True)
    optimizer = elastic.AdaptiveOptimizer(
        torch.optim.SGD(model.parameters(), 0), loader, model, **config
    )
    for x in loader:
        model(x).mean().backward()
        optimizer.step()
    return {"noise_scale": optimizer.noise_scale}


@pytest.mark.slow(seconds=6)
@pytest.mark.parametrize(
    ("workers", "options"),
    [
        (1, {}),
        (2, {}),
        (2, {"max_batch_size": 8, "local_batch_bounds": (1, 2), "gradient_accumulation": True}),
    ],
)
def test_the_noise_scale_is_measured_from_real_gradients(workers, options, fit):
    (result,) = fit(tune.with_workers(noisy_means, workers), options)
    assert result.metrics["noise_scale"] == pytest.approx(4, rel=0.15)


def test_accumulating_trains_as_one_large_batch_does_and_resumes_between_steps():
    x = torch.randn(48, 4)
    plain = torch.nn.Linear(4, 1)
    model, optimizer = copy.deepcopy(plain), torch.optim.Adam(plain.parameters())
    for batch in x.split(12):
        optimizer.zero_grad()
        plain(batch).square().mean().backward()
        optimizer.step()

    saved = None
    for passes in (4, 99):
        loader = elastic.DataLoader(x, 12)
        options = {
            "max_batch_size": 12,
            "local_batch_bounds": (1, 4),
            "gradient_accumulation": True,
        }
        adaptive = elastic.AdaptiveOptimizer(
            torch.optim.Adam(model.parameters()), loader, **options
        )
        if saved:
            saved.load_into({"loader": loader, "optimizer": adaptive})
        for _, batch in zip(range(passes), loader, strict=False):
            adaptive.zero_grad()
            model(batch).square().mean().backward()
            adaptive.step()
        state = {"loader": loader.state_dict(), "optimizer": adaptive.state_dict()}
        saved = waypost.Checkpoint.from_dict(state)
    torch.testing.assert_close(model.state_dict(), plain.state_dict())


@pytest.mark.slow(seconds=4)
def test_the_batch_grows_with_the_noise_and_the_rate_is_scaled_for_the_step_only(fit):
    def train(config):
        torch.distributed.init_process_group("gloo")
        # One stall of a busy machine would otherwise pass for the cost of a batch size.
        add = Timings.add
        Timings.add = lambda self, batch, seconds, waiting: add(
            self, batch, min(seconds, 0.006), waiting and min(waiting, 0.002)
        )
        torch.manual_seed(0)
        samples = 0.05 + torch.randn(4000, 16)
        model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(16, 1, bias=False))
        loader = elastic.DataLoader(samples, 8, shuffle=True)
        inner = torch.optim.SGD(model.parameters(), 0.1)
        optimizer = elastic.AdaptiveOptimizer(
            inner, loader, model, max_batch_size=128, lr_scaling="linear"
        )
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 1, 0.5)
        used = []
        inner.register_step_pre_hook(lambda *_: used.append(inner.param_groups[0]["lr"]))
        tune.track(model=model, optimizer=optimizer, loader=loader, schedule=schedule)
        for _ in tune.steps(2):
            samples_seen = 0
            for x in loader:
                time.sleep(0.003)  # A fixed cost, which larger batches spread thinner.
                model(x).mean().backward()
                optimizer.step()
                samples_seen += 2 * len(x)
            rate = inner.param_groups[0]["lr"]
            tune.report(
                {
                    "batch": optimizer.total_batch_size,
                    "used": max(used),
                    "rate": rate,
                    "seen": samples_seen,
                }
            )
            schedule.step()

    (result,) = fit(tune.with_workers(train, 2))
    assert 32 <= result.metrics["batch"] <= 128
    assert history(result, "rate") == [0.1, 0.05]
    assert result.metrics["used"] >= 0.05 * result.metrics["batch"] / 8
    assert result.metrics["seen"] > 4000


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"max_batch_size": 4}, "at least 8"),
        ({"max_batch_size": 16, "local_batch_bounds": (9, 16)}, "allow a batch of 8"),
        ({"max_batch_size": 16, "local_batch_bounds": (1, 4)}, "gradient_accumulation=True"),
        ({"gradient_accumulation": True}, "need a max_batch_size"),
        ({"lr_scaling": "cubic"}, "lr_scaling must be"),
    ],
)
@with_an_optimizer
def test_an_impossible_range_of_batches_is_refused(options, cause):
    loader, optimizer = elastic.DataLoader(range(32), 8), torch.optim.SGD([torch.zeros(1)])
    with pytest.raises(UsageError, match=cause):
        elastic.AdaptiveOptimizer(optimizer, loader, **options)
        next(iter(loader))
