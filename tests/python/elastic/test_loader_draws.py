"""The loader's random draws: those of a dataset's augmentation, and those of a sampler."""

import itertools
import random

import numpy as np
import pytest
import torch
from torch.utils.data import (
    BatchSampler,
    DistributedSampler,
    RandomSampler,
    SubsetRandomSampler,
    WeightedRandomSampler,
)

from waypost import Checkpoint, UsageError, elastic
from waypost._util import rank_info


class Jitter:
    def __init__(self):
        self.generators = np.random.default_rng(), random.Random(), torch.Generator()

    def __reduce__(self):
        return Jitter, ()  # torch cannot send its own generator to a worker that is not a fork.

    def __call__(self):
        of_numpy, of_python, of_torch = self.generators
        return [of_numpy.random(), of_python.random(), torch.rand((), generator=of_torch).item()]


class Augmented:
    def __init__(self):
        self.transforms = [Jitter()]

    def __len__(self):
        return 10

    def __getitem__(self, index):
        draws = [torch.rand(()).item(), np.random.rand(), random.random(), *self.transforms[0]()]
        return torch.tensor([index, *draws], dtype=torch.float64)


def two_epochs(build, resume_after=None):
    """The samples of two epochs. A new loader takes over after that many batches."""
    loader, batches = build(), []
    if resume_after:
        begun = iter(loader)
        batches += itertools.islice(begun, resume_after)
        saved = Checkpoint.from_dict({"loader": loader.state_dict()})
        saved.load_into({"loader": (loader := build())})
    while loader.epoch < 2:
        batches += loader
    return torch.cat(batches)


@pytest.mark.parametrize(
    "options", [{}, {"num_workers": 1}, {"num_workers": 2, "persistent_workers": True}]
)
def test_augmentation_is_the_same_after_a_resume_and_with_any_workers(options):
    alone = two_epochs(lambda: elastic.DataLoader(Augmented(), 2, True))
    assert alone[:, 1:].unique().numel() == 20 * 6
    resumed = two_epochs(lambda: elastic.DataLoader(Augmented(), 2, True, **options), 3)
    assert resumed.equal(alone)


def test_ranks_and_seeds_draw_apart_and_the_callers_generators_are_left_alone(monkeypatch):
    data, draws = Augmented(), []
    before = torch.get_rng_state(), random.getstate(), data.transforms[0].generators[1].getstate()
    for rank, seed in [(0, 0), (1, 0), (0, 1)]:
        monkeypatch.setattr(rank_info, "of_trial", (rank, 2))
        draws += elastic.DataLoader(data, 2, seed=seed)
    assert torch.cat(draws)[:, 1:].unique().numel() == 15 * 6
    assert torch.get_rng_state().equal(before[0])
    assert (random.getstate(), data.transforms[0].generators[1].getstate()) == before[1:]


def add_transform(worker):
    torch.utils.data.get_worker_info().dataset.transforms = [Jitter()]


def test_a_worker_init_fn_gets_the_dataset_itself():
    def build():
        data = Augmented()
        del data.transforms
        return elastic.DataLoader(data, 2, num_workers=1, worker_init_fn=add_transform)

    assert two_epochs(build, 2).equal(two_epochs(build))


class Curriculum:
    """Takes more of the data in each epoch."""

    def __init__(self):
        self.epoch, self.generator = 0, np.random.default_rng()

    def set_epoch(self, epoch):
        self.epoch = epoch

    def __len__(self):
        return 6 + 4 * self.epoch

    def __iter__(self):
        return iter(self.generator.permutation(len(self)))


class Rotating:
    turns = 0

    def __len__(self):
        return 10

    def __iter__(self):
        self.turns += 1
        return iter(np.roll(range(10), self.turns))


class RotatingWithState(Rotating):
    def state_dict(self):
        return {"turns": self.turns}

    def load_state_dict(self, state):
        self.turns = state["turns"]


SAMPLERS = {
    "weighted": lambda: WeightedRandomSampler(range(10), 14),
    "subset": lambda: SubsetRandomSampler([1, 3, 4, 5, 7, 8, 9]),
    "own generator": lambda: RandomSampler(range(10), generator=torch.Generator()),
    "curriculum": Curriculum,
    "stateful": RotatingWithState,
}


@pytest.mark.parametrize("name", SAMPLERS)
def test_a_sampler_resumes_and_is_divided_among_ranks(name, monkeypatch):
    def build():
        return elastic.DataLoader(range(10), 2, sampler=SAMPLERS[name]())

    whole, length = two_epochs(build), len(SAMPLERS[name]())
    assert not whole[:length].equal(whole[length : 2 * length])
    assert len(whole) == (16 if name == "curriculum" else 2 * length)
    for batches in (1, len(build())):
        assert two_epochs(build, batches).equal(whole)
    for rank in range(2):
        monkeypatch.setattr(rank_info, "of_trial", (rank, 2))
        own = torch.cat(list(build()))
        assert own[: length // 2].equal(whole[rank::2][: length // 2])


def test_an_epoch_keeps_its_order_though_the_weights_have_changed():
    first, second = (
        elastic.DataLoader(range(4), 2, sampler=WeightedRandomSampler(weights, 6))
        for weights in ([1, 1, 0, 0], [0, 0, 1, 1])
    )
    next(iter(first))
    second.load_state_dict(first.state_dict())
    assert torch.cat(list(second)).equal(torch.cat(list(first)))
    assert torch.cat(list(second)).min() >= 2


class Unseeded(Rotating):
    def __iter__(self):
        return iter(np.random.default_rng().permutation(10))


class Endless(Rotating):
    def __iter__(self):
        return itertools.cycle(range(10))


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"sampler": Rotating()}, "Rotating changes its 'turns'"),
        ({"sampler": Unseeded()}, "Unseeded gives another order"),
        ({"sampler": Endless()}, "Endless must give .* no more than"),
        ({"sampler": iter(range(10))}, "needs __iter__ and __len__"),
        ({"sampler": DistributedSampler(range(10), 2, 0)}, "DistributedSampler divides"),
        ({"sampler": BatchSampler(range(10), 2, False)}, "BatchSampler gives items"),
        ({"batch_sampler": BatchSampler(range(10), 2, False)}, "batch_sampler"),
        ({"sampler": [1], "shuffle": True}, "Leave out shuffle"),
    ],
)
def test_a_sampler_that_cannot_be_resumed_or_divided_is_refused(options, cause):
    with pytest.raises(UsageError, match=cause):
        elastic.DataLoader(range(10), **options)


def test_a_state_of_release_0_1_loads_but_not_under_a_sampler():
    place = {"epoch": 0, "turn": 0, "position": 2, "progress": 2, "timings": []}
    state = {**place, "length": 4, "shuffle": False, "seed": 0}
    (loader := elastic.DataLoader(range(4), 2)).load_state_dict(state)
    assert [batch.tolist() for batch in loader] == [[2, 3]]
    with pytest.raises(UsageError, match="sampler=None"):
        elastic.DataLoader(range(4), 2, sampler=[3, 2, 1, 0]).load_state_dict(state)
