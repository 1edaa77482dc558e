import os

from ray import tune
from ray.tune.search import ConcurrencyLimiter, Repeater, Searcher
from ray.tune.search.optuna import OptunaSearch


class Countdown(Searcher):
    def __init__(self, left):
        super().__init__(metric="loss", mode="min")
        self.left, self.calls = left, []

    def suggest(self, trial_id):
        if self.left == 0:
            return Searcher.FINISHED
        self.left -= 1
        return {"x": self.left}

    def on_trial_result(self, trial_id, result):
        self.calls.append(["result", result["loss"]])

    def on_trial_complete(self, trial_id, result=None, error=False):
        self.calls.append(["complete", result and result["loss"], error])

    def save(self, checkpoint_path):
        pass


def train(config):
    if config["x"] == 2:
        raise ValueError("as planned")
    for step in range(2):
        tune.report({"loss": (config["x"] - 1) ** 2 + step + config.get("__trial_index__", 0)})


def configs(searcher, space, samples):
    results = tune.Tuner(
        train,
        param_space=space,
        tune_config=tune.TuneConfig(
            metric="loss", mode="min", search_alg=searcher, num_samples=samples, reuse_actors=True
        ),
        run_config=tune.RunConfig(storage_path=os.path.abspath("runs"), verbose=0),
    ).fit()
    return sorted(sorted(each.config.items()) for each in results if not each.error)


plain, repeated = Countdown(4), Countdown(2)
space = {"x": tune.uniform(-1, 1.5), "n": tune.randint(1, 9), "kind": tune.choice(["a", "b"])}
optuna = OptunaSearch(seed=3, points_to_evaluate=[{"x": 0.25, "n": 2, "kind": "b"}])
answer = {
    "plain": [configs(ConcurrencyLimiter(plain, 1), {"fixed": 1}, 9), plain.calls],
    "repeated": [configs(Repeater(repeated, 3), {}, 6), sorted(repeated.calls)],
    "optuna": configs(ConcurrencyLimiter(optuna, 1), space, 14),
}
