"""Loops that the user writes around Accelerate, Fabric and Optax resume with the same bits."""

import itertools

import jax
import optax
import pytest
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from lightning.fabric import Fabric

import waypost
from support.exact_resume import assert_same_bits, loop, run_three_ways, steps, track
from waypost import tune

pytestmark = [
    pytest.mark.xdist_group("loops"),
    pytest.mark.timeout(600),
    pytest.mark.slow(seconds=15),
]
LOOPS = {}


def parts(lr):
    model = torch.nn.Sequential(torch.nn.Linear(4, 4), torch.nn.Dropout(), torch.nn.Linear(4, 1))
    optimizer = torch.optim.Adam(model.parameters(), lr)
    return model, optimizer, torch.optim.lr_scheduler.LambdaLR(optimizer, lambda step: 0.5**step)


@loop(LOOPS)
def accelerate(config):
    accelerator = Accelerator(cpu=True)
    model, optimizer, scheduler = accelerator.prepare(*parts(config.get("lr", 0.1)))
    track(model=model, optimizer=optimizer, scheduler=scheduler)
    for _ in steps():
        loss = model(torch.randn(8, 4)).square().mean()
        accelerator.backward(loss)
        optimizer.step()
        scheduler.step()
        optimizer.zero_grad()
        tune.report({"loss": loss.item(), "lr": optimizer.param_groups[0]["lr"]})


@loop(LOOPS)
def accelerates_loaders(config):
    loaders = []
    for is_stateful, is_seedable in itertools.product([False, True], repeat=2):
        options = DataLoaderConfiguration(
            use_stateful_dataloader=is_stateful, use_seedable_sampler=is_seedable
        )
        loader = torch.utils.data.DataLoader(range(8), 2, shuffle=True)
        loaders.append(Accelerator(cpu=True, dataloader_config=options).prepare(loader))
    track(loaders=loaders)
    for _ in steps():
        tune.report({f"order {i}": str(torch.cat([*each])) for i, each in enumerate(loaders)})


@loop(LOOPS)
def fabric(config):
    runner = Fabric(accelerator="cpu")
    model, optimizer, scheduler = parts(0.1)
    model, optimizer = runner.setup(model, optimizer)
    track(model=model, optimizer=optimizer, scheduler=scheduler)
    for _ in steps():
        optimizer.zero_grad()
        loss = model(torch.randn(8, 4)).square().mean()
        runner.backward(loss)
        optimizer.step()
        scheduler.step()
        tune.report({"loss": loss.item()})


@loop(LOOPS)
def optax_with_a_key(config):
    adam = optax.adam(0.1)
    state = {"weights": jax.numpy.ones(4), "key": jax.random.key(0)}
    state["adam"] = adam.init(state["weights"])
    track(state=state)
    for _ in steps():
        state["key"], key = jax.random.split(state["key"])
        updates, state["adam"] = adam.update(jax.random.normal(key, (4,)), state["adam"])
        state["weights"] = optax.apply_updates(state["weights"], updates)
        tune.report({"sum": float(state["weights"].sum())})


@pytest.fixture(scope="module")
def runs(tmp_path_factory):
    return run_three_ways(LOOPS, tmp_path_factory.mktemp("loops"))


@pytest.mark.parametrize("name", LOOPS)
def test_a_loop_ends_with_the_bits_of_its_unbroken_run(runs, name):
    assert_same_bits(runs[0], name)
    assert "WAYPOST_SILENCE" not in "".join(runs[1].values())


def test_a_clone_has_its_own_rate_inside_accelerates_wrappers(tmp_path):
    def search():
        run_config = tune.RunConfig(name="run", storage_path=tmp_path, verbose=0, resume=True)
        return tune.Tuner(accelerate, param_space={"lr": 0.1}, run_config=run_config).fit()

    (donor,) = search()
    waypost.open_experiment(tmp_path / "run").clone(donor, config={"lr": 0.4}, iterations=5)
    assert search()[1].metrics["lr"] == pytest.approx(0.4 * 0.5**5)


def test_an_accelerator_that_accumulates_across_steps_must_be_tracked(tmp_path, caplog):
    import accelerate
    import torch

    import waypost

    for name, batches, tracks in [("whole", 3, False), ("tracked", 1, True), ("lost", 1, False)]:
        assert not caplog.text
        accelerator = accelerate.Accelerator(cpu=True, gradient_accumulation_steps=3)
        model = accelerator.prepare(torch.nn.Linear(2, 1))
        with waypost.CheckpointManager(tmp_path / name) as run:
            run.track(model=model, **({"accelerator": accelerator} if tracks else {}))
            for _ in run.steps(3):
                for _ in range(batches):
                    with accelerator.accumulate(model):
                        pass
    assert "Add accelerator=accelerator to track()" in caplog.text
