"""One measurement of how soon a trial can use its GPU, in a process of its own. gpu.py runs this.

The last line of output is the result, as JSON.
"""

import itertools
import json
import statistics
import subprocess
import sys
import time
from typing import Any

system, _, storage = sys.argv[1:4]
device: str = json.loads(sys.argv[4])["device"]


def first_kernel(config: dict[str, Any]) -> dict[str, float]:
    import torch

    torch.ones(1, device=config["device"]).item()
    return {"at": time.time()}


def times_of_trials() -> list[float]:
    import waypost
    from waypost import tune

    waypost.init(num_gpus=1)
    results = tune.Tuner(
        tune.with_resources(first_kernel, {"gpu": 1}),
        param_space={"device": device, "number": tune.grid_search(range(6))},
        tune_config=tune.TuneConfig(reuse_actors=system == "waypost reusing"),
        run_config=tune.RunConfig(storage_path=storage, verbose=0),
    ).fit()
    if results.errors:
        raise results.errors[0]
    return sorted(each.metrics["at"] for each in results)


def times_of_interpreters() -> list[float]:
    times = [time.time()]
    for _ in range(2):
        program = f"import torch; torch.ones(1, device={device!r}).item()"
        subprocess.run([sys.executable, "-c", program], check=True)
        times.append(time.time())
    return times


if __name__ == "__main__":
    times = times_of_trials() if system.startswith("waypost") else times_of_interpreters()
    gaps = [later - earlier for earlier, later in itertools.pairwise(times)]
    print(json.dumps({"start": statistics.median(gaps)}), flush=True)
