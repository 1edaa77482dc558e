import json
import os
import time
from pathlib import Path

import pytest

import waypost
from support.background import in_background
from support.helpers import flip_last_byte, history, of, wait_for
from support.pause_helpers import run_until
from waypost import tune
from waypost._util.errors import UsageError
from waypost.tune.schedulers import (
    ASHAScheduler,
    ElasticScheduler,
    PopulationBasedTraining,
    ResourceChangingScheduler,
)

pytestmark = pytest.mark.usefixtures("pickled_by_value")


@pytest.fixture(autouse=True)
def four_cpus(two_cpus):
    waypost.init(num_cpus=4)


def ask_for(workers):
    context = tune.get_context()
    if context.get_world_rank() == 0:
        experiment = waypost.open_experiment(Path(context.get_trial_dir()).parents[1])
        experiment.rescale(context.get_trial_id(), workers)


def train_with_ddp(config):
    import torch

    from waypost import elastic

    torch.distributed.init_process_group("gloo")
    torch.manual_seed(0)
    data = torch.utils.data.TensorDataset(torch.arange(120), torch.randn(120, 8))
    layers = torch.nn.Linear(8, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1)
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Sequential(*layers))
    optimizer = torch.optim.Adam(model.parameters(), 0.01)
    loader = elastic.DataLoader(data, 12, shuffle=True, num_workers=config["prefetchers"])
    state, context = {"batches": 0}, tune.get_context()
    tune.track(model=model, optimizer=optimizer, loader=loader, state=state)
    for epoch in tune.steps(2):
        for indexes, x in loader:
            optimizer.zero_grad()
            (model(x) - x[:, :1]).square().mean().backward()
            optimizer.step()
            with open("seen", "a") as file:
                print(json.dumps([epoch, context.get_world_size(), indexes.tolist()]), file=file)
            state["batches"] += 1
            if workers := config["sizes"].get(str(state["batches"])):
                ask_for(workers)
        tune.report({"rescales": context.rescale_count})


@pytest.mark.slow(seconds=5)
def test_ddp_rescaled_in_mid_epoch_sees_each_sample_once_and_ends_the_same(fit):
    import torch

    sizes = tune.grid_search([{}, {"3": 2, "7": 3, "14": 1}])
    space = {"sizes": sizes, "prefetchers": tune.grid_search([0, 1])}
    results = fit(tune.with_workers(train_with_ddp, (1, 3)), space, max_concurrent_trials=1)
    for prefetchers in (0, 1):
        steady, rescaled = (each for each in results if each.config["prefetchers"] == prefetchers)
        seen = [json.loads(line) for line in Path(rescaled.path, "seen").read_text().splitlines()]
        assert [workers for _, workers, _ in seen] == [1] * 3 + [2] * 8 + [3] * 21 + [1] * 6
        for epoch in range(2):
            samples = [index for at, _, indexes in seen if at == epoch for index in indexes]
            assert sorted(samples) == list(range(120)) != samples
        assert history(rescaled, "rescales") == [2, 3]
        assert history(rescaled, "training_iteration") == [1, 2]
        weights = (each.checkpoint.to_dict()["model"] for each in (steady, rescaled))
        torch.testing.assert_close(*weights, atol=1e-6, rtol=1e-5)


@pytest.mark.slow(seconds=5)
def test_a_trial_does_not_leave_in_the_middle_of_validation(fit):
    def train(config):
        import torch  # noqa: F401 (The template then imports it once, for all workers.)

        from waypost import elastic

        loader, validation = elastic.DataLoader(range(4), 2), elastic.DataLoader(range(10), 2)
        tune.track(loader=loader, validation=validation)
        while loader.epoch < 2:
            for _ in loader:
                tune.report({"validated": 0})
            batches = 0
            for _ in validation:
                ask_for(2)
                batches += 1
            tune.report({"validated": batches})

    assert history(fit(tune.with_workers(train, (1, 2)))[0], "validated") == [0, 0, 5] * 2


@pytest.mark.slow(seconds=7)
def test_a_step_that_keeps_its_iterator_resumes_with_the_next_epoch(fit):
    def train(config):
        import torch  # noqa: F401 (The template then imports it once, for all workers.)

        from waypost import elastic

        loader = elastic.DataLoader(range(8), 4, leave_every=0)
        tune.track(loader=loader)
        for step in tune.steps(3):
            batches = iter(loader)
            tune.report({"first": [int(next(batches)[0]) for _ in range(len(loader))]})
            ask_for(2 - step % 2)

    assert history(fit(tune.with_workers(train, (1, 2)))[0], "first") == [[0, 4]] * 3


