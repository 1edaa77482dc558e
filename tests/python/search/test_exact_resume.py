import functools
import json
import random
import signal

import pytest

import waypost
from support.helpers import journal_lines, output_of, wait_for

SCHEDULERS = ["fifo", "asha", "promoting", "hyperband", "pbt"]

SEARCH = """
    import sys, time
    from waypost.tune import schedulers

    def with_numpy(config):
        import numpy as np
        tune.track(model=(model := {"weight": np.random.randn(8)}))
        for _ in tune.steps(9):
            for x in np.random.randn(10, 32, 8):
                error = x @ model["weight"] - x[:, 0]
                model["weight"] -= config["lr"] * error @ x / 32
            time.sleep(0.004)
            tune.report({"loss": float(error @ error)})

    def with_torch(config):
        import torch

        layers = torch.nn.Linear(8, 16), torch.nn.Dropout(), torch.nn.Linear(16, 1)
        model = torch.nn.Sequential(*layers)
        optimizer = torch.optim.Adam(model.parameters(), config["lr"])
        schedule = torch.optim.lr_scheduler.StepLR(optimizer, 3)
        tune.track(model=model, optimizer=optimizer, schedule=schedule)
        for _ in tune.steps(9):
            for x in torch.randn(10, 32, 8):
                loss = (model(x) - x[:, :1]).square().mean()
                optimizer.zero_grad()
                loss.backward()
                optimizer.step()
            schedule.step()
            tune.report({"loss": loss.item()})

    lr = tune.loguniform(1e-4, 1e-1)
    scheduler, samples = {
        "fifo": (schedulers.FIFOScheduler(), 10),
        "asha": (schedulers.ASHAScheduler(max_t=9, reduction_factor=2), 24),
        "promoting": (schedulers.ASHAScheduler(max_t=9, reduction_factor=2, promote=True), 24),
        "hyperband": (schedulers.HyperBandScheduler(max_t=9), 20),
        "pbt": (schedulers.PopulationBasedTraining(
            "training_iteration", perturbation_interval=2, hyperparam_mutations={"lr": lr}), 8),
    }[sys.argv[1]]
    tune.Tuner(
        globals()["with_" + sys.argv[3]],
        param_space={"lr": lr},
        tune_config=tune.TuneConfig(
            "min", "loss", num_samples=samples, seed=0, max_concurrent_trials=1, scheduler=scheduler
        ),
        run_config=tune.RunConfig(sys.argv[2], sys.argv[1], resume=True, verbose=0),
    ).fit()
    time.sleep(1000 * ("to be killed" in sys.argv))  # On a busy machine it can outrun its kill.
"""


def iterations_in(experiment):
    """How many results the journal holds, counting those that ran again once."""
    return len({place_of(line) for line in journal_lines(experiment) if b'"reported"' in line})


@functools.cache
def place_of(line):
    fact = json.loads(line)
    return fact["trial"], fact["generation"], fact["iteration"]


def outcome_of(experiment):
    """The history and the final weights of each trial."""
    columns = ["trial_id", "training_iteration", "config/lr", "loss"]
    return [
        (
            result.metrics_dataframe[columns].values.tolist(),
            repr([tensor.tolist() for tensor in result.checkpoint.to_dict()["model"].values()]),
        )
        for result in waypost.open_experiment(experiment).results()
    ]


# Each start with torch costs seconds, and where a kill lands matters only to the engine.
@pytest.mark.slow(seconds=7)
@pytest.mark.parametrize(("library", "kills"), [("numpy", 20), ("torch", 2)])
@pytest.mark.parametrize("scheduler", SCHEDULERS)
@pytest.mark.timeout(400)
def test_a_search_killed_at_random_moments_equals_its_unbroken_run(
    script, tmp_path, scheduler, library, kills
):
    start = script(SEARCH)
    unbroken, killed = tmp_path / scheduler / "unbroken", tmp_path / scheduler / "killed"
    output_of(start(scheduler, "unbroken", library))
    total = iterations_in(unbroken)
    for goal in sorted(random.Random(scheduler).sample(range(1, total * 3 // 4), kills)):
        goal = min(max(goal, iterations_in(killed) + 1), total)
        driver = start(scheduler, "killed", library, "to be killed")
        wait_for(lambda goal=goal: iterations_in(killed) >= goal)
        driver.kill()
        assert driver.wait() == -signal.SIGKILL
    output_of(start(scheduler, "killed", library))

    expected = outcome_of(unbroken)
    assert outcome_of(killed) == expected
    assert not list(killed.glob(".waypost-staging/*"))
    if scheduler in ("asha", "promoting", "hyperband"):
        assert len({len(rows) for rows, _ in expected}) > 2
    if scheduler == "pbt":
        assert any(len({lr for _, _, lr, _ in rows}) > 1 for rows, _ in expected)
