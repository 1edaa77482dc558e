import os

from ray import tune
from ray.tune.search import BasicVariantGenerator


def search(space, **options):
    results = tune.Tuner(
        lambda config: {"score": 1},
        param_space=space,
        tune_config=tune.TuneConfig(reuse_actors=True, **options),
        run_config=tune.RunConfig(storage_path=os.path.abspath("runs"), verbose=0),
    ).fit()
    return sorted(results, key=lambda result: result.metrics["trial_id"][-5:])


grid = search(
    {
        "width": tune.grid_search([8, 16, 32]),
        "model": {"act": tune.grid_search(["relu", "gelu"]), "layers": [1, tune.choice([2])]},
        "double": tune.sample_from(lambda config: config["width"] * 2),
        "older": tune.sample_from(lambda spec: spec.config.width + 1),
    },
    num_samples=2,
)
given = search(
    {"a": tune.grid_search([1, 2]), "b": tune.choice([7]), "c": "fixed"},
    num_samples=3,
    search_alg=BasicVariantGenerator(points_to_evaluate=[{"a": 2, "b": 7}, {"b": 7}]),
)
shared = search(
    {"a": tune.grid_search([1, 2, 3]), "b": tune.uniform(0, 1)},
    num_samples=2,
    search_alg=BasicVariantGenerator(constant_grid_search=True),
)
answer = {
    "grid": [result.config for result in grid],
    "given points": [result.config for result in given],
    "random values": len({result.config["b"] for result in shared}),
    "tags": [result.metrics["experiment_tag"] for result in given[3:]],
}
