import os
import tempfile

from ray import tune


class Recorder(tune.Callback):
    """Without on_trial_restore, which Ray 2.61 documents but does not call here."""

    def __init__(self):
        self.calls = []

    def setup(self, stop, num_samples, total_num_samples, **info):
        self.calls.append(["setup", stop, num_samples, total_num_samples])

    def on_trial_start(self, iteration, trials, trial, **info):
        self.calls.append(["start", trial.status])

    def on_trial_result(self, iteration, trials, trial, result, **info):
        before = trial.last_result.get("step")
        self.calls.append(["result", result["step"], result["done"], before, result["config"]])

    def on_checkpoint(self, iteration, trials, trial, checkpoint, **info):
        self.calls.append(["checkpoint", os.path.basename(checkpoint.path)])

    def on_trial_save(self, iteration, trials, trial, **info):
        self.calls.append(["save"])

    def on_trial_complete(self, iteration, trials, trial, **info):
        self.calls.append(["complete", trial.last_result["step"], trial.last_result["done"]])

    def on_trial_recover(self, iteration, trials, trial, **info):
        self.calls.append(["recover"])

    def on_trial_error(self, iteration, trials, trial, **info):
        self.calls.append(["error"])

    def on_experiment_end(self, trials, **info):
        self.calls.append(["end", [trial.status for trial in trials]])


def train(config):
    for step in range(2 if tune.get_checkpoint() else 0, 3):
        with tempfile.TemporaryDirectory() as directory:
            checkpoint = tune.Checkpoint.from_directory(directory) if step == 1 else None
            tune.report({"step": step}, checkpoint=checkpoint)
    if config["fails"]:
        raise ValueError("as planned")


def calls(fails, **options):
    recorder = Recorder()
    run_config = tune.RunConfig(
        storage_path=os.path.abspath("runs"), callbacks=[recorder], verbose=0, **options
    )
    tune.Tuner(train, param_space={"fails": fails}, run_config=run_config).fit()
    return recorder.calls


answer = {
    "returns": calls(False),
    "is stopped": calls(False, stop={"step": 1}),
    "fails": calls(True, failure_config=tune.FailureConfig(max_failures=1)),
}
