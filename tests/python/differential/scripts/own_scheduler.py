import os

from ray import tune
from ray.tune.schedulers import FIFOScheduler, TrialScheduler


class Counter(tune.Trainable):
    def setup(self, config):
        self.loads = 0

    def step(self):
        return {"loads": self.loads, "deep": {"value": 1}, "done": self.iteration == 3}

    def save_checkpoint(self, directory):
        return {"loads": self.loads}

    def load_checkpoint(self, state):
        self.loads = state["loads"] + 1


class ByRole(FIFOScheduler):
    def __init__(self):
        super().__init__()
        self.calls = {}

    def note(self, trial, *call):
        self.calls.setdefault(trial.config["role"], []).append(call)

    def on_trial_add(self, tune_controller, trial):
        self.note(trial, "add", trial.status)

    def on_trial_result(self, tune_controller, trial, result):
        self.note(trial, "result", result["training_iteration"], result["deep/value"])
        at_two = {"stopped": TrialScheduler.STOP, "paused": TrialScheduler.PAUSE}
        if result["training_iteration"] == 2:
            return at_two.get(trial.config["role"], TrialScheduler.CONTINUE)
        return TrialScheduler.CONTINUE

    def on_trial_complete(self, tune_controller, trial, result):
        self.note(trial, "complete", result["training_iteration"])


scheduler = ByRole()
results = tune.Tuner(
    Counter,
    param_space={"role": tune.grid_search(["plain", "stopped", "paused"])},
    tune_config=tune.TuneConfig(scheduler=scheduler),
    run_config=tune.RunConfig(storage_path=os.path.abspath("runs"), verbose=0),
).fit()
answer = {
    "calls": scheduler.calls,
    "ends": sorted(
        (each.config["role"], each.metrics["training_iteration"], each.metrics["loads"])
        for each in results
    ),
}
