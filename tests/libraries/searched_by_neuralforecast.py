"""A search by neuralforecast itself. Its first run is killed in the second of three trials."""

import json
import os
import signal
from pathlib import Path

import numpy as np
import pandas as pd
from neuralforecast import NeuralForecast
from neuralforecast.auto import AutoMLP
from neuralforecast.common._base_auto import RayOptions
from ray import air, tune


class KillsOnce(tune.Callback):
    def on_trial_result(self, trial, **_):
        if trial.trial_id.endswith("1") and not Path("killed").exists():
            Path("killed").touch()
            os.kill(os.getpid(), signal.SIGKILL)


config = {
    "input_size": 8,
    "hidden_size": tune.choice([8, 16]),
    "learning_rate": tune.loguniform(1e-3, 1e-1),
    "max_steps": 6,
    "val_check_steps": 2,
    "logger": False,
    "enable_progress_bar": False,
}
run_config = air.RunConfig("run", os.getcwd(), resume=True, callbacks=[KillsOnce()])
options = RayOptions(run_config=run_config, cpus=len(os.sched_getaffinity(0)), gpus=0)
forecaster = NeuralForecast([AutoMLP(4, config=config, num_samples=3, ray_options=options)], freq=1)
series = pd.DataFrame({"unique_id": "a", "ds": np.arange(80), "y": np.sin(np.arange(80) / 3)})
forecaster.fit(series, val_size=8)
Path("forecast.json").write_text(json.dumps(forecaster.predict()["AutoMLP"].tolist()))
