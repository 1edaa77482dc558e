"""The problems with learning curves that searches are compared on. Lower is better in all.

AutoSearch's constants were chosen on the tuning half alone. The split alternates through each set,
and was fixed before any result was seen.
"""

import functools
import itertools
import json
import os
import statistics
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from harness import SCRATCH, kept
from sampler_tasks import Parameters

DATA_VARIABLE = "CURVE_DATA"
# curve_tables.py makes these. Each half of the tasks has one of each kind of model.
OWN_TABLES = [
    "mlp_mislabelled",
    "mlp_clusters",
    "cnn_digits",
    "cnn_mislabelled",
    "transformer_majority",
    "transformer_pointer",
    "boosting_tumours",
    "boosting_clusters",
]
# A search's trainer takes the parameters' values in order, and gives the loss after each epoch.
Trainer = Callable[[list[Any]], list[float]]


@dataclass(frozen=True)
class CurveTask:
    parameters: Parameters
    max_t: int
    full_training: float  # The epochs of a typical curve.
    best: float  # The least and the median of a large sample's lowest losses.
    median: float
    new_trainer: Callable[[], Trainer]

    def regret(self, loss: Any) -> Any:
        return np.minimum((loss - self.best) / (self.median - self.best), 1)


def data_folder() -> Path:
    if DATA_VARIABLE not in os.environ:
        raise SystemExit(f"Set {DATA_VARIABLE} to the folder that benchmarks/README.md describes.")
    return Path(os.environ[DATA_VARIABLE])


def curve_task_names(held_out: bool) -> list[str]:
    sets = {
        "LCBench": list(lcbench_codes()),
        "TaskSet": sorted(path.stem for path in (data_folder() / "taskset").glob("*.npz")),
        "NMTLC": list(translation_runs()),
        "Own": OWN_TABLES,
    }
    return [f"{kind}/{name}" for kind, names in sets.items() for name in names[held_out::2]]


@functools.cache
def load_curve_task(name: str) -> CurveTask:
    kind, own_name = name.split("/")
    loaders = {"LCBench": lcbench, "TaskSet": taskset, "NMTLC": translation, "Own": own_table}
    return loaders[kind](own_name)


def task_of(
    parameters: Parameters, sample: Sequence[Any], new_trainer: Callable[[], Trainer]
) -> CurveTask:
    lowest = [np.nanmin([*curve, np.inf]) for curve in sample]
    lengths = [len(curve) for curve in sample]
    return CurveTask(
        parameters,
        max(lengths),
        statistics.mean(lengths),
        min(lowest),
        statistics.median(lowest),
        new_trainer,
    )


def nearest_rows(points: Any, curves: Sequence[Any], may_repeat: bool) -> Trainer:
    penalties = np.zeros(len(points))

    def train(values: list[Any]) -> list[float]:
        row = int((((points - np.array(values, float)) ** 2).sum(axis=1) + penalties).argmin())
        penalties[row] += 0 if may_repeat else 1e6
        return [float(loss) for loss in curves[row]]

    return train


def lcbench_codes() -> dict[str, int]:
    encoding = json.loads((data_folder() / "lcbench" / "encoding.json").read_text())
    return dict(encoding["OpenML_task_id"])


def lcbench(name: str) -> CurveTask:
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    model = onnxruntime.InferenceSession(str(data_folder() / "lcbench" / "model.onnx"), options)
    codes = np.full((52, 1), lcbench_codes()[name], np.int32)

    def train(values: list[Any]) -> list[float]:
        batch, rate, momentum, decay, layers, units, dropout = values
        config = [
            round(16 * 32**batch),
            1e-4 * 1000**rate,
            0.1 + 0.89 * momentum,
            1e-5 + 0.09999 * decay,
            1 + layers,
            round(64 * 16**units),
            dropout,
        ]
        rows = np.array([[epoch, *config] for epoch in range(1, 53)], np.float32)
        (outputs,) = model.run(None, {"x_cat": codes, "x_cont": rows})
        return list((-outputs[:, 1]).tolist())

    parameters: Parameters = {f"x{i}": ("float", 0.0, 1.0) for i in range(7)}
    parameters["x4"] = ("integer", 5)
    draws = np.random.default_rng(0).random((2000, 7))
    points = [[*draw[:4], int(5 * draw[4]), *draw[5:]] for draw in draws]
    sample = kept(f"LCBench {name}", lambda: [train(point) for point in points])
    return task_of(parameters, sample, lambda: train)


def taskset(name: str) -> CurveTask:
    table = np.load(data_folder() / "taskset" / f"{name}.npz")
    is_beta = np.array(["beta" in each for each in table["names"]])
    logs = np.log(np.where(is_beta, 1 - table["configs"], table["configs"]))
    points = (logs - logs.min(axis=0)) / np.ptp(logs, axis=0)
    curves = np.minimum(table["valid_loss"][:, 1:], 1)
    parameters: Parameters = {f"x{i}": ("float", 0.0, 1.0) for i in range(points.shape[1])}
    return task_of(parameters, curves, lambda: nearest_rows(points, curves, may_repeat=False))


@functools.cache
def translation_runs() -> dict[str, list[dict[str, Any]]]:
    runs: dict[str, list[dict[str, Any]]] = {}
    for run in json.loads((data_folder() / "nmtlc" / "nmtlc.json").read_text()):
        runs.setdefault(f"{run['dataset_name']}-{run['basemodel']}", []).append(run)
    return runs


def translation(name: str) -> CurveTask:
    runs = translation_runs()[name]
    levels = {
        key: sorted({run["hyperparams"][key] for run in runs}) for key in runs[0]["hyperparams"]
    }
    levels = {key: values for key, values in levels.items() if len(values) > 1}
    points = np.array(
        [[levels[key].index(run["hyperparams"][key]) for key in levels] for run in runs]
    )
    curves = [run["perplexity_curve"] for run in runs]
    parameters: Parameters = {key: ("integer", len(values)) for key, values in levels.items()}
    return task_of(parameters, curves, lambda: nearest_rows(points, curves, may_repeat=True))


def own_table(name: str) -> CurveTask:
    table = json.loads((SCRATCH / "curve-tables" / f"{name}.json").read_text())
    grid, curves = table["grid"], table["curves"]
    points = np.array(list(itertools.product(*(range(len(values)) for values in grid.values()))))
    parameters: Parameters = {
        key: ("category" if isinstance(values[0], str) else "integer", len(values))
        for key, values in grid.items()
    }
    return task_of(parameters, curves, lambda: nearest_rows(points, curves, may_repeat=True))
