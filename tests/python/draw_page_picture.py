"""Draws docs/page.png from a PBT search of a synthetic loss. It needs Chromium."""

import math
import random
import tempfile
from pathlib import Path

from support.page_helpers import Page, start_chromium
from waypost import tune

PICTURE = Path(__file__).parents[2] / "docs" / "page.png"
RANGES = {"lr": tune.loguniform(1e-4, 0.1), "momentum": tune.uniform(0.7, 0.99)}


def train(config):
    state = {"loss": 2.3}
    tune.track(state=state)
    distance = abs(math.log10(config["lr"]) + 2.2) + 4 * abs(config["momentum"] - 0.92)
    for epoch in tune.steps(30):
        if config["width"] == 512 and epoch == 3:
            raise MemoryError("The model is too wide.")
        state["loss"] *= 1 - 0.16 * math.exp(-distance) + random.gauss(0, 0.01)
        print(f"epoch {epoch + 1}: loss {state['loss']:.4f}")
        tune.report({"loss": state["loss"], "accuracy": math.exp(-state["loss"])})


def search(storage):
    scheduler = tune.schedulers.PopulationBasedTraining(
        time_attr="training_iteration",
        perturbation_interval=8,
        hyperparam_mutations=RANGES,
        synch=True,
        keep_in_range=True,
    )
    return tune.Tuner(
        train,
        param_space={**RANGES, "width": tune.choice([64, 128, 256, 512])},
        tune_config=tune.TuneConfig("min", "loss", scheduler=scheduler, num_samples=14, seed=3),
        run_config=tune.RunConfig("pbt-demo", storage, verbose=0),
    ).fit()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        results = search(directory)
        with start_chromium() as browser:
            page = Page(browser)
            page.open_report(results.experiment_path)
            page.click("#best")
            browser.save_screenshot(PICTURE)
