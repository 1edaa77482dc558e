"""Starts Waypost or Ray Tune for a workload, so that the same code drives both."""

import json
import os
import sys
from typing import Any

SLOTS = 2

system, workload, storage = sys.argv[1:4]
options: dict[str, Any] = json.loads(sys.argv[4])
os.environ["TUNE_DISABLE_AUTO_CALLBACK_LOGGERS"] = "0" if options.get("files") else "1"


def start_cluster() -> str:
    """Gives its address. The head holds no trials."""
    from ray.cluster_utils import Cluster

    memory = {"object_store_memory": 100 * 2**20}
    cluster = Cluster(True, head_node_args={"num_cpus": 0, "include_dashboard": False, **memory})
    for _ in range(options["nodes"]):
        cluster.add_node(num_cpus=options["slots"] // options["nodes"], **memory)
    return str(cluster.address)


def start_ray() -> Any:
    # Ray at its fastest: no dashboard, and no snapshots of the experiment.
    os.environ["TUNE_GLOBAL_CHECKPOINT_S"] = "100000"
    if options.get("buffered"):
        os.environ["TUNE_RESULT_BUFFER_LENGTH"] = "1000"
    import ray
    import ray.tune
    import ray.tune.schedulers

    if "nodes" in options:
        ray.init(start_cluster())
    else:
        # Without "local", Ray looks for the cluster that an earlier workload started.
        ray.init("local", num_cpus=SLOTS, include_dashboard=False, object_store_memory=100 * 2**20)
    return ray.tune


def start_waypost() -> Any:
    import waypost

    if "nodes" in options:
        waypost.init(start_cluster())
    else:
        waypost.init(num_cpus=SLOTS)
    return waypost.tune


tune: Any = {"ray": start_ray, "waypost": start_waypost}.get(system, lambda: None)()


def fit(trainable: Any, space: dict[str, Any], stop: Any = None, **tune_config: Any) -> Any:
    run_config = tune.RunConfig(name="bench", storage_path=storage, verbose=0, stop=stop)
    if isinstance(trainable, type):
        run_config.checkpoint_config = tune.CheckpointConfig(checkpoint_at_end=False)
    results = tune.Tuner(
        trainable,
        param_space=space,
        tune_config=tune.TuneConfig(reuse_actors=options.get("reuse", False), **tune_config),
        run_config=run_config,
    ).fit()
    assert results.num_terminated == len(results) >= tune_config.get("num_samples", 1)
    return results
