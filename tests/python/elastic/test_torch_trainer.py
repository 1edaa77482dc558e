import os

import pytest
import torch
from torch.utils import data

from waypost import Checkpoint, UsageError, air, train, tune
from waypost._util import rank_info
from waypost.train import ScalingConfig, _torch_ranks
from waypost.train.torch import (
    TorchConfig,
    TorchTrainer,
    get_device,
    prepare_data_loader,
    prepare_model,
)

pytestmark = pytest.mark.usefixtures("pickled_by_value")
SAMPLES = torch.arange(8.0)[:, None] / 8


def descend(weight, rate, batch_size, epochs):
    network = torch.nn.Linear(1, 1, bias=False)
    torch.nn.init.constant_(network.weight, weight)
    model = prepare_model(network, parallel_strategy_kwargs={"find_unused_parameters": False})
    optimizer = torch.optim.SGD(model.parameters(), lr=rate)
    loader = prepare_data_loader(data.DataLoader(SAMPLES, batch_size))
    for epoch in epochs:
        for x in loader:
            optimizer.zero_grad()
            (model(x) - x).square().mean().backward()
            optimizer.step()
        yield epoch, network.weight.item()


@pytest.mark.slow(seconds=6)
def test_a_tuner_searches_a_trainer_whose_ranks_train_as_one_process_would(tmp_path, first_time):
    def loop(config):
        saved, context = train.get_checkpoint().to_dict(), train.get_context()
        epochs, rate = range(saved["done"], config["epochs"]), config["sgd"]["lr"]
        for epoch, weight in descend(saved["weight"], rate, config["sgd"]["batch"], epochs):
            is_first = context.get_world_rank() == 0
            state = Checkpoint.from_dict({"weight": weight, "done": epoch + 1})
            place = f"{get_device()} {torch.distributed.get_backend()} {context.get_world_size()}"
            cpus = context.get_trial_resources().required_resources["CPU"]
            metrics = {"weight": weight, "place": place, "cpus": cpus}
            train.report(metrics, checkpoint=state if is_first else None)
            if not is_first and first_time():
                os._exit(1)

    Checkpoint.from_dict({"weight": 3.0, "done": 0}).to_directory(tmp_path / "first")
    trainer = TorchTrainer(
        loop,
        train_loop_config={"epochs": 3, "sgd": {"lr": 9, "batch": 2}},
        torch_config=TorchConfig(backend="gloo", timeout_s=100),
        scaling_config=ScalingConfig(
            2, resources_per_worker={"CPU": 0.5}, trainer_resources={"CPU": 0}
        ),
        run_config=train.RunConfig("run", tmp_path, failure_config=train.FailureConfig(1)),
        resume_from_checkpoint=Checkpoint(tmp_path / "first"),
    )
    space = {"train_loop_config": {"sgd": {"lr": tune.grid_search([0.1, 0.2])}}}
    results = tune.Tuner(trainer, param_space=space).fit()
    assert len(results) == 2 and not results.errors and not first_time()
    for result in results:
        rate = result.config["train_loop_config"]["sgd"]["lr"]
        alone = [weight for _, weight in descend(3.0, rate, 4, range(3))]
        assert result.metrics_dataframe["weight"].tolist() == pytest.approx(alone)
        assert (result.metrics["place"], result.metrics["cpus"]) == ("cpu gloo 2", 0.5)
    restored = tune.Tuner.restore(tmp_path / "run", trainer.as_trainable()).fit()
    assert [each.metrics["weight"] for each in restored] == [r.metrics["weight"] for r in results]


@pytest.mark.slow(seconds=4)
def test_fit_raises_the_error_of_a_loop_without_arguments(tmp_path):
    def loop():
        raise KeyError(f"a group of {torch.distributed.get_world_size()}")

    with pytest.raises(KeyError, match="a group of 1"):
        TorchTrainer(loop, run_config=train.RunConfig("run", tmp_path)).fit()


def idle(config):
    print(config)


@pytest.mark.parametrize(
    ("scaling", "resources"),
    [
        (air.ScalingConfig(), {"CPU": 1}),
        (ScalingConfig((1, 2), use_gpu=True), {"GPU": 1}),
        (ScalingConfig(use_gpu=True, resources_per_worker={"CPU": 2}), {"CPU": 2, "GPU": 1}),
        (ScalingConfig(use_gpu=True, resources_per_worker={"gpu": 0.5}), {"GPU": 0.5}),
        (ScalingConfig(resources_per_worker={"CPU": 2, "GPU": 0}), {"CPU": 2}),
    ],
)
def test_a_rank_asks_for_what_it_would_on_ray(scaling, resources):
    assert TorchTrainer(idle, scaling_config=scaling)._trainable.resources == resources