@pytest.mark.slow(seconds=4)
def test_a_rank_that_comes_back_within_a_step_draws_new_numbers(fit):
    def train(config):
        import random

        import torch  # noqa: F401 (The template then imports it once, for all workers.)

        from waypost import elastic

        loader, state = elastic.DataLoader(range(12), 2), {"batches": 0}
        tune.track(loader=loader, state=state)
        for _ in tune.steps(1):
            for _ in loader:
                with open("draws", "a") as file:
                    print(random.random(), file=file)
                state["batches"] += 1
                ask_for(1 + state["batches"] % 2)

    draws = Path(fit(tune.with_workers(train, (1, 2)))[0].path, "draws").read_text().split()
    assert len(draws) == len(set(draws)) == 9


def sleeps(config):
    """A step takes less time with more ranks."""
    tune.track(state={})
    context = tune.get_context()
    for _ in tune.steps(config.get("steps")):
        time.sleep(0.04 / context.get_world_size())
        tune.report({"workers": context.get_world_size(), "score": config.get("score", 0)})


def test_a_trial_is_paused_and_goes_on_at_another_size_as_itself(fit, tmp_path):
    with in_background(fit, tune.with_workers(sleeps, (2, 8)), {"score": 5}) as search:
        wait_for(lambda: any(tmp_path.glob("run/trials/*")))
        experiment = waypost.open_experiment(tmp_path / "run")
        wait_for(lambda: any(trial.iteration for trial in experiment.trials))
        (trial,) = experiment.trials
        for workers, cause in [(1, "2 to 8 workers"), (5, "rank 4 can never start"), (-1, "least")]:
            with pytest.raises(UsageError, match=cause):
                experiment.rescale(trial, workers)
        experiment.rescale(trial, 0)
        wait_for(lambda: experiment.trials[0].status == "PAUSED")
        assert experiment.trials[0].workers == 0
        experiment.rescale(trial, 4)
        wait_for(lambda: experiment.trials[0].metrics["workers"] == 4)
        experiment.stop()
        (result,) = search.result()
    (after,) = experiment.trials
    assert (after.trial_id, after.config, after.rescale_count) == (trial.trial_id, {"score": 5}, 1)
    assert history(result, "training_iteration") == list(range(1, after.iteration + 1))
    assert sorted(history(result, "workers")) == history(result, "workers")
    with pytest.raises(UsageError, match="has ended"):
        experiment.rescale(trial, 2)


@pytest.mark.slow
def test_more_ranks_pass_over_a_damaged_checkpoint_together(fit, capsys, tmp_path):
    def train(config):
        context = tune.get_context()
        tune.track(state=(state := {"steps": 0}))
        if context.get_world_size() == 4:
            Path(f"found {context.get_world_rank()}").write_text(str(state["steps"]))
        for step in tune.steps(5):
            state["steps"] += 1
            if step == 2 and context.get_world_size() == 2:
                ask_for(0)
            tune.report({"workers": context.get_world_size(), **state})

    saves = tune.CheckpointConfig(9, checkpoint_frequency=1)
    elastic, options = (
        tune.with_workers(train, (2, 4)),
        {"resume": True, "checkpoint_config": saves},
    )
    run_until(["PAUSED"], tmp_path / "run", lambda: fit(elastic, **options))
    newest = max(tmp_path.glob("run/trials/*/checkpoint_000002/*.safetensors"))
    flip_last_byte(newest)
    experiment = waypost.open_experiment(tmp_path / "run")
    experiment.rescale(experiment.trials[0], 4)
    (result,) = fit(elastic, **options)
    assert "checkpoint_000002 is damaged" in capsys.readouterr().err
    assert [path.read_text() for path in Path(result.path).glob("found *")] == ["2"] * 4
    assert history(result, "workers") == [2, 2, 4, 4, 4]
    assert history(result, "steps") == [1, 2, 3, 4, 5]


@pytest.mark.slow
def test_a_trial_trains_on_until_slots_are_free_and_nothing_takes_them(fit, tmp_path):
    def train(config):
        tune.track(state={})
        context = tune.get_context()
        for step in tune.steps():
            if config["grows"] and step == 0:
                ask_for(4)
            if config["grows"] and step == 2:
                (tmp_path / "trained on").touch()
            if not config["grows"]:
                wait_for((tmp_path / "trained on").exists)
            time.sleep(0.01)
            workers = context.get_world_size()
            done = workers == 4 or not config["grows"]
            tune.report({"workers": workers, "at": time.time(), "done": done})

    space = {"grows": tune.grid_search([False, True, False])}
    beside, grown, last = fit(tune.with_workers(train, (2, 4)), space)
    sizes = history(grown, "workers")
    assert sizes.count(2) > 1 and sizes[-1] == 4
    assert beside.metrics["at"] < grown.metrics["at"] < last.metrics["at"]


