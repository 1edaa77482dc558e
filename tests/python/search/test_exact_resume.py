import json
import random
import signal
from concurrent.futures import ThreadPoolExecutor

import pytest

from support.helpers import output_of, wait_for

SCHEDULERS = ["fifo", "asha", "promoting", "hyperband", "pbt"]

SEARCH = """
    import hashlib, json, sys, time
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
    results = tune.Tuner(
        globals()["with_" + sys.argv[3]],
        param_space={"lr": lr},
        tune_config=tune.TuneConfig(
            "min", "loss", num_samples=samples, seed=0, max_concurrent_trials=1, scheduler=scheduler
        ),
        run_config=tune.RunConfig(sys.argv[2], sys.argv[1], resume=True, verbose=0),
    ).fit()
    time.sleep(1000 * ("to be killed" in sys.argv))  # On a busy machine it can outrun its kill.

    def digest(result):
        weights = [tensor.tolist() for tensor in result.checkpoint.to_dict()["model"].values()]
        return hashlib.sha1(repr(weights).encode()).hexdigest()

    columns = ["trial_id", "training_iteration", "config/lr", "loss"]
    print(json.dumps([[r.metrics_dataframe[columns].values.tolist(), digest(r)] for r in results]))
"""


def iterations_in(experiment):
    """How many results the journal holds, counting those that ran again once."""
    lines = b"".join(path.read_bytes() for path in experiment.glob("journal/*.jsonl")).splitlines()
    facts = [json.loads(line) for line in lines if b'"reported"' in line and line.endswith(b'"}')]
    return len({(fact["trial"], fact["generation"], fact["iteration"]) for fact in facts})


# Each start with torch costs seconds, and where a kill lands matters only to the engine.
@pytest.mark.parametrize(("library", "kills"), [("numpy", 20), ("torch", 2)])
@pytest.mark.timeout(900)
def test_searches_killed_at_random_moments_equal_their_unbroken_runs(
    script, tmp_path, library, kills
):
    launch = script(SEARCH)

    def start(scheduler, name, *more):
        return launch(scheduler, name, library, *more)

    def compare(scheduler):
        unbroken = json.loads(output_of(start(scheduler, "unbroken")))
        total = iterations_in(tmp_path / scheduler / "unbroken")
        killed = tmp_path / scheduler / "killed"
        for goal in sorted(random.Random(scheduler).sample(range(1, total * 3 // 4), kills)):
            goal = min(max(goal, iterations_in(killed) + 1), total)
            driver = start(scheduler, "killed", "to be killed")
            wait_for(lambda goal=goal: iterations_in(killed) >= goal)
            driver.kill()
            assert driver.wait() == -signal.SIGKILL
        assert json.loads(output_of(start(scheduler, "killed"))) == unbroken, scheduler
        assert not list(killed.glob(".waypost-staging/*"))
        return unbroken

    # Most of the time goes to starting, so two run at once.
    with ThreadPoolExecutor(2) as pool:
        outcomes = dict(zip(SCHEDULERS, pool.map(compare, SCHEDULERS), strict=True))
    for scheduler in ("asha", "promoting", "hyperband"):
        assert len({len(rows) for rows, _ in outcomes[scheduler]}) > 2
    assert any(len({lr for _, _, lr, _ in rows}) > 1 for rows, _ in outcomes["pbt"])
