import os
from pathlib import Path

from ray import tune


class WithDict(tune.Trainable):
    def setup(self, config):
        self.value = config["start"]

    def step(self):
        self.value += 1
        return {"value": self.value, "timesteps_this_iter": 5}

    def save_checkpoint(self, directory):
        return {"value": self.value}

    def load_checkpoint(self, state):
        self.value = state["value"]


class WithFiles(WithDict):
    def save_checkpoint(self, directory):
        Path(directory, "value").write_text(str(self.value))

    def load_checkpoint(self, directory):
        self.value = int(Path(directory, "value").read_text())


def story(kind):
    keys = ("value", "training_iteration", "iterations_since_restore", "timesteps_total", "done")
    first, second, third = (kind({"start": start}) for start in (10, 0, 0))
    results = [first.train(), first.train()]
    saved = first.save(os.path.abspath(kind.__name__))
    second.restore(saved)
    third.restore(saved.checkpoint.path)
    results += [second.train(), third.train()]
    for each in (first, second, third):
        each.stop()
    return [sorted(results[0]), *([result[key] for key in keys] for result in results)]


answer = [story(WithDict), story(WithFiles)]