@pytest.mark.parametrize(
    ("options", "space", "words"),
    [
        ({"datasets": {"train": [1]}}, None, "Load the data in the loop"),
        ({"scale_config": 1}, None, "Did you mean 'scaling_config'"),
        ({"scaling_config": {"num_workers": 2}}, None, "must be a ScalingConfig"),
        ({"scaling_config": ScalingConfig(0)}, None, "at least 1"),
        ({"scaling_config": ScalingConfig(resources_per_worker={"GPU": 1})}, None, "use_gpu is"),
        ({"train_loop_config": {"lr": tune.uniform(0, 1)}}, None, "only a Tuner draws"),
        ({"train_loop_per_worker": lambda a, b: 0}, None, "of the config or of nothing"),
        ({"train_loop_per_worker": lambda: 0, "train_loop_config": {"a": 1}}, None, "no argument"),
        ({}, {"lr": 0.1}, "would never see 'lr'"),
        ({}, {"scaling_config": ScalingConfig(2)}, "cannot be searched"),
    ],
)
def test_a_mistake_is_refused_before_any_trial(options, space, words):
    with pytest.raises(UsageError, match=words):
        tune.Tuner(TorchTrainer(**{"train_loop_per_worker": idle, **options}), param_space=space)


def test_a_trainer_is_not_wrapped():
    with pytest.raises(UsageError, match="Pass it bare"):
        tune.with_resources(TorchTrainer(idle), {"cpu": 1})


def test_settings_without_effect_are_warned_of(tmp_path, caplog):
    own = train.RunConfig("own", tmp_path)
    trainer = TorchTrainer(idle, run_config=own, datasets=None)
    space = {"train_loop_config": {"lr": tune.grid_search([1, 2])}}
    tune.Tuner(trainer, param_space=space, run_config=own)
    assert not caplog.text
    tune.Tuner(trainer, run_config=train.RunConfig("other", tmp_path))
    assert "The trainer's run_config has no effect" in caplog.text
    TorchTrainer(idle, scaling_config=ScalingConfig(placement_strategy="SPREAD"))
    assert "placement_strategy='SPREAD' has no effect" in caplog.text


@pytest.fixture
def second_of_two(monkeypatch):
    monkeypatch.setattr(rank_info, "of_trial", (1, 2))


def test_a_split_loader_keeps_its_order_and_its_options(second_of_two, caplog):
    plain = data.DataLoader(range(10), 2, collate_fn=list, drop_last=True)
    assert list(prepare_data_loader(plain)) == [[1, 3], [5, 7]]
    assert prepare_data_loader(plain, add_dist_sampler=False) is plain
    options = {"num_workers": 1, "persistent_workers": True, "prefetch_factor": 5}
    kept = prepare_data_loader(data.DataLoader(range(10), **options))
    assert {name: getattr(kept, name) for name in options} == options
    shuffled = prepare_data_loader(data.DataLoader(range(40), None, shuffle=True))
    first = list(shuffled)
    shuffled.sampler.set_epoch(1)
    assert len(first) == 20 and sorted(first) != first != list(shuffled)
    assert not caplog.text


def test_a_loaders_own_sampling_is_never_dropped_in_silence(second_of_two, caplog):
    prepare_data_loader(data.DataLoader(range(2), sampler=data.WeightedRandomSampler([1, 2], 2)))
    assert "replaces the WeightedRandomSampler" in caplog.text
    with pytest.raises(UsageError, match="cannot split a batch_sampler"):
        prepare_data_loader(data.DataLoader(range(2), batch_sampler=[[0, 1]]))
    batches = data.BatchSampler(data.DistributedSampler(range(4), 2, 1), 2, False)
    own = data.DataLoader(range(4), batch_sampler=batches)
    assert prepare_data_loader(own) is own


def test_batches_and_models_move_to_the_ranks_device(monkeypatch):
    monkeypatch.setattr(_torch_ranks, "get_device", lambda: torch.device("meta"))
    loader = data.DataLoader([{"x": (torch.ones(1), "name")}] * 2)
    moved = prepare_data_loader(loader, auto_transfer=False)
    assert [(b["x"][0].is_meta, *b["x"][1]) for b in moved] == [(True, "name")] * len(moved)
    assert moved.dataset is loader.dataset
    assert prepare_data_loader(loader, move_to_device=False) is loader
    assert prepare_model(torch.nn.Linear(1, 1), parallel_strategy=None).weight.is_meta
    assert prepare_model(torch.nn.Linear(1, 1), move_to_device=False).weight.is_cpu
    with pytest.raises(UsageError, match="fully_shard"):
        prepare_model(torch.nn.Linear(1, 1), parallel_strategy="fsdp")
