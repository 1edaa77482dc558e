"""Waypost's searches on tasks with curves, run by the real controller in curve_simulation.cpp."""

import json
import math
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from curve_tasks import CurveTask
from sampler_drivers import waypost_space
from waypost import _core
from waypost._space.codec import encode_space
from waypost.tune.schedulers import ASHAScheduler


@dataclass(frozen=True)
class Outcome:
    losses: list[float]  # In the order of their reports.
    configs: list[dict[str, Any]]  # That of each report.
    trials: list[dict[str, Any]]  # Each one's config and signed best value, as a warm start has it.
    converged_at: int | None  # The number of reports after which it said that it would gain little.


def _under_asha(kind: str, **options: Any) -> Callable[[CurveTask], dict[str, Any]]:
    return lambda task: {
        "searcher": {"kind": kind},
        "scheduler": ASHAScheduler(max_t=task.max_t, **options)._describe(),
    }


def auto_settings(max_t: int | None, **options: Any) -> dict[str, Any]:
    description = {"kind": "auto", "time_attr": "training_iteration", "max_t": max_t}
    return {"searcher": description | options, "scheduler": description}


SEARCHES: dict[str, Callable[[CurveTask], dict[str, Any]]] = {
    "AutoSearch": lambda task: auto_settings(task.max_t),
    "AutoSearch without max_t": lambda _: auto_settings(None),
    "ASHA, random": _under_asha("random"),
    "ASHA, random, from 4": _under_asha("random", grace_period=4),
    "ASHA, TPE": _under_asha("tpe"),
    "ASHA, TPE, from 4": _under_asha("tpe", grace_period=4),
    "ASHA, GPSearch": _under_asha("gp"),
    "Promoting ASHA, random": _under_asha("random", promote=True),
    "Promoting ASHA, TPE": _under_asha("tpe", promote=True),
}


def epoch_cost(config: dict[str, Any]) -> float:
    """For LCBench: a fixed cost for each batch, and the arithmetic of the layers."""
    batches, layers, units = 32 ** (1 - config["x0"]), 1 + config["x4"], 16 ** config["x5"]
    return float(batches + layers * units**2 / 16)


def run_search(
    name: str, task: CurveTask, seed: int, slots: int, epochs: int, **changes: Any
) -> Outcome:
    """`changes` are further settings of the engine."""
    settings = {
        "trainable": "curve",
        "metric": "loss",
        "mode": "min",
        "seed": seed,
        "num_samples": -1,
        "iteration_budget": epochs,
        "max_failures": 0,
        "resources": {"CPU": 1},
        "space": encode_space(waypost_space(task.parameters)),
        **SEARCHES[name](task),
        **changes,
    }
    train = task.new_trainer()
    configs: list[dict[str, Any]] = []
    with subprocess.Popen(
        "curve_simulation", stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1
    ) as engine:
        assert engine.stdin and engine.stdout
        print(_core.to_json({"settings": settings, "slots": slots}), file=engine.stdin)
        while "config" in (message := json.loads(engine.stdout.readline())):
            curve = train(list(message["config"].values()))
            has_cost = "cost" in settings["searcher"] or "cost" in settings["metric"]
            cost = epoch_cost(message["config"]) if has_cost else None
            results = [{"loss": loss, "trial": len(configs), "cost": cost} for loss in curve]
            print(_core.to_json(results), file=engine.stdin)
            configs.append(message["config"])

    losses = [each["loss"] for each in message["results"]]
    losses = [math.nan if isinstance(loss, dict) else loss for loss in losses]
    trials = [{"config": config, "value": None} for config in configs]
    for result, loss in zip(message["results"], losses, strict=True):
        trial = trials[result["trial"]]
        if math.isfinite(loss) and (trial["value"] is None or -loss > trial["value"]):
            trial["value"] = -loss
    converged = [at for text, at in message["notices"].items() if "unlikely to gain" in text]
    reported = [configs[result["trial"]] for result in message["results"]]
    return Outcome(losses[:epochs], reported[:epochs], trials, min(converged, default=None))
