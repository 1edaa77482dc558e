"""Prints what comes of the code that picks its instructions by processor: TPE and the hash."""

import json
import tempfile
from pathlib import Path

import waypost
from waypost import tune

with tempfile.TemporaryDirectory() as storage:
    results = tune.Tuner(
        lambda config: {"loss": (config["x"] - 0.3) ** 2},
        param_space={"x": tune.uniform(0, 1)},
        tune_config=tune.TuneConfig(
            metric="loss",
            mode="min",
            num_samples=30,
            seed=0,
            max_concurrent_trials=1,
            search_alg=tune.search.TPESearch(),
        ),
        run_config=tune.RunConfig(name="tpe", storage_path=storage, verbose=0),
    ).fit()
    print([each.config["x"] for each in results])

    with waypost.CheckpointManager(Path(storage, "manager")) as manager:
        saved = manager.save(waypost.Checkpoint.from_dict({"data": bytes(range(256)) * 4096}))
        manifest = json.loads(Path(saved.path, "waypost-manifest.json").read_text())
    print([file["xxh3"] for file in manifest["files"]])