@pytest.mark.slow
def test_survivors_take_over_what_stopped_trials_leave(fit, tmp_path):
    def train(config):
        tune.track(state={})
        # ASHA would stop none, if they came to its first rung from the worst to the best.
        if config["score"] < 9:
            wait_for((tmp_path / "best is ranked").exists)
        workers = tune.get_context().get_world_size()
        for step in tune.steps():
            time.sleep(0.04 / workers)
            # On a busy machine a restart costs more, and so takes more than 120 steps to pay.
            done = step >= 119 and workers > 1
            tune.report({"workers": workers, "score": config["score"], "done": done})
            if step == 1:
                (tmp_path / "best is ranked").touch()

    results = fit(
        tune.with_workers(train, (1, 4)),
        {"score": tune.grid_search([9, 5, 4, 3, 2, 1])},
        scheduler=ElasticScheduler(ASHAScheduler(max_t=2000, grace_period=2, reduction_factor=100)),
        metric="score",
        mode="max",
    )
    sizes = history(results[0], "workers")
    assert (sizes[0], results.num_terminated) == (1, 6)
    assert len(sizes) == results[0].metrics["training_iteration"] >= 120
    assert max(sizes) > 1


@pytest.mark.slow
def test_a_population_shares_the_machine_evenly(fit):
    base = PopulationBasedTraining(
        "training_iteration",
        perturbation_interval=2,
        hyperparam_mutations={"score": tune.uniform(1, 2)},
        synch=True,
    )
    options = {"scheduler": ElasticScheduler(base), "metric": "score", "mode": "max"}
    results = fit(tune.with_workers(sleeps, (1, 4)), {"steps": 6}, num_samples=2, **options)
    assert [history(result, "workers")[0] for result in results] == [2, 2]
    assert [result.metrics["training_iteration"] for result in results] == [6, 6]
    assert any(
        len(each.lineage) > 1 for each in waypost.open_experiment(results.experiment_path).trials
    )


def test_an_elastic_scheduler_needs_workers_and_a_built_in_base(fit):
    with pytest.raises(UsageError, match="needs trials of with_workers"):
        fit(sleeps, scheduler=ElasticScheduler())
    own = type("Own", (ASHAScheduler,), {"on_trial_add": lambda *_: None})()
    with pytest.raises(UsageError, match="built-in"):
        fit(tune.with_workers(sleeps, (1, 2)), scheduler=ElasticScheduler(own))
    with pytest.raises(UsageError, match="fairness"):
        ElasticScheduler(fairness=2)


def saves_itself(config):
    checkpoint = tune.get_checkpoint()
    for step in range(checkpoint.to_dict()["step"] + 1 if checkpoint else 0, 4):
        cpus = tune.get_context().get_trial_resources().required_resources["CPU"]
        metrics = {"cpus": cpus, "threads": int(os.environ["OMP_NUM_THREADS"])}
        tune.report(metrics, checkpoint=of(step=step))


@pytest.mark.slow
def test_a_function_of_the_user_s_changes_resources(fit):
    def allocate(controller, trial, result, scheduler):
        assert controller._resource_updater.get_num_cpus() == 4
        assert scheduler.base_trial_resources.required_resources == {"CPU": 1}
        return {1: {"cpu": 3}, 3: tune.PlacementGroupFactory([{"CPU": 2}])}.get(
            result["training_iteration"]
        )

    (result,) = fit(saves_itself, scheduler=ResourceChangingScheduler(None, allocate))
    assert history(result, "cpus") == history(result, "threads") == [1, 3, 3, 2]
    (greedy,) = fit(saves_itself, scheduler=ResourceChangingScheduler(None, lambda *_: {"cpu": 9}))
    assert "can never start" in str(greedy.error)


@pytest.mark.slow(seconds=4)
def test_none_of_two_hundred_trials_starves_when_each_is_resized_after_its_first_step(fit):
    results = fit(
        tune.with_resources(saves_itself, {"cpu": 2}),
        {"cpu": tune.grid_search([1, 3])},
        scheduler=ResourceChangingScheduler(None, lambda _, trial, *rest: trial.config),
        num_samples=100,
        stop={"training_iteration": 2},
        verbose=0,
    )
    assert results.num_terminated == 200
    sizes = {(result.config["cpu"], *history(result, "cpus")) for result in results}
    # A trial that finds no free CPU to grow into trains on at its size.
    assert sizes - {(3, 2, 2)} == {(1, 2, 1), (3, 2, 3)}


@pytest.mark.slow
def test_by_default_resources_are_shared_evenly(fit):
    results = fit(saves_itself, scheduler=ResourceChangingScheduler(), num_samples=2)
    for result in results:
        assert history(result, "cpus")[0] == 1
        assert result.metrics["cpus"] in (2, 4)
    (ranked,) = fit(tune.with_workers(saves_itself, 2), scheduler=ResourceChangingScheduler())
    assert history(ranked, "cpus") == [1, 2, 2, 2]
